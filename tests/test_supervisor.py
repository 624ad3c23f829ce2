"""The supervisor, where a test needs Python or namespaces. The rest is in host/tests/supervisor."""

import contextlib
import json
import os
import pty
import shutil
import signal
import subprocess
import time

import pytest
from conftest import DEADLINE, MUSTER

UNSHARE = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]


@pytest.fixture
def contained(muster):
    """Runs a command as PID 1, with mounts of its own."""
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"], check=False).returncode:
        pytest.skip("needs unshare and user namespaces")

    def run(*command):
        return subprocess.run(
            [*UNSHARE, *command],
            env=muster.env,
            cwd=muster.directory,
            capture_output=True,
            text=True,
            timeout=DEADLINE,
            check=False,
        )

    return run


def test_as_pid_1_it_reaps_orphans_and_passes_sigterm_on(contained):
    script = """
        trap 'exit 7' TERM
        orphan=$(sh -c 'sleep 0.1 > /dev/null & echo $!')
        while [ -e /proc/$orphan ]; do sleep 0.02; done
        setsid sleep 1000 &
        cat /proc/1/comm; kill -TERM 1; wait
    """
    finished = contained(MUSTER, "run", "sh", "-c", script)
    assert (finished.returncode, finished.stdout) == (7, "muster\n"), finished.stderr


@pytest.mark.parametrize("kills", [4, 5])
def test_a_kill_is_put_down_to_memory_only_if_the_kernel_counted_one(contained, kills):
    # The count is a file of this test's own, and the worker plays the kernel.
    prepare = """
        mount -t tmpfs none /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory &&
        echo oom_kill 4 | tee $COUNTERS && exec "$@"
    """
    counters = "COUNTERS=/sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control"
    worker = f"echo oom_kill {kills} | tee $COUNTERS; kill -KILL $$"
    finished = contained(
        "env", counters, "sh", "-c", prepare, "", MUSTER, "run", "sh", "-c", worker
    )
    assert finished.returncode == 137, finished.stderr
    assert ("cause: out of memory" in finished.stderr) == (kills == 5)


def test_a_plain_traceback_leads_the_summary(muster):
    (muster.directory / "raises.py").write_text(
        "import os, time\ntime.sleep(1000 * (os.environ['RANK'] != '1'))\n{}['lr']\n"
    )
    summary = muster("run", "-n", 3, "raises.py").exited(1).stderr.partition("muster: rank 1 on")[2]
    assert summary.splitlines()[1:3] == [
        "  cause: KeyError: 'lr'",
        "  | Traceback (most recent call last):",
    ]
    assert summary.endswith("stopped by muster: ranks 0, 2 (SIGTERM)\n")


@pytest.mark.parametrize("command", [["stuck.py"], ["sh", "-c", "python3 stuck.py; exit 1"]])
def test_a_hang_shows_where_each_rank_is(muster, command):
    (muster.directory / "stuck.py").write_text(
        "import os, threading, time\n"
        "def all_reduce(): time.sleep(1000)\n"
        "def load_batch(): time.sleep(1000)\n"
        "threading.Thread(target=threading.Event().wait).start()\n"
        "print('started', flush=True)\n"
        "load_batch() if os.environ['RANK'] == '2' else all_reduce()\n"
    )
    flags = ["-n", 3, "--hang-timeout", 5, "--report", "report.json"]
    stderr = muster("run", *flags, *command).exited(124).stderr
    assert "[2] Current thread" in stderr
    summary = stderr.partition("the job hung")[2].splitlines()
    host = os.uname().nodename
    assert summary[1] == f"  rank 2 on {host}, innermost call first:"
    others = summary.index(f"  ranks 0-1 on {host}, innermost call first:")
    assert summary[others + 1].endswith("line 2 in all_reduce")
    workers = json.loads((muster.directory / "report.json").read_text())["attempts"][0]["workers"]
    assert workers[2]["stack"][0].endswith("line 3 in load_batch")


def test_pdb_works_in_a_lone_worker(muster):
    (muster.directory / "stops.py").write_text(
        "import sys\nanswer = 6\nbreakpoint()\nsys.exit(answer if sys.stdout.isatty() else 1)\n"
    )
    controller, terminal = pty.openpty()
    process = subprocess.Popen(
        ["setsid", "--ctty", MUSTER, "run", "--timeout", str(DEADLINE), "stops.py"],
        env=muster.env,
        cwd=muster.directory,
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
    )
    muster.started.append(process)
    os.close(terminal)
    with open(controller, "r+b", buffering=0) as screen:
        shown = b""
        while b"(Pdb) " not in shown:
            shown += screen.read(4096)
        screen.write(b"answer *= 7\ncontinue\n")
        with contextlib.suppress(OSError):
            screen.read()
        assert process.wait(DEADLINE) == 42


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize("flags", [[], ["--verbose"]], ids=["one thread", "two threads"])
def test_a_stop_is_not_lost_while_its_handler_is_installed(muster, flags):
    # strace holds each process for a moment after it has set a handler.
    trace = muster.directory / "trace"
    slowly = ["strace", "-f", "-o", trace, "-e", "trace=rt_sigaction"]
    slowly += ["-e", "inject=rt_sigaction:delay_exit=100ms"]
    command = [*slowly, MUSTER, "run", *flags, "--timeout", "30", "sleep", "1000"]
    process = subprocess.Popen(command, env=muster.env, stderr=subprocess.DEVNULL)
    muster.started.append(process)
    while not (trace.exists() and "SIGTERM, {sa_handler=0x" in trace.read_text()):
        assert process.poll() is None
        time.sleep(0.005)
    os.kill(int(trace.read_text().split()[0]), signal.SIGTERM)
    assert process.wait(DEADLINE) == 143
