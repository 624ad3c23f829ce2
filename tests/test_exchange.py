"""The exchanges, from Python. host/tests/supervisor/sync.rs has those of `muster sync`."""

import re

import pytest
from conftest import MUSTER, free_ports
from python_job import METHODS, program, python

EVERYTHING = """
    import muster

    me = muster.rank()
    muster.barrier("start")
    report(
        broadcast=muster.broadcast({"from": me, "pair": (1, None)}, src=muster.world_size() - 1),
        empty=[muster.broadcast(b"") == b"", muster.broadcast(None), muster.all_gather("")],
        bytes=[value.hex() for value in muster.all_gather(bytes([me, 0xFF]))],
        sum=muster.reduce(me + 1),
        mean=muster.reduce({"loss": me, "pair": [1, 2 * me]}, "mean"),
        avg=muster.reduce(me, "avg"),
        agree=[muster.all_agree(True), muster.all_agree(me != 1)],
    )
"""


def expected_of_everything(workers):
    middle = (workers - 1) / 2
    common = {
        "broadcast": {"from": workers - 1, "pair": [1, None]},
        "empty": [True, None, [""] * workers],
        "bytes": [f"0{rank}ff" for rank in range(workers)],
        "sum": workers * (workers + 1) // 2,
        "mean": {"loss": middle, "pair": [1, 2 * middle]},
        "avg": middle,
        "agree": [True, workers == 1],
    }
    return [{"rank": rank, **common} for rank in range(workers)]


@pytest.mark.parametrize("method", METHODS)
def test_every_worker_gets_the_same_answers(muster, method):
    run = muster("run", "--start-method", method, "-n", 3, program(muster, EVERYTHING))
    assert run.exited(0).results == expected_of_everything(3)


def test_a_world_of_one_needs_no_muster(muster):
    assert python(muster, EVERYTHING).results == expected_of_everything(1)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_bad_call_is_refused_before_anything_is_sent(muster, workers):
    source = """
        import muster

        for kind, words, call in [
            (ValueError, "choose from 'sum'", lambda: muster.reduce(1, "max")),
            (TypeError, "not a str", lambda: muster.reduce(["1"])),
            (TypeError, "bytes or JSON", lambda: muster.all_gather({1})),
            (ValueError, "src is 2", lambda: muster.broadcast(1, src=2)),
            (ValueError, "one line", lambda: muster.barrier("a\\nb")),
            (ValueError, "16 MiB", lambda: muster.all_gather(bytes(16 << 20))),
        ]:
            try:
                call()
            except kind as error:
                assert words in str(error), error
            else:
                sys.exit(f"no {kind.__name__} about {words}")
        assert len(muster.broadcast(bytes(15 << 20))) == 15 << 20
    """
    muster("run", "-n", workers, program(muster, source)).exited(0)


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ("pass", "rank 1 exited with status 0"),
        ("os.kill(os.getpid(), 9)", "rank 1 was killed by SIGKILL"),
        ("muster.barrier('other')", "rank 1 called `barrier other`"),
        ("muster.reduce([1], 'mean')", "rank 1 called `mean`"),
        ("muster.reduce([1, 2])", "rank 0 gave a list of 1, but rank 1 a list of 2"),
    ],
)
def test_a_worker_that_is_gone_or_out_of_step_is_named(muster, other, words):
    source = f"""
        import signal, muster

        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        muster.barrier()
        try:
            if muster.rank() == 1:
                {other}
            else:
                muster.reduce([1])
        except muster.ExchangeError as error:
            report(said=str(error))
    """
    first, *_ = muster("run", "-n", 2, program(muster, source)).results
    assert first["rank"] == 0 and words in first["said"]


def test_python_and_shell_workers_understand_each_other(muster):
    script = program(muster, "import muster; print(muster.all_gather(b'py', name='who'))")
    either = f"[ $MUSTER_RANK = 0 ] && exec python3 {script}; muster sync gather who sh"
    run = muster("run", "-n", 2, "sh", "-c", either).exited(0)
    assert sorted(run.stdout.splitlines()) == ["[0] [b'py', b'sh\\n']", "[1] py", "[1] sh"]


def test_under_another_launcher_an_exchange_fails_instead_of_acting_alone(muster):
    source = """
        import muster

        try:
            muster.barrier()
        except muster.ExchangeError as error:
            report(place=[muster.rank(), muster.world_size()], said=str(error))
    """
    (row,) = python(muster, source, env={"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2"}).results
    assert row["place"] == [1, 2] and "start the job with muster" in row["said"]


def two_nodes(muster, *arguments):
    """Ranks 0 and 1 run in `node0`, and rank 2 in `node1`, which starts first."""
    (port,) = free_ports(1)
    job = ("run", "--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", port)
    nodes = []
    for node, workers in (1, 1), (0, 2):
        home = muster.directory / f"node{node}"
        home.mkdir()
        nodes.insert(
            0, muster.start(*job, "--node-rank", node, "-n", workers, *arguments, cwd=home)
        )
    return [node.finish() for node in nodes]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("victim", [0, 2])
def test_across_two_nodes_with_a_restart_in_the_middle(muster, method, victim):
    source = f"""
    import muster

    assert muster.all_gather(muster.attempt(), name="first") == [muster.attempt()] * 3
    if muster.attempt() == 0:
        # The others are left in an exchange with the very name that the next attempt begins with.
        if muster.rank() == {victim}:
            wait_for(*(f"../waiting.{{rank}}" for rank in range(3) if rank != {victim}))
            time.sleep(0.1)
            os.kill(os.getpid(), 9)
        touch(f"../waiting.{{muster.rank()}}")
        muster.all_gather("stale", name="first")
    large = muster.all_gather(bytes([muster.rank()]) * (4 << 20))
    assert large == [bytes([rank]) * (4 << 20) for rank in range(3)]
    {EVERYTHING}"""
    script = muster.directory / program(muster, source)
    nodes = two_nodes(muster, "--start-method", method, "--max-restarts", 1, script)
    assert [row for node in nodes for row in node.exited(0).results] == expected_of_everything(3)
    for node in nodes:
        assert f"muster: rank {victim} on " in node.stderr and "after 2 attempts" in node.stderr


@pytest.mark.parametrize("leavers", ["01", "2"])
def test_a_node_whose_workers_have_left_fails_the_exchanges_of_the_other(muster, leavers):
    script = f"case $MUSTER_RANK in [{leavers}]) ;; *) exec {MUSTER} sync barrier a;; esac"
    for node in two_nodes(muster, "sh", "-c", script):
        assert re.search(f"rank [{leavers}] exited with status 0, so it", node.exited(125).stderr)


def test_without_a_roll_call_an_exchange_fails_at_once(muster):
    for node in two_nodes(muster, "--no-roll-call", MUSTER, "sync", "barrier", "a"):
        assert "no link to the others" in node.exited(125).stderr


def test_a_checkpoint_is_written_by_one_node_or_by_each(muster):
    source = """
        import muster

        mine = b"%d" % muster.rank()
        muster.save(mine, "once")
        muster.save(mine, "each", per_node=True)
        muster.save(mine, "removed", per_node=True)
        muster.remove("removed", per_node=True)
        muster.finish()
    """
    for node in two_nodes(muster, muster.directory / program(muster, source)):
        assert "waits no longer" not in node.exited(0).stderr
    files = muster.directory.glob("node*/*")
    assert {f"{path.parent.name}/{path.name}": path.read_text() for path in files} == {
        "node0/once": "0",
        "node0/each": "0",
        "node1/each": "2",
    }
