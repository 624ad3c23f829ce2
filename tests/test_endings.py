"""How a job ends when a node or a disk fails at the worst moment."""

import json
import os
import signal
import time

import pytest
from conftest import needs
from network import SAY_RANK, built_network  # noqa: F401

# Finishes its step after SIGTERM, which takes another batch from its loader's process.
LOADER = """
import pathlib, signal, time, torch
asked = []
signal.signal(signal.SIGTERM, lambda *_: asked.append(1))
batches = iter(torch.utils.data.DataLoader(range(10**6), num_workers=1))
next(batches)
pathlib.Path("ready.0").touch()
while not asked:
    time.sleep(0.01)
print("saved at", [int(next(batches)) for _ in range(20)][-1])
"""


@needs("torch")
def test_a_data_loader_outlives_the_stop_signal(network):
    (network.directory / "train.py").write_text(LOADER)
    (member,) = network.running_job("exec python3 train.py", size=1)
    member.process.terminate()
    assert member.ends(0).stdout == "saved at 20\n"


def test_a_node_that_is_killed_while_it_saves_fails_the_stop(network):
    script = "trap '[ $MUSTER_RANK = 1 ] && await never; exit 0' TERM; idle"
    first, second = network.running_job(script, size=2)
    first.process.terminate()
    second.says("waiting up to")
    second.process.kill()
    first.ends(125, "node 1 (birch) was lost")
    assert "node 1 (birch) was lost" in first.report["cause"]


def test_a_node_that_dies_during_a_large_message_is_the_one_named(network):
    script = """
        ready; [ $MUSTER_RANK = 0 ] || { : > "asked.$MUSTER_RANK"; muster sync broadcast x; }
        [ $MUSTER_RANK = 0 ] && await send && head -c 15000000 /dev/zero | muster sync broadcast x
        : > "got.$MUSTER_RANK"; idle
    """.replace("broadcast x", "broadcast x > /dev/null")
    members = network.running_job(script)
    network.wait_for("asked.1", "asked.2")
    # Nothing shows when node 2's request has reached node 0.
    time.sleep(2)
    frozen = members[2].supervisor
    os.kill(frozen, signal.SIGSTOP)
    network.touch("send")
    network.wait_for("got.1")
    os.kill(frozen, signal.SIGKILL)
    for member in members[:2]:
        assert "panicked" not in member.ends(125, "node 2 (cedar) was lost").stderr


def test_a_job_still_hangs_after_it_has_lost_a_finished_node(network):
    script = "[ $MUSTER_RANK = 0 ] && idle; ready; for n in $(seq 40); do echo; sleep 0.1; done"
    first, second = network.running_job(script + "; : > finished", "--hang-timeout 3", size=2)
    network.wait_for("finished")
    time.sleep(1)
    second.process.kill()
    first.ends(124, "the job hung")


@pytest.mark.parametrize("is_ranked", [True, False])
def test_a_node_that_died_without_a_word_can_be_replaced_at_once(network, is_ranked):
    def start(node):
        if is_ranked:
            return network.start(node, SAY_RANK)
        shape = ["--nnodes=3", "--rdzv-endpoint=ash:29500"]
        return network.muster(node, *shape, "sh", "-c", SAY_RANK)

    first, old = start(0), start(1)
    old.says("1 of 3 nodes is missing")
    os.kill(old.supervisor, signal.SIGSTOP)
    for rank, member in enumerate([first, start(1), start(2)]):
        assert member.ends(0).stdout == f"[{rank}] {rank} of 3\n"


def test_nodes_that_share_a_report_file_each_keep_their_report(network):
    shape = ["--nnodes=3", "--master-addr=ash", "--report=shared.json"]
    members = [network.muster(n, *shape, f"--node-rank={n}", "true") for n in range(3)]
    warnings = [member.ends(0).stderr.count("another muster has written") for member in members]
    assert sorted(warnings) == [0, 1, 1]
    reports = [json.loads(path.read_text()) for path in network.directory.glob("shared*.json")]
    assert sorted(report["plan"]["workers"][0]["rank"] for report in reports) == [0, 1, 2]


def test_a_job_that_fills_the_disk_still_gets_its_report(network):
    # The inherited working directory is outside the node's namespace, and would miss the mount.
    script = """
        cd "$0"; mkdir disk; mount -t tmpfs -o size=256k none disk
        muster run --report disk/r true
        muster run --report disk/r sh -c 'head -c 1000000 /dev/zero > disk/checkpoint' || :
        cp disk/r report.json
    """
    network.run(0, "sh", "-ec", script, network.directory)
    assert json.loads((network.directory / "report.json").read_text())["ending"] == "failed"
