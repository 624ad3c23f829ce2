"""Seeing a job of several nodes from any one of them, and hearing of its end once."""

import os
import signal
import subprocess

from conftest import WORKERS, needs
from network import built_network  # noqa: F401
from watching import ask, status_when


def test_any_node_shows_the_whole_job_and_names_those_that_do_not_answer(muster, network):
    members = [network.start(node, "idle", "--spare-nodes 1") for node in range(3)]
    network.wait_for("ready.0", "ready.1")
    for member in members:
        status = status_when(muster, member, lambda it: len(it["nodes"]) == 3)
        assert [(it["host"], it["state"]) for it in status["nodes"]] == [
            ("ash", "active"),
            ("birch", "active"),
            ("cedar", "spare"),
        ]
        assert [(it["rank"], it["host"]) for it in status["workers"]] == [(0, "ash"), (1, "birch")]
    frozen = members[1].supervisor
    os.kill(frozen, signal.SIGSTOP)
    status = ask(muster, members[2])
    assert status["unanswered"] == ["birch"] and status["workers"][1]["state"] == "unknown"
    os.kill(frozen, signal.SIGCONT)
    os.kill(members[0].supervisor, signal.SIGSTOP)
    status = ask(muster, members[1])
    assert not status["whole_job"] and [it["rank"] for it in status["workers"]] == [1]
    os.kill(members[0].supervisor, signal.SIGCONT)


def test_a_node_that_waits_for_the_others_says_so(muster, network):
    status = status_when(muster, network.start(0, "idle"), lambda it: it["waiting_for"])
    assert status["phase"] == "waiting_for_nodes" and status["workers"] == []


@needs("torch")
def test_a_hang_is_told_once_and_counts_against_the_awaited_node(network):
    flags = [
        "--nnodes",
        3,
        "--master-addr",
        "ash",
        "--stall-timeout",
        4,
        "--log-dir",
        "logs",
        "--flat-log-dir",
    ]
    members = [
        network.muster(node, *flags, "--node-rank", node, WORKERS / "stuck.py", "asleep")
        for node in range(3)
    ]
    jobs = [
        member.ends(124, "the others wait for rank 2 on cedar", "all_reduce(4)")
        for member in members
    ]
    full, *short = (job.stderr.partition("the job hung")[2] for job in jobs)
    assert full.index("rank 2 on cedar, innermost") < full.index(
        "ranks 0-1 on ash, birch, innermost"
    )
    assert all("innermost" not in it and "node 0 (ash) has the full account" in it for it in short)
    assert [member.report["attempts"][0]["awaited"] for member in members] == [[2]] * 3
    report = members[0].report
    workers = report["attempts"][0]["all_workers"]
    assert [it["host"] for it in workers] == ["ash", "birch", "cedar"]
    assert "load_batch" in workers[2]["stack"][0]
    assert [it["failures"] for it in report["nodes"]] == [0, 0, 1]
    assert sorted(os.listdir(network.directory / "logs/attempt_0")) == ["0", "1", "2"]


@needs("torch")
def test_when_all_have_entered_nobody_is_accused(network):
    (network.directory / "train.py").write_text(
        "import torch, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "while True:\n"
        "    dist.all_reduce(torch.ones(4))\n"
        "    open('training', 'w').close()\n"
    )
    flags = ["--nnodes", 2, "--master-addr", "ash", "--master-port", 29500, "--stall-timeout", 4]
    members = [network.muster(node, *flags, "--node-rank", node, "train.py") for node in range(2)]
    network.wait_for("training")
    sockets = subprocess.check_output(
        [*network.enter(0), "ss", "-Htnp"], env=network.env, text=True
    )
    ports = {
        line.split()[3].rpartition(":")[2]
        for line in sockets.splitlines()
        if '"muster"' not in line
    }
    network.filter(0, f"tcp dport {{ {', '.join(ports - {'29500'})} }} drop")
    for member in members:
        member.ends(124, "no rank is to blame")
        assert member.report["attempts"][0]["awaited"] == []


def test_a_spare_is_warm_before_it_has_a_rank(network):
    packages = network.directory / "site-packages"
    packages.mkdir()
    (packages / "heavy.py").write_text("")
    (network.directory / "train.py").write_text(
        "import os, sys, time\n"
        "was_warm = 'heavy' in sys.modules\n"
        "import heavy\n"
        "while os.environ['MUSTER_ATTEMPT'] == '0':\n"
        "    time.sleep(1)\n"
        "print(os.environ['RANK'], was_warm)\n"
    )
    flags = ["-v", "--nnodes", 3, "--spare-nodes", 1, "--master-addr", "ash"]
    env = {"PYTHONPATH": str(packages)}
    members = [
        network.muster(node, *flags, "--node-rank", node, "train.py", env=env) for node in range(3)
    ]
    for member in members:
        member.says("is warm, up to heavy")
    members.pop(1).crash()
    assert [member.ends(0).stdout for member in members] == ["[0] 0 True\n", "[1] 1 True\n"]
