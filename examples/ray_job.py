"""Runs muster on several nodes of a Ray cluster.

python ray_job.py NODES GPUS-PER-NODE train.py [ARGUMENTS]
"""

from __future__ import annotations

import subprocess
import sys

import ray
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy


class Node:
    def address(self) -> str:
        return str(ray.util.get_node_ip_address())

    def run(self, arguments: list[str]) -> int:
        return subprocess.call(["muster", "run", *arguments])


count, gpus, command = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
ray.init()
group = placement_group([{"CPU": 1, "GPU": gpus}] * count, strategy="STRICT_SPREAD")
actor = ray.remote(num_cpus=1, num_gpus=gpus)(Node)
nodes = [
    actor.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group, rank)).remote()
    for rank in range(count)
]
job = [f"--nnodes={count}", f"--master-addr={ray.get(nodes[0].address.remote())}"]
runs = [node.run.remote([*job, f"--node-rank={rank}", *command]) for rank, node in enumerate(nodes)]
sys.exit(max(ray.get(runs)))
