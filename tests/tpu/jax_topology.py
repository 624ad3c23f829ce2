"""Prints what JAX's own detection makes of each host on stdin, a snapshot to a line."""

import json
import os
import sys

from jax._src.clusters import cloud_tpu_cluster as cloud

# JAX would look the coordinator's made-up name up.
cloud.BaseTpuCluster.wait_for_coordinator = lambda *_: None

for line in sys.stdin:
    node = json.loads(line)
    metadata = node["metadata"]
    cloud.get_metadata = lambda key, m=metadata: (m.get(f"instance/attributes/{key}", ""), 200)
    os.environ.clear()
    os.environ.update(node["env"])
    cluster = cloud.GceTpuCluster if metadata else cloud.GkeTpuCluster
    variables = {
        "JAX_COORDINATOR_ADDRESS": cluster.get_coordinator_address(None, None),
        "JAX_NUM_PROCESSES": str(cluster.get_process_count()),
        "JAX_PROCESS_ID": str(cluster.get_process_id()),
    }
    print(json.dumps([variables]))
