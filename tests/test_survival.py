"""One real DDP job, with a real etcd, lives through every change of its nodes."""

import os
import signal

import pytest
from conftest import WORKERS, needs, wait_until
from network import built_network  # noqa: F401
from stores import Etcd

SCRIPT = WORKERS / "ddp_elastic.py"
# A checkpoint follows every fourth step, so each attempt does some steps again.
STEPS_PER_ATTEMPT = 7


@needs("torch")
def test_a_job_outlives_any_of_its_nodes_and_ends_with_the_right_weights(network, muster):
    network.add_node("dogwood")
    store = network.add_node("store")
    allowed = network.directory / "allowed"
    attempts = []

    def trains(size):
        """Lets a new attempt of this size make some steps, and gives its hosts by rank."""
        allowed.write_text(str(STEPS_PER_ATTEMPT * (len(attempts) + 1)))

        def finished_a_step():
            firsts = network.directory.glob(f"trained.*.0.of.{size}")
            numbers = sorted(int(file.name.split(".")[1]) for file in firsts)
            return [number for number in numbers if number > max(attempts, default=-1)]

        wait_until(finished_a_step)
        attempts.append(finished_a_step()[0])
        files = [network.directory / f"trained.{attempts[-1]}.{n}.of.{size}" for n in range(size)]
        wait_until(lambda: all(file.is_symlink() for file in files))
        return [os.readlink(file) for file in files]

    with Etcd(
        network.directory / "etcd", f"192.0.2.{store + 1}", enter=network.enter(store)
    ) as etcd:
        flags = [*etcd.flags("survivor"), "--nnodes=2:4", "--last-call=5", "--heartbeat-timeout=10"]

        def start(node):
            return network.muster(node, *flags, SCRIPT, env={"GLOO_SOCKET_IFNAME": "eth0"})

        members = [start(0)]
        members[0].says("nodes are missing")
        members += [start(1), start(2)]
        assert trains(3) == ["ash", "birch", "cedar"]

        members.append(start(3))
        assert trains(4) == ["ash", "birch", "cedar", "dogwood"]

        members[1].crash()
        assert trains(3) == ["ash", "dogwood", "cedar"]

        os.kill(members[2].supervisor, signal.SIGSTOP)
        try:
            members[0].says("node 2 (cedar) was lost")
            assert trains(2) == ["ash", "dogwood"]
        finally:
            os.kill(members[2].supervisor, signal.SIGCONT)
        assert trains(3) == ["ash", "dogwood", "cedar"]

        assert etcd.record("survivor")["hostname"] == "ash"
        members[0].crash()
        assert trains(2) == ["cedar", "dogwood"]

        allowed.write_text("1000")
        results = [result for member in members[2:] for result in member.ends(0).results]
        assert etcd.record("survivor")["state"] == {"ended": 0}

    alone = network.directory / "alone"
    alone.mkdir()
    (alone / "allowed").write_text("1000")
    (expected,) = muster("run", SCRIPT, cwd=alone).exited(0).results
    assert len(results) == 2
    for result in results:
        assert result["first_step"] > 0
        assert result["weights"] == pytest.approx(expected["weights"], abs=1e-9)
