"""Once the nodes have met, they fail, restart and stop as one."""

import json
import os
import signal
import time

import pytest
from conftest import needs
from network import built_network  # noqa: F401

# Long enough for a busy machine to beat in, and short enough to wait for.
HEARTBEAT = "--heartbeat-timeout 4"
CHECKPOINT = "trap 'sleep 0.5; echo saved; exit 0' TERM; idle"


def test_the_first_failure_is_every_nodes_cause_and_status(network):
    script = """
        [ $MUSTER_RANK = 3 ] || idle
        await ready.0 ready.1 ready.2 ready.4 ready.5
        echo "no such shard; my key is $API_KEY" >&2; exit 7
    """
    members = [network.start(n, script, "-n 2", env={"API_KEY": f"secret{n}"}) for n in range(3)]
    for member in members:
        member.ends(7, "rank 3 on birch exited with status 7", "| no such shard; my key is ***")
    assert len({member.report["cause"] for member in members}) == 1
    (attempt,) = members[0].report["attempts"]
    assert (attempt["failure"]["rank"], attempt["failure"]["host"]) == (3, "birch")
    assert [(it["rank"], it["state"]) for it in attempt["workers"]] == [
        (0, "stopped"),
        (1, "stopped"),
    ]


def test_a_worker_that_is_slow_to_die_is_blamed_and_not_the_peer_that_noticed(network):
    script = """
        fail() { printf 'Traceback (most recent call last):\\n  File x\\n%s\\n' "$1" >&2; }
        case $MUSTER_RANK in
            0) await broken; fail 'RuntimeError: Connection closed by peer'; exit 1;;
            1) fail 'KeyError: label'; : > broken; await halted; exit 3;;
        esac
    """
    first, second = network.job(script, size=2)
    second.says("a worker elsewhere in the job failed")
    network.touch("halted")
    first.ends(
        3, "rank 1 on birch", "cause: KeyError: label", "also failed: rank 0 on ash (status 1)"
    )
    second.ends(3, "cause: KeyError: label")


def test_a_peer_that_only_lost_its_connection_gives_the_cause_time_to_show(network):
    script = """
        [ $MUSTER_RANK = 1 ] && { await broken; sleep 0.3; exit 3; }
        echo 'Connection reset by peer' >&2; : > broken; exit 1
    """
    for member in network.job(script, size=2):
        member.ends(3, "rank 1 on birch exited with status 3")


RAISES_IN_A_COLLECTIVE = """
import torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 1:
    raise SystemError("bad batch")
dist.barrier()
"""


@needs("torch")
def test_gloos_own_errors_are_not_taken_for_the_cause(network):
    (network.directory / "train.py").write_text(RAISES_IN_A_COLLECTIVE)
    for member in network.job("exec python3 train.py", size=2):
        member.ends(1, "rank 1 on birch exited", "cause: SystemError: bad batch")


def test_all_nodes_restart_together_even_one_that_had_finished(network):
    script = """
        echo attempt $MUSTER_ATTEMPT; : > "started.$MUSTER_RANK.$MUSTER_ATTEMPT"
        case $MUSTER_RANK.$MUSTER_ATTEMPT in
            1.0 | 0.1) await started.0.$MUSTER_ATTEMPT started.1.$MUSTER_ATTEMPT
                await started.2.$MUSTER_ATTEMPT; exit 9;;
            2.0) trap 'sleep 1; : > gone; exit' TERM; idle;;
            *.1) [ -e gone ] || exit 126; idle;;
        esac
    """
    script = "[ $MUSTER_RANK.$MUSTER_ATTEMPT = 1.0 ] && await ready.2" + script
    for rank, member in enumerate(network.job(script, "--max-restarts 3")):
        job = member.ends(0, "rank 1 on birch", "rank 0 on ash", "succeeded after 3 attempts")
        assert job.stdout.splitlines() == [f"[{rank}] attempt {n}" for n in range(3)]
        assert [attempt["status"] for attempt in member.report["attempts"]] == [9, 9, 0]


def test_a_command_that_one_node_lacks_is_never_retried(network):
    first = network.start(0, "idle", "--max-restarts 3", size=2)
    flags = "--nnodes 2 --node-rank 1 --master-addr ash --max-restarts 3"
    for member in (network.muster(1, *flags.split(), "no-such-program"), first):
        member.ends(127, "rank 1 on birch could not start", "rules out a restart")


@pytest.mark.parametrize("node", [0, 2])
def test_a_stop_signal_on_one_node_gives_all_the_grace_period(network, node):
    members = network.running_job(CHECKPOINT, "--max-restarts 1")
    members[node].process.terminate()
    for member in members:
        assert member.ends(0, f"stopped by SIGTERM on node {node}").stdout.endswith("saved\n")
        assert (member.report["ending"], member.report["signal"]) == ("stopped", "SIGTERM")


def test_one_nodes_timeout_is_the_jobs(network):
    for member in [network.start(0, "idle", size=2), network.start(1, "idle", "--timeout 3", 2)]:
        member.ends(124, "--timeout on node 1 (birch)")


@pytest.mark.parametrize("node", [0, 1])
@pytest.mark.parametrize("victim", ["guard", "supervisor"])
def test_a_killed_node_is_named(network, node, victim):
    members = network.running_job(CHECKPOINT, "--max-restarts 1")
    lost = members.pop(node)
    os.kill(lost.process.pid if victim == "guard" else lost.supervisor, signal.SIGKILL)
    for member in members:
        job = member.ends(125, f"node {node} (", "was lost: it closed the connection")
        assert job.stdout.count("saved") == 1
        assert "was lost" in member.report["cause"]


@pytest.mark.parametrize("node", [0, 1])
def test_a_frozen_node_is_named_and_ends_when_it_thaws(network, node):
    members = network.running_job("idle", HEARTBEAT)
    frozen = members.pop(node)
    os.kill(frozen.supervisor, signal.SIGSTOP)
    try:
        for member in members:
            member.ends(125, f"node {node} (", "was lost: nothing was heard")
    finally:
        os.kill(frozen.supervisor, signal.SIGCONT)
    frozen.ends(125, "was lost")


@pytest.mark.parametrize("node, named_there", [(0, "was lost"), (2, "node 0 (ash) was lost")])
def test_both_sides_of_a_partition_stop(network, node, named_there):
    members = network.running_job("idle", HEARTBEAT)
    network.cut_off(node)
    members.pop(node).ends(125, named_there)
    for member in members:
        member.ends(125, f"node {node} (", "was lost: nothing was heard")


def test_a_short_partition_and_a_suspended_node_lose_nobody(network):
    members = network.running_job("ready; await end", "--heartbeat-timeout 30", size=2)
    network.cut_off(1)
    members[0].process.send_signal(signal.SIGTSTP)
    time.sleep(4)
    network.reconnect(1)
    members[0].process.send_signal(signal.SIGCONT)
    network.touch("end")
    for member in members:
        member.ends(0)


def test_time_in_which_a_node_could_not_run_is_not_held_against_the_others(network):
    members = network.running_job("ready; await end", HEARTBEAT, size=2)
    for member in members:
        os.kill(member.supervisor, signal.SIGSTOP)
    time.sleep(5)
    for member in members:
        os.kill(member.supervisor, signal.SIGCONT)
        time.sleep(0.5)
    network.touch("end")
    for member in members:
        member.ends(0)


def test_a_second_interrupt_leaves_without_the_others(network):
    script = "[ $MUSTER_RANK = 1 ] || { trap '' INT TERM; ready; await end; }; ready"
    first, second = network.running_job(script, size=2)
    second.says("waiting for the others")
    second.process.send_signal(signal.SIGINT)
    first.says("stopped by SIGINT on node 1 (birch)")
    # Any sooner, it would count as a copy of the first.
    time.sleep(0.3)
    second.process.send_signal(signal.SIGINT)
    second.ends(130)
    network.touch("end")
    first.ends(0)


def test_nodes_that_finish_early_wait_for_the_result(network):
    members = network.job("[ $MUSTER_RANK != 1 ] || { await end; exit 5; }")
    members[0].says("waiting for the others")
    network.touch("end")
    for member in members:
        member.ends(5, "rank 1 on birch exited with status 5")


def test_a_node_that_is_lost_after_it_has_finished_costs_nothing(network):
    first, second = network.job("[ $MUSTER_RANK = 1 ] || await end", size=2)
    second.says("waiting for the others")
    second.process.kill()
    second.process.wait()
    network.wait_for(second.logs / "report.json")
    network.touch("end")
    first.ends(0)


def test_output_on_any_node_keeps_the_job_from_hanging(network):
    script = """
        [ $MUSTER_RANK = 1 ] || idle
        for step in $(seq 30); do echo step $step; sleep 0.2; done
    """
    first, second = network.job(script, "--hang-timeout 4", size=2)
    first.ends(124, "the job hung")
    assert second.ends(124, "the job hung").stdout.endswith("step 30\n")


def sagemaker_host(network, node, requirements):
    """Its set-up installs `requirements` with a stand-in for pip, which runs them as a script."""
    base = network.directory / f"ml{node}"
    files = {
        "input/config/resourceconfig.json": json.dumps(
            {"current_host": ["ash", "birch"][node], "hosts": ["ash", "birch"]}
        ),
        "input/config/hyperparameters.json": json.dumps(
            {"sagemaker_torch_distributed_enabled": "true", "sagemaker_program": "train.py"}
        ),
        "input/config/inputdataconfig.json": "{}",
        "code/train.py": "",
        "code/requirements.txt": requirements,
        "python": f'#!/bin/sh\ncase "$*" in *pip*) . {base}/code/requirements.txt;; esac',
    }
    for name, text in files.items():
        (base / name).parent.mkdir(parents=True, exist_ok=True)
        (base / name).write_text(text)
    (base / "python").chmod(0o755)
    env = {"SAGEMAKER_BASE_DIR": str(base), "TRAINING_JOB_NAME": "job"}
    flags = ["--python", base / "python", "--join-timeout", 4]
    return network.muster(node, *flags, env=env, action="train")


def test_a_slow_set_up_is_not_a_missing_node(network):
    slow = f"until [ -e {network.directory}/end ]; do sleep 0.1; done"
    members = [sagemaker_host(network, 0, ":"), sagemaker_host(network, 1, slow)]
    members[0].says("waiting for the other nodes to finish their set-up")
    network.touch("end")
    for member in members:
        member.ends(0)


def test_a_failed_set_up_ends_the_other_nodes_and_reaches_their_failure_files(network):
    members = [sagemaker_host(network, 0, "sleep 1000"), sagemaker_host(network, 1, "exit 3")]
    members[0].ends(125, "node 1 (birch) could not go on: set-up failed")
    members[1].ends(125, "set-up failed")
    assert "node 1 (birch)" in (network.directory / "ml0/output/failure").read_text()
