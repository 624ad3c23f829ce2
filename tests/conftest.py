"""Runs the real binary with real frameworks. `scripts/test` provides both."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parent.parent
WORKERS = REPOSITORY / "tests" / "workers"
MUSTER = Path(os.environ.get("MUSTER_TEST_BINARY", REPOSITORY / "target" / "debug" / "muster"))

# Only there to end a broken test: TensorFlow alone can take a minute to start on a busy machine.
DEADLINE = 300

# No cloud client may look for a metadata service, and no framework for an accelerator.
ISOLATION = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "TPU_SKIP_MDS_QUERY": "1",
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo",
}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_skips_in_ci((yield))


def fail_skips_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"in CI a skip is a failure: {report.longrepr}"
    return report


def needs(*modules):
    """Marks a test that is skipped without these modules, and imports none of them."""
    from importlib.util import find_spec

    missing = [module for module in modules if find_spec(module) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def other_python(name):
    """The interpreter that has tests/requirements/NAME.txt, or a skip."""
    venv = os.environ.get(f"MUSTER_TEST_VENV_{name.upper()}")
    if not venv:
        pytest.skip(f"needs the {name} environment, which scripts/test installs")
    return Path(venv) / "bin" / "python3"


def wait_until(condition):
    """Asks often at first, and then less often, since a condition may run a command."""
    began = time.monotonic()
    while not condition():
        waited = time.monotonic() - began
        assert waited < DEADLINE, "the condition never held"
        time.sleep(min(0.01 + waited / 20, 0.1))


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str

    def exited(self, status):
        assert self.status == status, f"stdout:\n{self.stdout}\nstderr:\n{self.stderr}"
        return self

    @property
    def results(self):
        """The workers' `RESULT {...}` lines, by rank."""
        lines = [line.partition("RESULT ")[2] for line in self.stdout.splitlines()]
        return sorted((json.loads(line) for line in lines if line), key=lambda row: row["rank"])


@dataclass
class Running:
    process: subprocess.Popen
    stdout: Path
    stderr: Path

    def finish(self):
        status = self.process.wait(DEADLINE)
        return Finished(
            status, *(path.read_text(errors="replace") for path in (self.stdout, self.stderr))
        )


class Muster:
    """Starts musters that inherit almost nothing, and whose `python3` is this one."""

    def __init__(self, directory):
        self.directory = directory
        self.started = []
        (directory / "no-devices").mkdir()
        self.env = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(directory),
            "MUSTER_DEVICE_ROOT": str(directory / "no-devices"),
            **ISOLATION,
        }

    def start(self, *arguments, env=None, cwd=None):
        logs = Path(tempfile.mkdtemp(dir=self.directory))
        with open(logs / "stdout", "wb") as stdout, open(logs / "stderr", "wb") as stderr:
            process = subprocess.Popen(
                [MUSTER, *map(str, arguments)],
                env={**self.env, **(env or {})},
                cwd=cwd or self.directory,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        self.started.append(process)
        return Running(process, logs / "stdout", logs / "stderr")

    def __call__(self, *arguments, **options):
        return self.start(*arguments, **options).finish()


@pytest.fixture
def muster(tmp_path_factory):
    if not MUSTER.exists():
        pytest.skip(f"needs {MUSTER}: run cargo build")
    launcher = Muster(tmp_path_factory.mktemp("muster"))
    yield launcher
    for process in launcher.started:
        process.kill()
        process.wait()
