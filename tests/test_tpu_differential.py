"""Compares muster's plans with what torch_xla and JAX work out from the same made-up metadata."""

import json
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from conftest import DEADLINE, ISOLATION, needs, other_python

ORACLES = Path(__file__).parent / "tpu"

FLAT = ["2,2,1", "2,4,1", "4,4,1", "4,8,1", "8,8,1", "8,16,1", "16,16,1"]
DEEP = ["1,1,2", "1,1,4", "1,2,4", "2,2,4", "2,2,8", "2,4,8", "4,4,8", "4,4,16"]
ONE = "1,1,1"


def size(bounds):
    return math.prod(map(int, bounds.split(",")))


def slices():
    """Each accelerator type, with its host bounds and chip bounds."""
    grids = {
        "v2": [ONE, FLAT[0], *FLAT[2:5]],
        "v3": [ONE, *FLAT],
        "v4": [ONE, *DEEP],
        "v5p": [ONE, *DEEP[:4]],
        "tpu7x": [ONE, *DEEP[:4]],
    }
    for name, shapes in grids.items():
        yield from ((f"{name}-{8 * size(hosts)}", hosts, "2,2,1") for hosts in shapes)
    for name in ["v5litepod", "v6e"]:
        yield from ((f"{name}-{size(chips)}", ONE, chips) for chips in [ONE, "2,2,1", "2,4,1"])
        yield from ((f"{name}-{4 * size(hosts)}", hosts, "2,2,1") for hosts in ["1,2,1", *FLAT[:5]])
    yield from ((f"{name}-4", ONE, "2,2,1") for name in ["v5e", "v5lite"])


def snapshot(kind, chips, env, metadata):
    return {
        "version": 1,
        "hostname": "node",
        "cpus": 96,
        "devices": {"kind": "tpu", "count": size(chips) * (2 if "7x" in kind else 1)},
        "env": env,
        "metadata": {f"instance/attributes/{key}": value for key, value in metadata.items()},
    }


def on_compute_engine(kind, hosts, chips, worker, **megascale):
    entries = {"ACCELERATOR_TYPE": kind, "WORKER_ID": worker, **megascale}
    if not kind.startswith(("v2", "v3")):
        entries |= {"TPU_PROCESS_BOUNDS": hosts, "TPU_CHIPS_PER_PROCESS_BOUNDS": chips}
    # Addresses that are in no order, as text or as numbers.
    endpoints = (f"w-{n}:{n}:10.0.0.{(n * 77 + 26) % 256}" for n in range(size(hosts)))
    metadata = {
        "tpu-env": "".join(f"{name}: '{value}'\n" for name, value in entries.items()),
        "worker-network-endpoints": ",".join(endpoints),
        "agent-worker-number": str(worker),
    }
    return snapshot(kind, chips, {}, metadata)


def on_gke(kind, hosts, chips, worker, **megascale):
    env = {
        "TPU_SKIP_MDS_QUERY": "true",
        "TPU_ACCELERATOR_TYPE": kind,
        "TPU_WORKER_ID": str(worker),
        "TPU_WORKER_HOSTNAMES": ",".join(f"job-{n}.svc" for n in range(size(hosts))),
        "TPU_HOST_BOUNDS": hosts,
        "TPU_CHIPS_PER_HOST_BOUNDS": chips,
    }
    return snapshot(kind, chips, env | megascale, {})


def compare(muster, python, oracle, framework, nodes):
    answers = subprocess.run(
        [python, ORACLES / oracle],
        input="".join(json.dumps(node) + "\n" for node in nodes),
        env=ISOLATION,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        timeout=DEADLINE,
    ).stdout.splitlines()

    def check(index):
        path = muster.directory / f"{index}.json"
        path.write_text(json.dumps(nodes[index]))
        plan = muster("plan", "--json", "--snapshot", path, "--framework", framework, "train.py")
        workers = json.loads(plan.exited(0).stdout)["workers"]
        for worker, expected in zip(workers, json.loads(answers[index]), strict=True):
            planned = {
                name: value
                for name, value in worker["env"].items()
                if name in expected or "TPU_" in name
            }
            assert planned == expected, path

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(len(nodes))))


def test_every_host_of_every_type_agrees_with_torch_xla(muster):
    nodes = []
    for kind, hosts, chips in slices():
        nodes += [on_compute_engine(kind, hosts, chips, worker) for worker in range(size(hosts))]
        nodes.append(on_gke(kind, hosts, chips, size(hosts) - 1))
    compare(muster, other_python("xla"), "torch_xla_topology.py", "xla", nodes)


@needs("jax")
def test_pods_and_slices_agree_with_jax(muster):
    multislice = {"MEGASCALE_NUM_SLICES": "3", "MEGASCALE_COORDINATOR_ADDRESS": "10.0.1.4:8080"}
    nodes = [
        describe("v5p-32", "1,1,4", "2,2,1", worker, **megascale)
        for describe in [on_compute_engine, on_gke]
        for megascale in [{}, *(multislice | {"MEGASCALE_SLICE_ID": n} for n in "012")]
        for worker in range(4)
    ]
    compare(muster, sys.executable, "jax_topology.py", "jax", nodes)
