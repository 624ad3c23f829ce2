"""The xrt framework's wrapper. No XRT runtime can be had, so a stand-in records its calls."""

import pytest
from conftest import free_ports, other_python

XLA_MODEL = """
import atexit, os, time
from pathlib import Path

RANK = os.environ["XRT_SHARD_ORDINAL"]
JOURNAL = Path(os.environ["JOURNAL"])

def record(event):
    with JOURNAL.open("a") as journal:
        journal.write(f"{RANK} {event}\\n")

def xla_device():
    return os.environ["XRT_MULTI_PROCESSING_DEVICE"]

def set_replication(device, devices):
    record(f"replicate {device} {devices}")

def rendezvous(tag):
    record("rendezvous")
    while JOURNAL.read_text().count("rendezvous") < int(os.environ["XRT_SHARD_WORLD_SIZE"]):
        time.sleep(0.01)

@atexit.register
def leave():
    # Long enough that a rank 0 which did not wait would leave first.
    time.sleep(0 if RANK == "0" else 0.5)
    record("exit")
"""

RUN_SERVER = """
import os, sys
with open(os.environ["JOURNAL"], "a") as journal:
    journal.write(f"{os.environ['XRT_SHARD_ORDINAL']} serve {sys.argv[-1]}\\n")
"""

TRAIN = """
import json, os, sys
import beside
import torch_xla.core.xla_model as xm

xm.record("train")
print("RESULT", json.dumps({"rank": int(xm.RANK), "name": __name__, "arguments": sys.argv[1:]}))
sys.exit(3 if os.environ.get("FAILING_RANK") == xm.RANK else 0)
"""

TPU_NODE = {"COLAB_GPU": "0", "COLAB_TPU_ADDR": "127.0.0.1:8470"}


class Project:
    def __init__(self, directory):
        files = {
            "site/torch_xla/__init__.py": "",
            "site/torch_xla/core/xla_model.py": XLA_MODEL,
            "site/torch_xla/core/xrt_run_server.py": RUN_SERVER,
            "code/train.py": TRAIN,
            "code/beside.py": "",
        }
        for name, text in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(text)
        self.script = directory / "code" / "train.py"
        self.journal = directory / "journal"
        self.env = {"PYTHONPATH": str(directory / "site"), "JOURNAL": str(self.journal)}

    def events(self, rank):
        lines = (line.split(" ", 1) for line in self.journal.read_text().splitlines())
        return [event for owner, event in lines if owner == str(rank)]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.parametrize("as_module", [False, True])
def test_workers_replicate_then_train_then_meet_and_rank_0_leaves_last(muster, project, as_module):
    command, cwd = (
        (["-m", "train"], project.script.parent) if as_module else ([project.script], None)
    )
    arguments = ["--module", "--", "a b", "$HOME"]
    run = muster("run", *command, *arguments, env=project.env | TPU_NODE, cwd=cwd).exited(0)
    assert run.results == [
        {"rank": n, "name": "__main__", "arguments": arguments} for n in range(8)
    ]
    for n in range(8):
        assert project.events(n) == [
            f"replicate TPU:{n} ['TPU:{n}']",
            "train",
            "rendezvous",
            "exit",
        ]
    assert project.journal.read_text().endswith("\n0 exit\n")
    assert "8 TPU cores" in run.stderr


def test_a_failed_worker_ends_the_job_instead_of_waiting(muster, project):
    muster("run", project.script, env=project.env | TPU_NODE | {"FAILING_RANK": "5"}).exited(3)
    assert "rendezvous" not in project.events(5)


def test_a_lone_worker_has_nobody_to_meet(muster, project):
    muster("run", "-n", 1, project.script, env=project.env | TPU_NODE).exited(0)
    assert project.events(0) == ["train", "exit"]


def test_each_host_of_a_pod_starts_one_server(muster, project, tmp_path):
    for chip in range(4):
        device = tmp_path / f"sys/bus/pci/devices/0000:00:0{chip}.0"
        device.mkdir(parents=True)
        (device / "vendor").write_text("0x1ae0\n")
        (device / "device").write_text("0x005e\n")
    pod = project.env | {
        "MUSTER_DEVICE_ROOT": str(tmp_path),
        "TPU_ACCELERATOR_TYPE": "v4-16",
        "TPU_WORKER_HOSTNAMES": "127.0.0.1,127.0.0.2",
    }
    command = ["run", "--framework", "xrt", "--master-port", *free_ports(1), project.script]
    for host in [muster.start(*command, env=pod | {"TPU_WORKER_ID": n}) for n in "01"]:
        host.finish().exited(0)
    assert [n for n in range(8) if "serve 51011" in project.events(n)] == [0, 4]
    assert project.events(7)[0] == "replicate TPU:7 ['TPU:7']"


def test_a_torch_xla_without_xrt_is_not_left_to_train_alone(muster, project):
    python = other_python("xla")
    run = muster("run", "--framework", "xrt", "-n", 2, "--python", python, project.script)
    assert "has no XRT runtime" in run.exited(1).stderr
