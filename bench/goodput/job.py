"""One job under measurement: its launchers, and the steps that its workers have noted."""

from __future__ import annotations

import contextlib
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Callable, Iterator, NamedTuple, Sequence

from ..launch import processes
from ..launch.trial import environment

PROGRAMS = Path(__file__).parent
TIMEOUT = 180


class Step(NamedTuple):
    time: float
    number: int
    rank: int
    pid: int


class Job:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.launchers: list[int] = []

    def start(self, command: Sequence[object], env: dict[str, str] | None = None) -> None:
        isolation = {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
        # Without this, torchrun's workers deadlock when its nodes change.
        fair = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
        with open(self.directory / "output", "ab") as output:
            launcher = subprocess.Popen(
                list(map(str, command)),
                cwd=self.directory,
                env={
                    **environment(self.directory, unbuffered=True),
                    **isolation,
                    **fair,
                    **(env or {}),
                },
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.launchers.append(launcher.pid)

    def steps(self) -> list[Step]:
        log = self.directory / "steps"
        rows = map(str.split, log.read_text().split("\n")[:-1] if log.exists() else [])
        return [Step(float(when), *map(int, numbers)) for when, *numbers in rows]

    def latest(self, rank: int) -> Step | None:
        return next((step for step in reversed(self.steps()) if step.rank == rank), None)

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            if time.monotonic() > deadline:
                raise SystemExit(f"no progress in {TIMEOUT} s:\n{self.output()[-8000:]}")
            time.sleep(0.05)

    def output(self) -> str:
        return (self.directory / "output").read_text(errors="replace")


@contextlib.contextmanager
def job() -> Iterator[Job]:
    with tempfile.TemporaryDirectory() as directory:
        try:
            yield Job(Path(directory))
        finally:
            processes.kill_descendants()
            processes.reap()
