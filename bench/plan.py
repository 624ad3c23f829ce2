"""Times `muster plan`: on this machine, and for large jobs on each platform that can hold one.

SageMaker and TF_CONFIG cannot: each puts its hosts in one variable, which may take 128 KiB.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Sequence

from .report import Target, conclude, number, table

SMALL, LARGE = 1_638, 16_384
RUNS = 21


@dataclass(frozen=True)
class Node:
    """The last node of a job, which a search through the hosts finds last."""

    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    device: str = "cuda"
    flags: Sequence[str] = ()


def host(index: int) -> str:
    return f"node-{index:05}"


def host_file(count: int) -> str:
    return "".join(f"{host(index)}.cluster.example\n" for index in range(count))


def local(count: int) -> Node:
    return Node(flags=[f"--nnodes={count}", f"--node-rank={count - 1}", "--master-addr", host(0)])


def slurm(count: int) -> Node:
    hosts = f"node-[00000-{count - 1:05}]"
    return Node(
        {
            "SLURM_JOB_ID": "1",
            "SLURM_JOB_NODELIST": hosts,
            "SLURM_STEP_ID": "0",
            "SLURM_STEP_NODELIST": hosts,
            "SLURM_STEP_TASKS_PER_NODE": f"1(x{count})",
            "SLURM_LOCALID": "0",
            "SLURMD_NODENAME": host(count - 1),
        }
    )


def mpi(count: int) -> Node:
    place = {"RANK": count - 1, "SIZE": count, "LOCAL_RANK": 0, "LOCAL_SIZE": 1}
    env = {f"OMPI_COMM_WORLD_{name}": str(value) for name, value in place.items()}
    return Node({**env, "MASTER_ADDR": host(0)})


def lsf(count: int) -> Node:
    env = {"LSB_JOBID": "1", "LSB_DJOB_HOSTFILE": "/hosts", "LSF_PM_TASKID": str(count)}
    return Node(env, {"/hosts": host_file(count)})


def pbs(count: int) -> Node:
    env = {"PBS_JOBID": "1.server", "PBS_NODEFILE": "/hosts", "PBS_TASKNUM": "40000001"}
    return Node({**env, "PBS_NODENUM": str(count - 1)}, {"/hosts": host_file(count)})


def kubernetes(count: int) -> Node:
    """Volcano, the one controller that lists every pod."""
    env = {"KUBERNETES_SERVICE_HOST": "10.96.0.1"}
    return Node(env, {"/etc/volcano/worker.host": host_file(count)})


def tpu_vm(count: int) -> Node:
    endpoints = (f"{host(index)}:0:10.0.{index // 256}.{index % 256}" for index in range(count))
    attributes = {
        "accelerator-type": f"v5p-{8 * count}",
        "agent-worker-number": str(count - 1),
        "worker-network-endpoints": ",".join(endpoints),
        "tpu-env": f"CHIPS_PER_HOST_BOUNDS: '2,2,1'\nHOST_BOUNDS: '1,1,{count}'\n",
    }
    metadata = {f"instance/attributes/{key}": value for key, value in attributes.items()}
    return Node(metadata=metadata, device="tpu", flags=["--framework", "jax"])


PLATFORMS: dict[str, Callable[[int], Node]] = {
    describe.__name__.replace("_", "-"): describe
    for describe in (local, slurm, mpi, lsf, pbs, kubernetes, tpu_vm)
}


class Planner:
    def __init__(self, muster: Path, home: Path) -> None:
        self.muster, self.home = muster, home

    def plan(self, flags: Sequence[str]) -> bytes:
        argv = [str(self.muster), "plan", *flags, "train.py"]
        env = {"HOME": str(self.home), "PATH": os.environ["PATH"]}
        return subprocess.run(argv, env=env, stdout=subprocess.PIPE, check=True).stdout

    def milliseconds(self, flags: Sequence[str]) -> float:
        samples = []
        for _ in range(RUNS):
            began = time.perf_counter()
            self.plan(flags)
            samples.append((time.perf_counter() - began) * 1e3)
        return statistics.median(samples)

    def replay(self, platform: str, count: int) -> float:
        node = PLATFORMS[platform](count)
        snapshot = {
            "version": 1,
            "hostname": host(count - 1),
            "cpus": 64,
            "devices": {"kind": node.device, "count": 4},
            "env": node.env,
            "files": node.files,
            "metadata": node.metadata,
        }
        with tempfile.NamedTemporaryFile("w") as file:
            json.dump(snapshot, file)
            file.flush()
            flags = ["--json", "--snapshot", file.name, *node.flags]
            plan = json.loads(self.plan(flags))
            found = (plan["platform"], plan["topology"]["node_rank"])
            if found != (platform, count - 1):
                raise SystemExit(f"node {count - 1} on {platform} was planned as {found}")
            return self.milliseconds(flags)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench plan", description=__doc__)
    parser.add_argument("--muster", type=Path, required=True, help="the binary to measure")
    muster = parser.parse_args().muster.resolve()

    load = os.getloadavg()[0]
    with tempfile.TemporaryDirectory() as home:
        planner = Planner(muster, Path(home))
        here = planner.milliseconds(["-n", "8"])
        times = {n: (planner.replay(n, SMALL), planner.replay(n, LARGE)) for n in PLATFORMS}

    rows = [[name, *map(number, pair)] for name, pair in times.items()]
    print(table(["platform", f"{SMALL:,} nodes (ms)", f"{LARGE:,} nodes (ms)"], rows))
    slowest = max(large for _, large in times.values())
    growth = max(large / small for small, large in times.values())
    targets = [
        Target("8 workers on this machine (ms)", here, at_most=10),
        Target(f"{LARGE:,} nodes, the slowest platform (ms)", slowest, at_most=100),
        Target(f"{LARGE:,} nodes / {SMALL:,}, the worst platform", growth, at_most=12),
    ]
    return conclude(targets, load)


if __name__ == "__main__":
    sys.exit(main())
