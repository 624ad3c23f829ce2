"""Before any worker starts: who is missing, who disagrees, and who does not belong."""

import json
import signal

import pytest
from conftest import WORKERS, free_ports, needs
from network import PORT, SAY_RANK, built_network  # noqa: F401
from slurm import built_cuda_double  # noqa: F401

TOKEN = {"MUSTER_TOKEN": "correct horse battery staple"}


def ranks(members):
    return [sorted(member.ends(0).stdout.splitlines()) for member in members]


def test_nodes_start_in_any_order_before_the_first_has_a_name(network):
    network.name_hosts([])
    last = network.start(2, SAY_RANK)
    last.says(f"node 0 (ash) is missing at ash:{PORT}: its name does not resolve")
    network.name_hosts(["ash"])
    last.says("nothing listens there")
    first = network.start(0, SAY_RANK)
    for member in (first, last):
        member.says("1 of 3 nodes is missing: node 1")
    members = [first, network.start(1, SAY_RANK), last]
    assert ranks(members) == [[f"[{rank}] {rank} of 3"] for rank in range(3)]


def test_nodes_meet_over_ipv6(network):
    members = network.job("echo $MASTER_ADDR", "--master-addr 2001:db8::1", size=2)
    assert ranks(members) == [["[0] 2001:db8::1"], ["[1] 2001:db8::1"]]


def test_the_list_of_the_missing_follows_arrivals_and_departures(network):
    def start(index):
        cluster = {"worker": [f"{host}:{PORT}" for host in ("ash", "birch", "cedar")]}
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        return network.muster(index, "true", env={"TF_CONFIG": config})

    first = start(0)
    first.says("2 of 3 nodes are missing: node 1 (birch), node 2 (cedar)")
    second = start(1)
    first.says("1 of 3 nodes is missing: node 2 (cedar)")
    second.process.kill()
    first.says("node 1 (birch) has left the roll call")
    third = start(2)
    third.says("1 of 3 nodes is missing: node 1 (birch)")
    for member in (start(1), first, third):
        member.ends(0)


def test_the_join_timeout_of_one_node_ends_the_wait_of_all_with_the_same_list(network):
    first = network.start(0, "touch started")
    first.says("missing")
    for member in (network.start(2, "touch started", "--join-timeout 3"), first):
        member.ends(125, "--join-timeout ran out: 1 of 3 nodes is missing: node 1", "firewall")
        assert (member.report["ending"], member.report["attempts"]) == ("aborted", [])
    assert not (network.directory / "started").exists()


def test_a_first_node_behind_a_firewall_is_named(network):
    network.cut_off(0)
    first, second = network.job("true", "--join-timeout 1", size=2)
    first.ends(125, "1 of 2 nodes is missing: node 1")
    second.ends(125, f"node 0 (ash) is missing at ash:{PORT}: it does not answer")


@pytest.mark.parametrize(
    "flags, words",
    [
        ("--node-rank 1", "birch (from 192.0.2.2) and cedar (from 192.0.2.3) both say"),
        ("--node-rank 0", "cedar (from 192.0.2.3) both say that they are node 0"),
        ("--nnodes 4", "number of nodes: node 0 (ash) has 3, but node 2 (cedar) has 4"),
        ("--framework jax", "framework: node 0 (ash) has torch, but node 2 (cedar) has jax"),
        ("--max-restarts 2", "--max-restarts: node 0 (ash) has 0, but node 2 (cedar) has 2"),
    ],
)
def test_a_conflict_fails_every_node_with_both_sides(network, flags, words):
    members = [network.start(node, "true") for node in (0, 1)]
    members[1].says("1 of 3 nodes is missing")
    for member in (network.start(2, "true", flags), *members):
        member.ends(125, words)


STRANGERS = f"""
import os, socket
for words in (b"GET / HTTP/1.1\\r\\n\\r\\n", b"muster\\n" + bytes(33) + b"\\xff" * 36, b""):
    with socket.create_connection(("ash", {PORT})) as call:
        call.recv(100)
        call.sendall(words)
"""


def test_strangers_and_other_jobs_are_reported_and_disturb_nothing(network):
    first = network.start(0, SAY_RANK, "--rdzv-id ours", size=2)
    first.says("missing")
    network.python(2, STRANGERS)
    first.says("stranger at 192.0.2.3 on the roll call's port: it does not speak muster's")
    first.says("which is over the limit")
    other = network.start(2, "true", "--rdzv-id theirs --node-rank 1 --join-timeout 2", size=2)
    other.ends(125, "another job: job theirs called on job ours")
    second = network.start(1, SAY_RANK, "--rdzv-id ours", size=2)
    assert ranks([first, second]) == [["[0] 0 of 2"], ["[1] 1 of 2"]]
    first.says("another job")


def test_a_port_that_another_program_has_is_named(network):
    squatter = network.spawn([*network.enter(0), "python3", "-m", "http.server", PORT])
    network.python(0, WAIT_FOR_PORT)
    network.start(0, "true", "--join-timeout 1", size=2).ends(125, f"cannot listen on port {PORT}")
    assert squatter.poll() is None


WAIT_FOR_PORT = f"""
import socket, time
while socket.socket().connect_ex(("127.0.0.1", {PORT})):
    time.sleep(0.05)
"""


def test_only_nodes_with_the_token_get_in(network):
    first = network.start(0, SAY_RANK, size=2, env=TOKEN)
    for env, words in [({"MUSTER_TOKEN": "wrong"}, "differs"), ({}, "has a MUSTER_TOKEN")]:
        outsider = network.start(2, "true", "--node-rank 1", size=2, env=env)
        outsider.says(words)
        outsider.process.terminate()
        outsider.ends(143)
    second = network.start(1, SAY_RANK, size=2, env=TOKEN)
    assert ranks([first, second]) == [["[0] 0 of 2"], ["[1] 1 of 2"]]
    first.ends(0, "its MUSTER_TOKEN differs", "it has no MUSTER_TOKEN")
    assert "horse" not in first.read("stderr") + first.read("report.json")


def test_a_stop_signal_during_the_roll_call_ends_every_node(network):
    members = [network.start(node, "true") for node in (0, 1)]
    members[1].says("1 of 3 nodes is missing")
    members[1].process.send_signal(signal.SIGINT)
    for member in members:
        member.ends(130, "stopped by SIGINT on node 1 (birch)")


@pytest.mark.parametrize("unfit", [0, 1])
def test_a_node_with_a_bad_gpu_tells_the_others(network, cuda_double, unfit):
    healthy = network.start(1 - unfit, "true", size=2)
    healthy.says("missing")
    env = {**cuda_double, "FAKE_CUDA": "gpus=1 miscompute=0", "CUDA_VISIBLE_DEVICES": "0"}
    refusing = network.start(unfit, "true", "--check-devices", size=2, env=env)
    healthy.ends(125, f"node {unfit} (", "cannot take part", "GPU 0", "wrongly")
    refusing.ends(125, "GPU 0", "wrongly")


def test_unequal_nodes_get_every_rank_once_and_a_warning(network, cuda_double):
    def start(node, gpus, flags=""):
        env = {**cuda_double, "CUDA_VISIBLE_DEVICES": gpus}
        return network.start(node, SAY_RANK, flags, size=2, env=env)

    members = [start(0, "0"), start(1, "0,1")]
    assert ranks(members) == [["[0] 0 of 3"], ["[1] 1 of 3", "[2] 2 of 3"]]
    for member in members:
        member.says("node 0 (ash) has 1 worker and 1 device, while node 1 (birch) has 2 workers")
        assert member.report["plan"]["topology"]["world_size"] == 3
    for member in [start(0, "0", "--framework dtensor"), start(1, "0,1", "--framework dtensor")]:
        member.ends(125, "node 1 (birch) has 1 worker and 2 devices")


def test_an_endpoint_needs_no_ranks_and_its_host_gets_rank_0(network):
    flags = ["--nnodes", 3, "--rdzv-endpoint", "birch:7000", "sh", "-c", SAY_RANK]
    members = [network.muster(node, *flags) for node in range(3)]
    assert ranks(members) == [["[1] 1 of 3"], ["[0] 0 of 3"], ["[2] 2 of 3"]]
    assert [member.report["plan"]["topology"]["node_rank"] for member in members] == [1, 0, 2]
    assert "shown as node 0" not in members[0].read("stderr")


@needs("tensorflow")
@pytest.mark.parametrize(
    "framework, worker", [("tensorflow", "tf_mwms.py"), ("dtensor", "dtensor_sum.py")]
)
def test_tensorflow_needs_no_more_than_a_coordinator(network, framework, worker):
    flags = ["--nnodes", 2, "--rdzv-endpoint", "ash:7000", "--framework", framework]
    members = [network.muster(node, *flags, WORKERS / worker) for node in range(2)]
    rows = [row for member in members for row in member.ends(0).results]
    assert [(row["rank"], row["sum"]) for row in rows] == [(0, 3), (1, 3)]


def test_members_without_ranks_can_share_a_host(muster):
    flags = ["--nnodes", 2, "--rdzv-endpoint", f"127.0.0.1:{free_ports(1)[0]}"]
    members = [muster.start("run", *flags, "sh", "-c", SAY_RANK) for _ in range(2)]
    lines = sorted(member.finish().exited(0).stdout for member in members)
    assert lines == ["[0] 0 of 2\n", "[1] 1 of 2\n"]


def test_plan_says_that_a_rank_is_yet_to_be_given(muster):
    job = ["--nnodes", 2, "--rdzv-endpoint", "127.0.0.1:7000"]
    assert "will give this node its rank" in muster("plan", *job).exited(0).stdout


def test_without_a_roll_call_a_node_waits_for_nobody(muster):
    job = ["run", "--no-roll-call", "--nnodes", 2, "--rdzv-endpoint", "127.0.0.1:7000"]
    run = muster(*job, "--node-rank", 1, "sh", "-c", SAY_RANK).exited(0)
    assert run.stdout == "[1] 1 of 2\n"
    assert "--node-rank" in muster(*job, "true").exited(125).stderr
    tensorflow = ["--node-rank", 1, "--framework", "tensorflow", "true"]
    assert "Drop --no-roll-call" in muster(*job, *tensorflow).exited(125).stderr


def test_doctor_passes_a_job_whose_gaps_the_roll_call_will_fill(muster):
    job = ["--nnodes", 2, "--rdzv-endpoint", "127.0.0.1:7000", "--framework", "tensorflow"]
    findings = json.loads(muster("doctor", "--json", *job).stdout)["findings"]
    statuses = {finding["check"]: finding["status"] for finding in findings}
    assert (statuses["platform"], statuses["roll-call"]) == ("ok", "ok")
