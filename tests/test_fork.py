"""`--start-method fork`. The tests in host/tests/supervisor run under it too."""

import os
import re
import signal

import pytest
from conftest import WORKERS, needs, wait_until
from python_job import METHODS, descendants, fake_driver, program, touched

FORK = ("run", "--start-method", "fork")

DESCRIBE = """
    import atexit, signal, subprocess, threading

    def per_run(name):
        return name in ("MUSTER_SOCKET", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE")

    def describe():
        main = sys.modules["__main__"]
        report(
            argv=sys.argv,
            orig_argv=sys.orig_argv,
            path=sys.path,
            flags=str(sys.flags),
            is_main=vars(main) is globals(),
            module=module,
            env={name: per_run(name) or value for name, value in os.environ.items()},
            child_sees=subprocess.check_output(["printenv", "RANK"], text=True),
            descriptors=sorted(os.listdir("/proc/self/fd")),
            leads=[os.getsid(0) == os.getpid(), os.getpgrp() == os.getpid()],
            handlers=[str(signal.getsignal(number)) for number in range(1, 32)],
            blocked=sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
            thread_was_joined=bool(joined),
        )

    module = [__name__, globals().get("__file__"), __package__, repr(__spec__ and __spec__.name)]
    module += sorted(globals())
    joined = []
    threading.Timer(0.05, joined.append, [True]).start()
    atexit.register(describe)
"""


@pytest.mark.parametrize(
    "command",
    [
        ["job/__main__.py", "-x", "", "a b"],
        ["-m", "job", "${local_rank}"],
        ["python3", "-OO", "-X", "utf8", "job", "a"],
        ["python3", "-c", "exec(open('job/__main__.py').read())", "a"],
    ],
    ids=["script", "module", "directory", "code"],
)
def test_a_forked_worker_sees_what_a_spawned_one_does(muster, command):
    program(muster, DESCRIBE, "job/__main__.py")
    options = ("-n", 2, "--master-port", 1234, "--env", "A=b c")
    spawned, forked = (
        muster("run", "--start-method", method, *options, *command).exited(0).results
        for method in METHODS
    )
    assert [worker["child_sees"] for worker in forked] == ["0\n", "1\n"]
    for ours, theirs in zip(forked, spawned):
        assert ours == theirs


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("sys.exit(7)", 7),
        ("sys.exit('in words')", 1),
        ("def step(): 1 / 0\nstep()", 1),
        ("def (:", 1),
        ("raise KeyboardInterrupt", 130),
        ("os.kill(os.getpid(), 15)", 143),
        ("sys.stdout = open(1, 'w'); print('left in the buffer')", 0),
        (None, 2),
    ],
)
def test_a_forked_worker_ends_as_a_spawned_one_does(muster, source, status):
    script = program(muster, source) if source else "missing.py"

    def output(method):
        run = muster("run", "-q", "--start-method", method, script).exited(status)
        return run.stdout, re.sub(r" after \S+|\S*python3(?=: can't)", "", run.stderr)

    assert output("fork") == output("spawn")


def test_modules_are_imported_once_for_all_workers_and_attempts(muster):
    program(muster, "print('importing'); calls = []", "heavy.py")
    script = program(
        muster,
        """
        was_loaded = "heavy" in sys.modules
        import heavy
        heavy.calls.append(os.environ["TORCHELASTIC_RESTART_COUNT"] + os.environ["RANK"])
        if os.environ["MUSTER_ATTEMPT"] == "0":
            sys.exit(1)
        report(was_loaded=was_loaded, calls=heavy.calls)
        """,
    )
    run = muster(*FORK, "--preload", "heavy", "-n", 2, "--max-restarts", 1, script).exited(0)
    assert [(row["was_loaded"], row["calls"]) for row in run.results] == [
        (True, ["10"]),
        (True, ["11"]),
    ]
    assert (run.stdout + run.stderr).count("importing") == 1


def test_the_server_needs_no_package_and_is_not_fooled_by_the_working_directory(muster):
    for name in ("socket.py", "muster.py", "_muster.py"):
        (muster.directory / name).write_text("raise SystemExit('the wrong module')")
    (muster.directory / "job").mkdir()
    (muster.directory / "job/train.py").write_text("print('ran')")
    assert muster(*FORK, "job/train.py").exited(0).stdout == "ran\n"


def test_a_restart_survives_the_death_of_the_server(muster):
    script = program(
        muster,
        """
        if os.environ["MUSTER_ATTEMPT"] == "0":
            parent = os.getppid()
            siblings = map(int, open(f"/proc/{parent}/task/{parent}/children").read().split())
            for sibling in set(siblings) - {os.getpid()}:
                os.kill(sibling, 9)
            sys.exit(1)
        print("second attempt")
        """,
    )
    run = muster(*FORK, "--max-restarts", 1, script).exited(0)
    assert run.stdout == "second attempt\n"
    assert "spawning rank 0, since the fork server does not answer" in run.stderr


def test_a_restart_takes_the_spares_that_were_forked_for_it(muster):
    script = program(
        muster,
        """
        touch(f"{os.environ['MUSTER_ATTEMPT']}.{os.environ['RANK']}")
        time.sleep(1000)
        """,
    )
    job = muster.start(*FORK, "-n", 2, "--max-restarts", 2, script)

    def spares_beside(workers):
        """Below the guard come the supervisor, the server, a parent and its spares."""
        wait_until(lambda: len(descendants(job.process.pid, depth=4)) == len(workers))
        return descendants(job.process.pid, depth=4)

    first = touched(muster, "0.0", "0.1")
    spares = spares_beside(first)
    os.kill(first[1], signal.SIGKILL)
    second = touched(muster, "1.0", "1.1")
    assert sorted(second) == sorted(spares)

    # A spare that has died, as of too little memory, is replaced.
    os.kill(spares_beside(second)[0], signal.SIGKILL)
    os.kill(second[1], signal.SIGKILL)
    touched(muster, "2.0", "2.1")
    job.process.terminate()
    assert "spawning" not in job.finish().exited(143).stderr


def test_a_preload_that_fails_starts_no_worker(muster):
    run = muster(*FORK, "--preload", "json,no_such", program(muster, "report()")).exited(125)
    assert "No module named 'no_such'" in run.stderr
    assert run.results == []


def test_a_slow_preload_can_be_stopped(muster):
    program(muster, "touch('loading'); time.sleep(1000)", "slow.py")
    job = muster.start(*FORK, "--preload", "slow", program(muster, "report()"))
    touched(muster, "loading")
    job.process.send_signal(signal.SIGTERM)
    assert job.finish().exited(143).results == []


@pytest.mark.parametrize("is_initialised", [False, True])
def test_a_preload_that_initialises_cuda_is_refused(muster, is_initialised):
    load = f"import ctypes; driver = ctypes.CDLL({fake_driver(muster)!r})"
    program(muster, f"{load}; {is_initialised} and driver.cuInit(0)", "eager.py")
    run = muster(*FORK, "--preload", "json,eager", program(muster, "report()"))
    run.exited(125 if is_initialised else 0)
    assert ("importing eager initialised CUDA" in run.stderr) == is_initialised


@needs("jax")
def test_a_preload_that_starts_jax_is_refused_and_one_that_imports_it_works(muster):
    program(muster, "import jax; jax.devices()", "eager.py")
    job = (*FORK, "--framework", "jax", "-n", 2, "--preload")
    run = muster(*job, "jax,eager", program(muster, "report()")).exited(125)
    assert "importing eager initialised JAX's runtime" in run.stderr
    run = muster(*job, "jax", WORKERS / "jax_psum.py").exited(0)
    assert [(row["rank"], row["sum"]) for row in run.results] == [(0, 3), (1, 3)]


def test_only_a_request_for_fork_makes_another_command_an_error(muster):
    assert "`echo` is not Python" in muster(*FORK, "echo", "hi").exited(125).stderr
    colab = {"COLAB_RELEASE_TAG": "release"}
    assert muster("run", "echo", "hi", env=colab).exited(0).stdout == "hi\n"
    script = program(muster, "print('wave' in sys.modules)")
    assert muster("run", "--preload", "wave", script, env=colab).exited(0).stdout == "True\n"


def test_options_that_need_a_fork_warn_without_one(muster):
    run = muster("run", "--preload", "json", "--seed", 1, "true").exited(0)
    assert run.stderr.count("has no effect on spawned workers; add --start-method fork") == 2


DRAW = """
    import random, numpy
    report(draws=[random.random(), numpy.random.random()])
"""


@needs("numpy")
@pytest.mark.parametrize("preload", ["json", "random,numpy.random"])
def test_random_state_is_fresh_unless_there_is_a_common_seed(muster, preload):
    import random

    import numpy

    def draws(*options, **env):
        job = (*FORK, "-n", 2, "--preload", preload, *options, program(muster, DRAW))
        return [row["draws"] for row in muster(*job, env=env).exited(0).results]

    def from_seed(seed):
        return [[random.Random(seed).random(), numpy.random.RandomState(seed).random()]] * 2

    assert len({draw for worker in draws() for draw in worker}) == 4
    assert draws(PL_GLOBAL_SEED="5") == from_seed(5)
    assert draws("--seed", 0, PL_GLOBAL_SEED="5") == from_seed(0)


@needs("torch", "lightning")
def test_torch_works_in_a_fork_even_after_the_preload_has_used_its_threads(muster):
    warm = "import torch; torch.set_num_threads(2); torch.ones(1 << 22).exp().sum()"
    program(muster, warm, "warm.py")
    script = program(
        muster,
        """
        import torch, torch.distributed as dist
        from lightning.fabric.utilities import rank_zero_only

        dist.init_process_group("gloo")
        total = torch.ones(1 << 22).abs().mean()
        dist.all_reduce(total)
        if os.environ["MUSTER_ATTEMPT"] + os.environ["RANK"] == "01":
            os.kill(os.getpid(), 9)
        dist.barrier()
        report(total=total.item(), draw=torch.rand(1).item(), lightning=rank_zero_only.rank)
        dist.destroy_process_group()
        """,
    )
    job = (*FORK, "-n", 2, "--max-restarts", 1, "--preload", "warm,lightning.fabric", script)
    first, second = muster(*job).exited(0).results
    assert [(row["total"], row["lightning"]) for row in (first, second)] == [(2, 0), (2, 1)]
    assert first["draw"] != second["draw"]
