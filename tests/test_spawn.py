"""`muster.spawn`, from scripts. test_notebook.py calls it from a Jupyter kernel."""

import signal

import pytest
from conftest import WORKERS, free_ports, needs, wait_until
from python_job import (
    METHODS,
    fake_driver,
    is_alive,
    program,
    python,
    start_python,
    touched,
)

both_methods = pytest.mark.parametrize("method", METHODS)


@both_methods
def test_it_returns_the_first_workers_value_and_leaves_the_caller_as_it_was(muster, method):
    source = """
        import atexit, dataclasses, random, signal, tempfile, muster

        @dataclasses.dataclass
        class Result:
            total: int
            seen: list

        def work(base, *, scale):
            print("hello from", muster.rank())
            atexit.register(print, "worker's handler")
            total = muster.reduce(base + scale * muster.rank())
            return Result(total, [os.environ[name] for name in ("RANK", "WORLD_SIZE", "A")])

        def state():
            handlers = [signal.getsignal(number) for number in range(1, 32)]
            files = os.listdir("/proc/self/fd"), os.listdir(tempfile.gettempdir())
            children = open(f"/proc/self/task/{os.getpid()}/children").read()
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
            return dict(os.environ), random.getstate(), handlers, files, children, mask

        if __name__ == "__main__":
            atexit.register(print, "caller's handler")
            before = state()
            for workers, total in (2, 30), (3, 60), (1, 10):
                options = {"kwargs": {"scale": 10}, "env": {"A": "b=c"}, "max_restarts": 1}
                result = muster.spawn(work, [10], workers, start_method=sys.argv[1], **options)
                assert result == Result(total, ["0", str(workers), "b=c"]), result
                assert state() == before
    """
    (muster.directory / "tmp").mkdir()
    run = python(muster, source, method, env={"TMPDIR": str(muster.directory / "tmp")})
    assert run.stdout.count("[1] hello from 1\n") == 2
    assert (run.stdout.count("worker's handler"), run.stdout.count("caller's handler")) == (6, 1)
    assert run.stderr == ""


@both_methods
def test_a_failure_is_raised_with_its_rank_and_cause(muster, method):
    source = """
        import muster

        def load_batch(how):
            if how == "raise":
                raise ValueError("bad batch")
            sys.exit(3) if how == "exit" else os.kill(os.getpid(), 9)

        def work(how):
            muster.barrier()
            load_batch(how) if muster.rank() == 1 else muster.barrier()

        if __name__ == "__main__":
            for how in "raise", "exit", "die":
                try:
                    muster.spawn(work, [how], 2, start_method=sys.argv[1])
                except muster.JobError as error:
                    report(said=[error.rank, error.status, str(error)], traceback=error.traceback)
    """
    raised, exited, died = python(muster, source, method).results
    for row, status, words in [
        (raised, 1, "ValueError: bad batch"),
        (exited, 3, "exited with status 3"),
        (died, 137, "was killed by SIGKILL"),
    ]:
        assert row["said"][:2] == [1, status]
        assert row["said"][2].startswith("rank 1 on ") and words in row["said"][2]
    assert functions_in(raised["traceback"]) == ["work", "load_batch"]


@both_methods
@pytest.mark.parametrize(
    ("call", "times"),
    [
        ("fail, nprocs=2", 1),
        ("fail, nprocs=2, max_restarts=1", 2),
        ("fail, framework='none', nprocs=1", 1),
    ],
)
def test_each_attempts_traceback_is_shown_once(muster, method, call, times):
    source = f"""
        import muster

        def fail():
            return 1 / 0

        if __name__ == "__main__":
            try:
                muster.spawn({call}, start_method=sys.argv[1])
            except muster.JobError as error:
                print(error, file=sys.stderr)
    """
    assert python(muster, source, method).stderr.count("return 1 / 0") == times


def test_no_exception_goes_unseen(muster):
    source = """
        import atexit, glob, signal, muster

        def differ():
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            muster.barrier()
            raise [KeyError, OSError][muster.rank()]("no")

        def linger():
            atexit.register(lambda: os.kill(caller, signal.SIGINT) or time.sleep(1000))
            return 1 / 0

        caller = os.getpid()
        for work, options in [
            (differ, {"nprocs": 2}),
            (linger, {}),
            (lambda: [][0], {"log_dir": "logs"}),
        ]:
            try:
                muster.spawn(work, start_method="fork", **options)
            except (muster.JobError, KeyboardInterrupt) as error:
                report(said=str(error))
        report(log=open(*glob.glob("logs/*/attempt_0/0/stderr.log")).read())
    """
    job = python(muster, source)
    differed, _, _, logged = job.results
    for words in ("KeyError: 'no'", "OSError: no", " also raised "):
        assert differed["said"].count(words) == 1
    assert job.stderr.count("return 1 / 0") == 1
    assert "IndexError" in logged["log"]


def functions_in(traceback):
    return [line.rpartition(" in ")[2] for line in traceback.splitlines() if 'File "' in line]


@both_methods
def test_options_are_those_of_run(muster, method):
    source = """
        import random, muster

        def flaky():
            if muster.attempt() == 0 and muster.rank() == 1:
                sys.exit(1)
            return [muster.attempt(), muster.all_gather(random.random())]

        def outcome(*arguments, **options):
            try:
                return muster.spawn(*arguments, start_method=sys.argv[1], **options)
            except muster.JobError as error:
                return [error.status, error.rank, str(error)]

        if __name__ == "__main__":
            seeded = [random.Random(4).random()] * 2
            assert outcome(flaky, (), 2, max_restarts=1, seed=4) == [1, seeded]
            assert len(set(outcome(flaky, (), 2, max_restarts=1)[1])) == 2
            report(said=outcome(time.sleep, [1000], timeout=0.5))
            report(said=outcome(flaky, framework="none-such"))
            report(said=outcome(flaky, max_restarts="many"))
    """
    said = [row["said"] for row in python(muster, source, method).results]
    assert [row[:2] for row in said] == [[124, None], [125, None], [2, None]]
    for row, words in zip(said, ["--timeout", "none-such", "--max-restarts"]):
        assert words in row[2]


@both_methods
def test_rank_0_leaves_last_but_after_its_own_exit_handlers(muster, method):
    source = """
        import atexit, muster

        def outlive_the_work_of_rank_0(first):
            wait_for("handler.0")
            time.sleep(0.3)
            state = open(f"/proc/{first}/stat").read().split()[2]
            print("rank 0 is", "gone" if state == "Z" else "there")

        def work():
            first = muster.broadcast(os.getpid())
            if muster.rank() == 0:
                atexit.register(touch, "handler.0")
            else:
                atexit.register(outlive_the_work_of_rank_0, first)

        if __name__ == "__main__":
            muster.spawn(work, nprocs=2, start_method=sys.argv[1])
    """
    run = python(muster, source, method)
    assert (run.stdout, run.stderr) == ("[1] rank 0 is there\n", "")


ENDLESS = """
    import signal, subprocess, muster

    def work():
        if sys.argv[2] == "deaf":
            signal.signal(signal.SIGINT, lambda *_: touch("heard"))
        subprocess.Popen([sys.executable, sys.argv[0], "child"], start_new_session=True)
        touch(f"worker.{muster.rank()}")
        time.sleep(1000)

    if __name__ == "__main__":
        if sys.argv[1] == "child":
            touch(f"child.{muster.rank()}")
            time.sleep(1000)
        try:
            muster.spawn(work, nprocs=2, start_method=sys.argv[1], shutdown_timeout="1h")
        except KeyboardInterrupt:
            touch("interrupted")
            wait_for("checked")
"""
FAMILY = ["worker.0", "worker.1", "child.0", "child.1"]


@both_methods
@pytest.mark.parametrize("hearing", ["sound", "deaf"])
def test_an_interrupt_is_raised_once_the_workers_are_gone(muster, method, hearing):
    caller = start_python(muster, program(muster, ENDLESS), method, hearing)
    family = touched(muster, *FAMILY)
    caller.process.send_signal(signal.SIGINT)
    if hearing == "deaf":
        touched(muster, "heard")
        caller.process.send_signal(signal.SIGINT)
    touched(muster, "interrupted")
    assert not any(map(is_alive, family))
    (muster.directory / "checked").touch()
    caller.finish().exited(0)


@both_methods
def test_the_workers_die_with_the_caller(muster, method):
    env = {"TMPDIR": str(muster.directory)}
    caller = start_python(muster, program(muster, ENDLESS), method, "deaf", env=env)
    family = touched(muster, *FAMILY)
    caller.process.kill()
    wait_until(lambda: not any(map(is_alive, family)))


@pytest.mark.parametrize(
    ("env", "is_forked"),
    [({}, False), ({"COLAB_RELEASE_TAG": "r"}, True), ({"KAGGLE_KERNEL_RUN_TYPE": "Batch"}, True)],
)
def test_a_script_forks_where_the_platform_suggests_it(muster, env, is_forked):
    source = """
        import muster

        def work():
            return "set_by_caller" in globals()

        if __name__ == "__main__":
            set_by_caller = True
            report(is_forked=muster.spawn(work))
    """
    assert python(muster, source, env=env).results[0]["is_forked"] == is_forked


def test_what_cannot_work_is_refused_with_its_cure(muster):
    source = """
        import ctypes, muster

        def refusal(*arguments, **options):
            try:
                muster.spawn(*arguments, **options)
            except (muster.JobError, TypeError, ValueError) as error:
                report(said=str(error))

        def nest():
            muster.spawn(print)

        refusal(None)
        refusal(print, "word")
        refusal(print, start_method="thread")
        refusal(print, seed=-1)
        refusal(print, join=True)
        refusal(print, env={"A": None})
        refusal(lambda: 1, start_method="spawn")
        refusal(lambda: lambda: 1, start_method="fork")
        refusal(nest, start_method="fork")
        refusal(print, start_method="fork", env={"LD_LIBRARY_PATH": "/elsewhere"})
        ctypes.CDLL(sys.argv[1]).cuInit(0)
        refusal(print, start_method="fork")
    """
    expected = [
        "takes a function",
        "args is a str",
        "choose from 'fork' and 'spawn'",
        "seed is -1",
        "spawn has no option 'join'",
        "env['A'] is None",
        'or pass start_method="fork"',
        "pickle",
        "spawn was called in a worker",
        "LD_LIBRARY_PATH must differ",
        "has initialised CUDA",
    ]
    said = [row["said"] for row in python(muster, source, fake_driver(muster)).results]
    assert len(said) == len(expected), said
    for message, words in zip(said, expected):
        assert words in message


@needs("jax")
@both_methods
def test_jax_workers_meet_and_their_arrays_come_back_as_numpy(muster, method):
    source = """
        import runpy, jax, numpy, muster

        def work():
            runpy.run_path(sys.argv[2], run_name="__main__")
            return {"ones": jax.numpy.ones(2)}

        if __name__ == "__main__":
            result = muster.spawn(work, nprocs=2, framework="jax", start_method=sys.argv[1])
            assert type(result["ones"]) is numpy.ndarray and result["ones"].tolist() == [1, 1]
    """
    run = python(muster, source, method, WORKERS / "jax_psum.py")
    assert [(row["rank"], row["sum"]) for row in run.results] == [(0, 3), (1, 3)]
    assert "waits no longer" not in run.stderr


def test_each_node_gets_its_own_result_and_all_get_the_one_traceback(muster):
    source = """
        import muster

        def work(culprit):
            if muster.rank() == culprit:
                raise ValueError("bad batch")
            return [muster.rank(), muster.reduce(1)]

        node, port = sys.argv[1:]
        job = dict(nnodes=2, node_rank=node, master_addr="127.0.0.1", master_port=port)
        result = muster.spawn(work, [None], 2, start_method="fork", **job)
        try:
            muster.spawn(work, [3], 2, start_method="fork", **job)
        except muster.JobError as error:
            report(result=result, culprit=error.rank, traceback=error.traceback)
    """
    (port,) = free_ports(1)
    script = program(muster, source)
    callers = [start_python(muster, script, node, port) for node in (0, 1)]
    for node, caller in enumerate(callers):
        (row,) = caller.finish().exited(0).results
        assert (row["result"], row["culprit"]) == ([2 * node, 4], 3)
        assert functions_in(row["traceback"]) == ["work"]
        assert "ValueError: bad batch" in row["traceback"]


def test_a_list_gives_an_option_all_its_values(muster):
    source = """
        import muster

        muster.spawn(lambda: print("here"), nprocs=3, start_method="fork", ranks_filter=[0, 2])
    """
    assert sorted(python(muster, source).stdout.splitlines()) == ["[0] here", "[2] here"]
