"""One launch of one launcher."""

from __future__ import annotations

import contextlib
import os
import random
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, NoReturn, Sequence

from . import processes, worker

TIMEOUT = 90

# CLOCK_MONOTONIC, which is one clock for every process of the node.
now = time.monotonic


class Failed(Exception):
    """A trial gave no figure."""


@dataclass
class Trial:
    process: subprocess.Popen[bytes]
    pidfd: int
    box: Path
    count: int
    began: float
    deadline: float

    def fail(self, why: str) -> NoReturn:
        lines = (self.box / "output").read_text(errors="replace").splitlines()
        hints = [line for line in lines if re.search(r"\w+Error: \S", line)] or lines
        raise Failed(why + (f" [{hints[-1].strip()[:200]}]" if hints else ""))

    def time_left(self) -> float:
        return max(0, self.deadline - now())

    def reports(self, event: str) -> tuple[list[int], list[float]]:
        """Waits until every rank has reported the event, and gives their pids and times."""
        paths = [self.box / f"{event}.{rank}" for rank in range(self.count)]
        while True:
            status = self.process.poll()
            if all(path.exists() for path in paths):
                pairs = [path.read_text().split() for path in paths]
                return [int(pid) for pid, _ in pairs], [float(at) for _, at in pairs]
            if status is not None:
                self.fail(f"exit {status} before all ranks reported '{event}'")
            if not self.time_left():
                self.fail(f"not all ranks reported '{event}' in {TIMEOUT} s")
            time.sleep(0.02)

    def wait(self, must_succeed: bool = False) -> float:
        """Gives the time at which the launcher exited."""
        if not select.select([self.pidfd], [], [], self.time_left())[0]:
            self.fail(f"the launcher still runs after {TIMEOUT} s")
        ended = now()
        if self.process.wait() and must_succeed:
            self.fail(f"exit {self.process.returncode}")
        return ended

    def crash(self, pid: int) -> float:
        """Kills a worker, at a random phase of any polling loop, and gives the time."""
        time.sleep(random.uniform(0.3, 1.3))
        if pid not in processes.descendants():
            self.fail("the worker ended by itself")
        (self.box / "crashed").touch()
        killed = now()
        os.kill(pid, signal.SIGKILL)
        self.deadline = killed + TIMEOUT
        return killed


@contextlib.contextmanager
def launch(
    launcher: Sequence[str], count: int, mode: str | None = None, unbuffered: bool = True
) -> Iterator[Trial]:
    """Starts `count` workers in a mode of worker.py, or else /bin/true. Ends all that it left."""
    with tempfile.TemporaryDirectory() as directory:
        box = Path(directory)
        argv = [word.replace("{n}", str(count)) for word in launcher]
        if mode:
            arguments = (worker.__file__, mode, box, count, free_port(), 2 * TIMEOUT + 10)
            argv += [sys.executable, *map(str, arguments)]
        else:
            argv.append("/bin/true")
        env = environment(box, unbuffered)
        with open(box / "output", "wb") as output:
            began = now()
            process = subprocess.Popen(
                argv,
                env=env,
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE if mode == "logs" else output,
                stderr=output,
            )
        pidfd = os.pidfd_open(process.pid)
        try:
            with process:
                try:
                    yield Trial(process, pidfd, box, count, began, began + TIMEOUT)
                finally:
                    processes.kill_descendants()
        finally:
            processes.reap()
            os.close(pidfd)


def environment(box: Path, unbuffered: bool) -> dict[str, str]:
    """The same for every launcher, with an empty home."""
    for name in ("home", "tmp"):
        (box / name).mkdir(exist_ok=True)
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(box / "home"),
        "TMPDIR": str(box / "tmp"),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        # Most training images set this. Without it, torchrun holds lines back until it has a block.
        **({"PYTHONUNBUFFERED": "1"} if unbuffered else {}),
        # Without this, torchrun's restarted workers find the old ones' addresses, and hang.
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])
