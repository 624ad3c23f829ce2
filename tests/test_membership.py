"""Spares, elastic size, and nodes that keep failing. Node 0 coordinates these jobs."""

import os
import signal
import time

import pytest
from conftest import REPOSITORY, wait_until
from network import PRELUDE, built_network  # noqa: F401

# Each worker notes its place, and saves when it is stopped.
TRAIN = """
    trap 'echo saved; exit 0' TERM
    hostname > "draft.$MUSTER_RANK"
    mv "draft.$MUSTER_RANK" "at.$MUSTER_ATTEMPT.$MUSTER_RANK.of.$MUSTER_WORLD_SIZE"
    await end
"""


def start(network, node, flags, script=TRAIN, env=None):
    """The same line on every node."""
    flags = f"--rdzv-endpoint ash {flags}".split()
    return network.muster(node, *flags, "sh", "-c", PRELUDE + script, env=env)


def hosts(network, attempt, size):
    """The hosts of an attempt by rank, once it runs with `size` workers."""
    files = [f"at.{attempt}.{rank}.of.{size}" for rank in range(size)]
    network.wait_for(*files)
    return [(network.directory / file).read_text().strip() for file in files]


def finish(network, members):
    network.touch("end")
    return [member.ends(0) for member in members]


def fates(member):
    return {node["host"]: node["fate"] for node in member.report["nodes"]}


def test_a_spare_takes_the_rank_of_a_killed_node(network):
    network.add_node("dogwood")
    members = [start(network, node, "--nnodes 4 --spare-nodes 1") for node in range(4)]
    assert hosts(network, 0, 3) == ["ash", "birch", "cedar"]
    members[3].says("this node is a spare")
    members.pop(1).crash()
    assert hosts(network, 1, 3) == ["ash", "dogwood", "cedar"]
    first, *_ = finish(network, members)
    assert "node 1 (birch) was lost" in first.stderr and "saved" in first.stdout
    assert fates(members[0]) == {
        "ash": "active",
        "dogwood": "active",
        "cedar": "active",
        "birch": "lost",
    }
    assert [attempt["attempt"] for attempt in members[2].report["attempts"]] == [1]


def test_a_spare_exits_with_the_jobs_status_and_losing_one_costs_nothing(network):
    script = "ready; await end; exit 7"
    members = [start(network, node, "--nnodes 3 --spare-nodes 2", script) for node in range(3)]
    network.wait_for("ready.0")
    members[1].says("this node is a spare")
    members.pop(1).crash()
    members[0].says("(birch) was lost")
    network.touch("end")
    for member in members:
        member.ends(7, "rank 0 on ash exited with status 7")
    assert [len(member.report["attempts"]) for member in members] == [1, 0]


def test_a_job_without_a_spare_left_ends_as_one_without_spares_does(network):
    members = [start(network, node, "--nnodes 3 --spare-nodes 1") for node in range(3)]
    hosts(network, 0, 2)
    members[1].crash()
    hosts(network, 1, 2)
    members[2].crash()
    members[0].ends(125, "node 1 (cedar) was lost")


def test_after_a_failure_a_silent_node_is_not_waited_for(network):
    script = "[ $MUSTER_RANK.$MUSTER_ATTEMPT = 0.0 ] && { ready; await cut; exit 1; }" + TRAIN
    flags = "--nnodes 3 --spare-nodes 1 --heartbeat-timeout 1h"
    members = [start(network, node, flags, script) for node in range(3)]
    network.wait_for("ready.0", "at.0.1.of.2")
    network.cut_off(1)
    network.touch("cut")
    assert hosts(network, 1, 2) == ["ash", "cedar"]
    members[0].says("node 1 (birch) was lost: it did not answer")
    network.reconnect(1)
    members[1].says("this node is a spare")
    assert "saved" not in finish(network, members)[1].stdout


def test_a_node_that_is_killed_with_a_message_unread_is_not_waited_for(network):
    script = "[ $MUSTER_RANK.$MUSTER_ATTEMPT = 0.0 ] && { ready; await cut; exit 1; }" + TRAIN
    flags = "--nnodes 1:2 --heartbeat-timeout 1h"
    first, second = [start(network, n, f"{flags} --verbose", script) for n in range(2)]
    network.wait_for("ready.0", "at.0.1.of.2")
    os.kill(second.supervisor, signal.SIGSTOP)
    network.touch("cut")
    first.says("worker 0 exited with status 1")
    time.sleep(0.2)
    second.crash()
    assert hosts(network, 1, 1) == ["ash"]
    assert "node 1 (birch) was lost: the connection to it was reset" in first.read("stderr")


def test_a_node_that_comes_later_takes_the_place_of_a_lost_one(network):
    flags = "--replace-timeout 5m"
    members = network.job(TRAIN, flags)
    hosts(network, 0, 3)
    members[1].crash()
    members[0].says("1 of 3 nodes is missing")
    members[1] = network.start(1, TRAIN, flags)
    assert hosts(network, 1, 3) == ["ash", "birch", "cedar"]
    finish(network, members)


def test_a_job_that_gets_no_replacement_names_the_lost_node(network):
    members = network.job(TRAIN, "--replace-timeout 1")
    hosts(network, 0, 3)
    members.pop(1).crash()
    for member in members:
        member.ends(125, "Too few nodes came within 1s")
        assert member.report["cause"].startswith("node 1 (birch) was lost")


def test_a_job_shrinks_at_once_and_grows_after_its_workers_have_saved(network):
    flags = "--nnodes 1:3 --last-call 1h"
    members = [start(network, node, flags) for node in range(3)]
    hosts(network, 0, 3)
    members[1].crash()
    assert hosts(network, 1, 2) == ["ash", "cedar"]
    members[1] = start(network, 1, flags)
    assert hosts(network, 2, 3) == ["ash", "cedar", "birch"]
    first, *_ = finish(network, members)
    assert first.stdout.count("saved") == 2 and "grows from 2 to 3 nodes" in first.stderr
    assert [attempt["world_size"] for attempt in members[0].report["attempts"]] == [3, 2, 3]


def test_a_range_starts_after_the_last_call_and_keeps_to_multiples(network):
    members = [start(network, n, "--nnodes 2:4 --node-multiple 2 --last-call 3") for n in range(3)]
    assert len(set(hosts(network, 0, 2))) == 2
    wait_until(lambda: any("is a spare" in it.read("stderr") for it in members))
    finish(network, members)


def test_a_node_that_cannot_find_the_job_does_not_train_alone(network):
    start(network, 1, "--nnodes 1:2 --last-call 0 --join-timeout 3").ends(125, "node 0 (ash)")
    assert not list(network.directory.glob("at.*"))


def test_a_stop_signal_takes_one_node_away_after_all_have_saved(network):
    members = [start(network, node, "--nnodes 2:3 --stopped-status 75") for node in range(3)]
    hosts(network, 0, 3)
    leaver = members.pop(1)
    leaver.process.terminate()
    assert "saved" in leaver.ends(75).stdout
    assert hosts(network, 1, 2) == ["ash", "cedar"]
    assert all("saved" in job.stdout for job in finish(network, members))
    assert fates(members[0])["birch"] == "departed"


def test_a_stop_signal_to_every_node_ends_the_job_for_the_spare_too(network):
    flags = "--nnodes 3 --spare-nodes 1 --stopped-status 75"
    members = [start(network, node, flags) for node in range(3)]
    hosts(network, 0, 2)
    for member in reversed(members):
        member.process.terminate()
    for member in members:
        member.ends(75)


def test_a_frozen_node_is_left_behind_and_comes_back_without_saving_over_newer_work(network):
    members = [start(network, node, "--nnodes 1:2 --heartbeat-timeout 4") for node in range(2)]
    hosts(network, 0, 2)
    os.kill(members[1].supervisor, signal.SIGSTOP)
    try:
        assert hosts(network, 1, 1) == ["ash"]
    finally:
        os.kill(members[1].supervisor, signal.SIGCONT)
    assert hosts(network, 2, 2) == ["ash", "birch"]
    _, thawed = finish(network, members)
    assert "saved" not in thawed.stdout and "killing the workers" in thawed.stderr


def test_a_node_that_is_cut_off_has_no_workers_left_when_the_others_go_on(network):
    script = """
        case $MUSTER_ATTEMPT.$MUSTER_RANK in
            0.0) idle;;
            0.1) trap '' TERM; exec flock rank-1 sh -c ': > ready.1; exec sleep 1000';;
            *) flock --nonblock rank-1 true;;
        esac
    """
    flags = "--nnodes 1:2 --heartbeat-timeout 4"
    first, second = [start(network, node, flags, script) for node in range(2)]
    network.wait_for("ready.0", "ready.1")
    network.cut_off(1)
    first.ends(0, "node 1 (birch) was lost")
    second.ends(125, "node 0 (ash) was lost")


def test_without_a_store_the_loss_of_node_0_ends_the_job(network):
    members = [start(network, node, "--nnodes 1:3") for node in range(3)]
    hosts(network, 0, 3)
    members.pop(0).crash()
    for member in members:
        assert "saved" in member.ends(125, "node 0 (ash) was lost").stdout


@pytest.mark.parametrize(
    "flags, words",
    [
        ("--nnodes 1:3", "--nnodes: node 0 (ash) has 1:2, but a node (birch) has 1:3"),
        ("--nnodes 2", "has 1:2, but a node (birch) has 2"),
        ("--nnodes 1:2 --last-call 0 --max-restarts 1", "--max-restarts: node 0 (ash) has 0, but"),
    ],
)
def test_a_latecomer_that_disagrees_is_refused_and_the_job_goes_on(network, flags, words):
    first = start(network, 0, "--nnodes 1:2 --last-call 0")
    hosts(network, 0, 1)
    start(network, 1, flags).ends(125, words)
    assert words in finish(network, [first])[0].stderr


def test_a_node_that_keeps_failing_is_left_out_and_named_for_sbatch(network):
    flags, script = "--nnodes 3 --spare-nodes 1 --max-restarts 5", "[ $(hostname) != birch ]"
    members = [start(network, node, flags, script) for node in range(3)]
    for member in members:
        job = member.ends(0, "leaving out node 1 (birch)")
        assert job.stderr.splitlines()[-1].endswith("--exclude=birch")
        assert (member.report["exclude"], fates(member)["birch"]) == ("birch", "left_out")


def test_a_fault_in_the_script_does_not_burn_through_the_spares(network):
    network.add_node("dogwood")
    flags, script = "--nnodes 4 --spare-nodes 2 --max-restarts 5", "[ $MUSTER_RANK != 1 ]"
    members = [start(network, node, flags, script) for node in range(4)]
    for member in members:
        assert "--exclude" not in member.ends(1).stderr
    assert members[3].report["attempts"] == []


def test_exchanges_work_when_the_coordinators_node_is_left_out(network):
    program = "import muster; print('sum', sum(muster.all_gather(1)))"
    script = f'[ $(hostname) != ash ] && python3 -c "{program}"'
    flags, env = (
        "--nnodes 3 --spare-nodes 1 --max-restarts 5",
        {"PYTHONPATH": str(REPOSITORY / "python")},
    )
    members = [start(network, node, flags, script, env) for node in range(3)]
    assert ["sum 2" in member.ends(0).stdout for member in members] == [False, True, True]


def test_kubeflows_variables_make_an_elastic_job(network):
    env = {
        "PET_NNODES": "1:3",
        "PET_RDZV_BACKEND": "c10d",
        "PET_RDZV_ENDPOINT": "ash:23456",
        "PET_RDZV_CONF": "last_call_timeout=1,join_timeout=600",
    }
    members = [network.muster(0, "sh", "-c", PRELUDE + TRAIN, env=env)]
    assert hosts(network, 0, 1) == ["ash"]
    members.append(network.muster(1, "sh", "-c", PRELUDE + TRAIN, env=env))
    assert hosts(network, 1, 2) == ["ash", "birch"]
    finish(network, members)


FORKED = """
import os, time
place = "at.{MUSTER_ATTEMPT}.{RANK}.of.{WORLD_SIZE}".format(**os.environ)
with open(f"draft.{os.getpid()}", "w") as file:
    file.write(os.uname().nodename)
os.rename(file.name, place)
while not os.path.exists("end"):
    time.sleep(0.02)
"""


def test_forked_workers_get_their_new_ranks_on_a_spare_too(network):
    (network.directory / "train.py").write_text(FORKED)
    flags = "--rdzv-endpoint ash --nnodes 3 --spare-nodes 1 -n 2 --start-method fork train.py"
    members = [network.muster(node, *flags.split()) for node in range(3)]
    hosts(network, 0, 4)
    members.pop(1).crash()
    assert hosts(network, 1, 4) == ["ash", "ash", "cedar", "cedar"]
    finish(network, members)
