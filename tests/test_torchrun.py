"""`muster run` in torchrun's place."""

import json
import shlex
import subprocess
import sys
from itertools import takewhile

import pytest
from conftest import DEADLINE, MUSTER, WORKERS, free_ports, needs

pytestmark = needs("torch")

# Only their presence is compared. docs/torchrun.md says how each differs.
ALWAYS_DIFFER = {"TORCHELASTIC_ERROR_FILE", "TORCHELASTIC_USE_AGENT_STORE"}
FRESH = {"MASTER_PORT", "TORCHELASTIC_RUN_ID"}

STATIC = "--nnodes 2 --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} --rdzv-id j"

# The command line of each node, led by its variables; and the variables that are made up anew.
CASES = {
    "standalone": (
        [
            "--standalone --local-addr 127.0.0.1 --nproc_per_node=2 --max_restarts=3 --role actor "
            "--signals-to-handle SIGTERM,SIGUSR1 {script} --lr 1 'a b' '' 'out${{local_rank}}$$' -r"
        ],
        FRESH,
    ),
    "two static nodes": (
        [f"{STATIC} --node-rank {rank} --tee 3 -m describe $local_rank" for rank in (0, 1)],
        set(),
    ),
    "variables": (
        [
            "OMP_NUM_THREADS=3 TORCH_NCCL_ASYNC_ERROR_HANDLING=0 PET_NPROC_PER_NODE=2 "
            "PET_NNODES=1:1 PET_RDZV_ENDPOINT=localhost:{port} PET_RDZV_ID=7 PET_NO_PYTHON=1 "
            "PET_ROLE=lost --role won python3 {script} $local_rank"
        ],
        set(),
    ),
    "c10d on one node": (
        [
            "--rdzv_backend c10d --rdzv_endpoint localhost:0 --rdzv_id 9 --local_addr localhost "
            "--rdzv_conf join_timeout=60 --nproc-per 1 --monitor-interval 1 {script}"
        ],
        {"MASTER_PORT"},
    ),
}


def describe_workers(launcher, lines, env, directory):
    """Runs each line as one node, and gives what each worker saw."""
    directory.mkdir()
    nodes = []
    for line in lines:
        words = shlex.split(line)
        assignments = list(takewhile(lambda word: not word.startswith("-"), words))
        variables = dict(word.split("=", 1) for word in assignments)
        variables |= {"DESCRIPTIONS": ".", "PYTHONPATH": str(WORKERS)}
        arguments = words[len(assignments) :]
        nodes.append(subprocess.Popen([*launcher, *arguments], env=env | variables, cwd=directory))
    try:
        assert [node.wait(DEADLINE) for node in nodes] == [0] * len(nodes)
    finally:
        for node in nodes:
            node.terminate()
    return [json.loads(path.read_text()) for path in sorted(directory.glob("*.json"))]


def comparable(worker, fresh):
    env = {
        name: "any" if name in ALWAYS_DIFFER | fresh else value
        for name, value in worker["env"].items()
        if not name.startswith("MUSTER_")
    }
    return worker["argv"], env


@pytest.mark.parametrize("case", CASES)
def test_workers_see_what_they_would_under_torchrun(muster, tmp_path, case):
    lines, fresh = CASES[case]
    [port] = free_ports(1)
    lines = [line.format(port=port, script=WORKERS / "describe.py") for line in lines]
    env = muster.env | {"TMPDIR": str(tmp_path)}
    torchrun = [sys.executable, "-m", "torch.distributed.run"]
    theirs = describe_workers(torchrun, lines, env, tmp_path / "torchrun")
    ours = describe_workers([MUSTER, "run"], lines, env, tmp_path / "muster")
    assert theirs
    assert [comparable(it, fresh) for it in ours] == [comparable(it, fresh) for it in theirs]


def test_a_killed_job_resumes_and_ends_with_the_same_weights(muster, tmp_path):
    script = WORKERS / "ddp_resume.py"
    calm = muster("run", "-n", 2, script, cwd=tmp_path).exited(0).results
    killed = muster("run", "-n", 2, "--max-restarts", 1, script, 15).exited(0)
    assert "rank 1 on" in killed.stderr
    assert "was killed by SIGKILL" in killed.stderr
    assert [row["first_step"] for row in calm + killed.results] == [0, 0, 10, 10]
    assert [row["weights"] for row in killed.results] == [calm[0]["weights"]] * 2


def test_the_rank_that_raised_is_blamed_and_not_the_peer_that_it_broke(muster):
    script = muster.directory / "raises.py"
    script.write_text(
        "import torch, torch.distributed as dist\n"
        "from torch.distributed.elastic.multiprocessing.errors import record\n"
        "def main():\n"
        "    dist.init_process_group('gloo')\n"
        "    dist.barrier()\n"
        "    if dist.get_rank() == 1:\n"
        "        raise ValueError('bad batch')\n"
        "    dist.all_reduce(torch.ones(1))\n"
        "record(main)()\n"
    )
    muster("run", "-n", 2, "--report", "report.json", script).exited(1)
    failure = json.loads((muster.directory / "report.json").read_text())["attempts"][0]["failure"]
    assert (failure["rank"], failure["message"]) == (1, "ValueError: bad batch")
    assert "    raise ValueError('bad batch')" in failure["lines"]


@needs("lightning")
def test_a_lightning_trainer_trains_unchanged(muster):
    first, second = muster("run", "-n", 2, WORKERS / "lightning_fit.py").exited(0).results
    assert (first["world"], second["rank"]) == (2, 1)
    assert first["slope"] == second["slope"] == pytest.approx(3, abs=0.05)
    assert first["parent"] == second["parent"], "Lightning started workers of its own"
