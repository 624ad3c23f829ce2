"""Prints the variables that torch_xla itself would give each process of the hosts on stdin.

Each line of input is a snapshot. Each line of output holds a dictionary for each process.
"""

import functools
import json
import os
import sys

# Importing torch_xla on a machine with chips would otherwise ask the real metadata service.
os.environ["TPU_SKIP_MDS_QUERY"] = "1"

from torch_xla._internal import tpu

# Without its HTTP library, the module cannot reach anything by any path.
del tpu.requests
# It parses the same text for each process, which would take most of the time.
tpu.yaml.load = functools.lru_cache(tpu.yaml.load)


def configured(inherited, local_rank, count):
    os.environ.clear()
    os.environ.update(inherited)
    if count == 1:
        tpu.configure_one_chip_topology()
    else:
        tpu.configure_topology(local_rank, count)
    return {name: value for name, value in os.environ.items() if name not in inherited}


for line in sys.stdin:
    node = json.loads(line)
    tpu._get_metadata = lambda key, node=node: node["metadata"][f"instance/attributes/{key}"]
    tpu.num_available_chips = lambda node=node: node["devices"]["count"]
    os.environ.clear()
    os.environ.update(node["env"])
    count = tpu.num_local_processes()
    print(json.dumps([configured(node["env"], rank, count) for rank in range(count)]))
