"""The probe is invisible to a script, and gives a stack whatever the script does."""

import os
import signal
import subprocess
import sys

import pytest
from conftest import needs
from python_job import METHODS, program, touched
from watching import ask

DESCRIBE = """
    import signal, subprocess, threading
    time.sleep(0.3)
    child = subprocess.run(["env"], capture_output=True, text=True).stdout
    report(
        path=sys.path,
        python_path=os.environ.get("PYTHONPATH"),
        variables=sorted(os.environ),
        child=sorted(line.partition("=")[0] for line in child.splitlines()),
        handlers=[str(signal.getsignal(it)) for it in range(1, 32)],
        mask=sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
        threads=threading.active_count(),
        hook=getattr(sys.modules.get("sitecustomize"), "OWNER", None),
    )
"""


@pytest.mark.parametrize("python_path", [None, "", "hooks"])
@pytest.mark.parametrize(
    "command",
    [
        ["program.py"],
        ["--start-method", "fork", "program.py"],
        ["python3", "-I", "program.py"],
        ["sh", "-c", "python3 program.py"],
        ["sh", "-c", "PYTHONPATH=/src:$PYTHONPATH python3 program.py"],
    ],
    ids=["spawned", "forked", "isolated", "wrapped", "wrapped with a path"],
)
def test_a_script_sees_no_difference(muster, command, python_path):
    program(muster, DESCRIBE)
    program(muster, "OWNER = 'the user'", "hooks/sitecustomize.py")
    del muster.env["PYTHONPATH"]
    env = {} if python_path is None else {"PYTHONPATH": python_path}
    probed, plain = (
        muster("run", "-q", *flags, *command, env=env).exited(0) for flags in ([], ["--no-probe"])
    )
    assert probed.results == plain.results and probed.stderr == plain.stderr == ""
    assert (plain.results[0]["hook"] == "the user") == (
        python_path == "hooks" and "-I" not in command
    )


@pytest.mark.parametrize("method", METHODS)
def test_stacks_come_from_a_sleeper_and_from_a_holder_of_the_gil(muster, method):
    source = """
        import ctypes
        def hold_the_gil():
            touch("up.1")
            began = time.monotonic()
            ctypes.PyDLL(None).sleep(4)
            report(slept=time.monotonic() - began)
        if os.environ["RANK"] == "1":
            time.sleep(0.5)
            hold_the_gil()
        wait_for("end")
    """
    job = muster.start("run", "-n", 3, "--start-method", method, program(muster, source))
    touched(muster, "up.1")
    odd, usual = ask(muster, job, "stacks")["groups"]
    assert (odd["ranks"], usual["ranks"]) == ([1], [0, 2])
    assert [frame.rpartition(" in ")[2] for frame in odd["frames"]] == ["hold_the_gil", "<module>"]
    (muster.directory / "end").touch()
    assert job.finish().exited(0).results[0]["slept"] >= 4


def test_a_stopped_worker_is_shown_as_such_and_goes_on_afterwards(muster):
    job = muster.start(
        "run", "-n", 2, program(muster, "touch('up.' + os.environ['RANK']); wait_for('end')")
    )
    _, second = touched(muster, "up.0", "up.1")
    os.kill(second, signal.SIGSTOP)
    assert ask(muster, job, "stacks")["without_stack"] == [1]
    workers = ask(muster, job)["workers"]
    assert [(it["state"], it["pid"] == second) for it in workers] == [
        ("running", False),
        ("stopped", True),
    ]
    os.kill(second, signal.SIGCONT)
    (muster.directory / "end").touch()
    job.finish().exited(0)


def test_the_scripts_own_handler_is_never_called(muster):
    source = """
        import ctypes, signal
        signal.signal(signal.SIGURG, lambda *_: sys.exit(9))
        time.sleep(1.5)
        touch("up")
        ctypes.PyDLL(None).sleep(3)
        wait_for("end")
    """
    job = muster.start("run", program(muster, source))
    touched(muster, "up")
    assert ask(muster, job, "stacks") is not None
    (muster.directory / "end").touch()
    job.finish().exited(0)


def test_forks_and_closed_descriptors_do_no_harm(muster):
    source = """
        import multiprocessing
        for _ in range(50):
            child = os.fork()
            child or sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert pool.apply(abs, [-1]) == 1
        os.closerange(3, 64)
        files = [open(f"own.{number}", "w+") for number in range(8)]
        time.sleep(1.5)
        report(written=[os.fstat(file.fileno()).st_size for file in files])
    """
    guarded = "if __name__ == '__main__':" + source
    job = muster(
        "run", "-q", "python3", "-W", "error::DeprecationWarning", program(muster, guarded)
    )
    assert job.exited(0).results[0]["written"] == [0] * 8


@needs("torch")
def test_data_loaders_fork_and_exit_under_a_probe_that_reads_collectives(muster):
    source = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        total = torch.zeros(1)
        for _ in range(10):
            for batch in torch.utils.data.DataLoader(torch.ones(8, 1), num_workers=1):
                dist.all_reduce(batch)
                total += batch[0]
        report(total=total.item())
        dist.destroy_process_group()
    """
    job = muster("run", "-q", "-n", 2, program(muster, source)).exited(0)
    assert [it["total"] for it in job.results] == [160, 160] and job.stderr == ""


@needs("torch")
@pytest.mark.parametrize("method", METHODS)
def test_a_destructor_on_the_probes_thread_does_not_abort_the_exit(muster, method):
    source = """
        import gc, threading, torch
        main, collecting = threading.get_ident(), threading.Lock()
        collecting.acquire()
        class Garbage:
            def __init__(self):
                self.cycle = self
            def __del__(self):
                if threading.get_ident() != main:
                    collecting.release()
                    end = time.monotonic() + 1
                    while time.monotonic() < end:
                        torch.ones(200, 200) @ torch.ones(200, 200)
                    report(destroyed=True)
        # Of the threads that run during the wait, only the probe's allocates, and so collects.
        gc.set_threshold(1)
        gc.disable()
        Garbage()
        gc.enable()
        if not collecting.acquire(True, 30):
            sys.exit("the probe's thread has not collected the garbage")
    """
    job = muster("run", "-q", "-n", 1, "--start-method", method, program(muster, source)).exited(0)
    assert [it["destroyed"] for it in job.results] == [True] and job.stderr == ""


def test_the_probe_leaves_no_warning_at_exit(muster):
    for code in ["pass", "import time; time.sleep(0.3)"]:
        assert muster("run", "-q", "python3", "-X", "dev", "-c", code).exited(0).stderr == ""


def test_an_old_python_under_a_wrapper_is_left_alone(muster):
    """`sitecustomize` decides by the version, which a `.pth` file runs early enough to change."""
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", "old"], cwd=muster.directory, check=True
    )
    (packages,) = muster.directory.glob("old/lib/*/site-packages")
    (packages / "old.pth").write_text("import sys; sys.version_info = (3, 6, 0)\n")
    code = "import os, sys; print('_muster_probe' in sys.modules, os.environ.get('PYTHONPATH'))"
    assert muster("run", "-q", "old/bin/python", "-c", code).exited(0).stdout == "False None\n"
