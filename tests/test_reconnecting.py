"""A connection that breaks or stalls is dialled again, and the workers never notice."""

import time

import pytest
from conftest import REPOSITORY, wait_until
from network import built_network  # noqa: F401

UNTOUCHED = "trap 'echo touched' TERM; ready; await end"
# The rule sees a packet only when one is sent, so these jobs have quick heartbeats.
RESET = "meta l4proto tcp reject with tcp reset"


def end_untouched(network, members):
    network.touch("end")
    for member in members:
        assert "touched" not in member.ends(0).stdout
        assert len(member.report["attempts"]) == 1


@pytest.mark.parametrize("shape", ["", "--nnodes 1:2"])
@pytest.mark.parametrize("node", [0, 1])
def test_a_firewall_that_resets_for_a_while_costs_nothing(network, node, shape):
    members = network.running_job(UNTOUCHED, f"--heartbeat-timeout 10 {shape}", size=2)
    network.filter(node, RESET)
    time.sleep(2.5)
    network.reconnect(node)
    members[1].says("works again")
    end_untouched(network, members)


def test_a_partition_that_heals_after_tcp_has_backed_off_costs_nothing(network):
    # TCP would try again only after 25 s.
    members = network.running_job(UNTOUCHED, "--heartbeat-timeout 20", size=2)
    network.cut_off(1)
    time.sleep(14.5)
    network.reconnect(1)
    members[1].says("works again")
    end_untouched(network, members)


def test_a_firewall_that_lets_only_the_first_connection_through_is_no_worse_than_before(network):
    network.filter(0, "iif eth0 tcp flags syn tcp dport != 29500 drop")
    members = network.running_job(UNTOUCHED, "--heartbeat-timeout 10", size=2)
    network.cut_off(1)
    time.sleep(4)
    network.reconnect(1)
    members[1].says("works again")
    end_untouched(network, members)


EXCHANGES = """
import os, muster
rank = int(os.environ["MUSTER_RANK"])
open(f"ready.{rank}", "w").close()
count, is_last = 0, False
while not is_last:
    values = muster.all_gather((count, os.path.exists("end"), str(rank) * 300_000))
    assert [(it[0], it[2]) for it in values] == [(count, str(n) * 300_000) for n in range(3)]
    count, is_last = count + 1, values[0][1]
print("exchanges:", count)
"""


@pytest.mark.parametrize("token", ["", "open sesame"])
def test_exchanges_in_flight_complete_once(network, token):
    (network.directory / "exchange.py").write_text(EXCHANGES)
    env = {"PYTHONPATH": str(REPOSITORY / "python"), "MUSTER_TOKEN": token}
    script, flags = "exec python3 exchange.py", "--heartbeat-timeout 20"
    members = [network.start(node, script, flags, env=env) for node in range(3)]
    network.wait_for("ready.0", "ready.1", "ready.2")
    network.filter(0, f"numgen inc mod 20 == 0 {RESET}")
    wait_until(lambda: members[1].read("stderr").count("works again") >= 5)
    network.reconnect(0)
    network.touch("end")
    assert len({member.ends(0).stdout.partition("exchanges:")[2] for member in members}) == 1
