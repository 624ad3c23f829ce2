"""Python programs for the tests of the fork server and of the `muster` package."""

import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
from conftest import MUSTER, REPOSITORY, Running, wait_until

METHODS = ["spawn", "fork"]

# Every program begins with this.
PRELUDE = """\
import json, os, sys, time

def report(**facts):
    rank = int(os.environ.get("MUSTER_RANK", 0))
    print("RESULT", json.dumps({"rank": rank, **facts}), flush=True)

def wait_for(*paths):
    while not all(map(os.path.exists, paths)):
        time.sleep(0.01)

def touch(path):
    with open(f"{path}.draft{os.getpid()}", "w") as draft:
        draft.write(str(os.getpid()))
    os.rename(draft.name, path)

"""


def provide_package(muster):
    """Lets the jobs find the package and the binary."""
    muster.env["PYTHONPATH"] = str(REPOSITORY / "python")
    if not muster.env["PATH"].startswith(str(MUSTER.parent)):
        muster.env["PATH"] = f"{MUSTER.parent}{os.pathsep}{muster.env['PATH']}"


def program(muster, source, name="program.py"):
    """Writes a file in the jobs' directory."""
    provide_package(muster)
    path = muster.directory / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(PRELUDE + textwrap.dedent(source))
    return name


def start_python(muster, *arguments, env=None):
    """Starts plain Python where `muster.start` would start muster."""
    logs = Path(tempfile.mkdtemp(dir=muster.directory))
    with open(logs / "stdout", "wb") as stdout, open(logs / "stderr", "wb") as stderr:
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env={**muster.env, **(env or {})},
            cwd=muster.directory,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )
    muster.started.append(process)
    return Running(process, logs / "stdout", logs / "stderr")


def python(muster, source, *arguments, env=None):
    """Runs a program under plain Python, and expects it to succeed."""
    return start_python(muster, program(muster, source), *arguments, env=env).finish().exited(0)


def fake_driver(muster):
    """Builds a libcuda that, like the real one, counts devices only after `cuInit`."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    source = """
        static int status = 3; /* CUDA_ERROR_NOT_INITIALIZED */
        int cuInit(unsigned flags) { return status = 0; }
        int cuDeviceGetCount(int *count) { *count = 1; return status; }
    """
    library = str(muster.directory / "libcuda.so.1")
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    return library


def touched(muster, *names):
    """Waits for these files of `touch`, and returns the processes that made them."""
    paths = [muster.directory / name for name in names]
    wait_until(lambda: all(path.exists() for path in paths))
    return [int(path.read_text()) for path in paths]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def descendants(pid, depth):
    """The processes exactly this many generations below `pid`."""
    if depth == 0:
        return [pid]
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return []
    return [found for child in children for found in descendants(int(child), depth - 1)]
