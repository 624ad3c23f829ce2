"""The same seeded faults for every launcher, on two nodes and a spare on loopback."""

from __future__ import annotations

import contextlib
import ctypes
import os
import random
import signal
import socket
import time
from typing import Callable, NamedTuple, Sequence

from ..launch import processes
from ..launch.trial import free_port
from ..recovery import listening_sockets
from .job import PROGRAMS, Job, job

STEP_SECONDS = 0.1
# For a collective, and for a node that says nothing.
TIMEOUT_SECONDS = 5
FAULT_INTERVAL = 30
_PIDFD_GETFD = 438


class Fault(NamedTuple):
    at: float
    inject: Callable[[Job, int], None]


class Result(NamedTuple):
    wall: float
    lost: float
    # For each fault, the longest time between two steps that followed it.
    gaps: list[float]

    @property
    def goodput(self) -> float:
        return 1 - self.lost / self.wall


def killed_worker(_: Job, worker: int) -> None:
    processes.signal_all([worker], signal.SIGKILL)


def killed_node(running: Job, worker: int) -> None:
    launcher = launcher_of(running, worker)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        processes.signal_all({launcher, *processes.descendants(launcher)}, number)


def reset_connection(running: Job, worker: int) -> None:
    """Resets every TCP connection of the launcher's own processes on the worker's node."""
    launcher, libc, count = launcher_of(running, worker), ctypes.CDLL(None), 0
    for pid in {launcher, *processes.descendants(launcher)} - {worker}:
        with contextlib.suppress(OSError), open(os.pidfd_open(pid), "rb") as process:
            for name in os.listdir(f"/proc/{pid}/fd"):
                if os.readlink(f"/proc/{pid}/fd/{name}").startswith("socket:"):
                    with socket.socket(
                        fileno=libc.syscall(_PIDFD_GETFD, process.fileno(), int(name), 0)
                    ) as copy:
                        if copy.family != socket.AF_UNIX and not copy.getsockopt(
                            socket.SOL_SOCKET, socket.SO_ACCEPTCONN
                        ):
                            # Connecting to no address aborts a connection, with a reset.
                            count += libc.connect(copy.fileno(), bytes(16), 16) == 0
    if not count:
        raise SystemExit("the benchmark found no connection to reset")


def stuck_rank(running: Job, worker: int) -> None:
    (running.directory / f"stick.{worker}").touch()


def launcher_of(running: Job, worker: int) -> int:
    return next(it for it in running.launchers if worker in processes.descendants(it))


def plan(seed: int, rounds: int) -> list[Fault]:
    """Each kind once in each round, in a random order."""
    dice, kinds = random.Random(seed), [killed_worker, killed_node, reset_connection, stuck_rank]
    order = [kind for _ in range(rounds) for kind in dice.sample(kinds, len(kinds))]
    return [Fault(FAULT_INTERVAL * (n + 1) + dice.uniform(-3, 3), it) for n, it in enumerate(order)]


def run(launcher: Sequence[object], faults: Sequence[Fault], env: dict[str, str]) -> Result:
    """Faults spare the first node, whose loss no peer survives. A lost node is started anew."""
    port, wall = free_port(), FAULT_INTERVAL * (len(faults) + 1)
    flags = ["--nproc-per-node=1", "--max-restarts=100", "--rdzv-backend=c10d", "--rdzv-id=bench"]
    program = [PROGRAMS / "ddp.py", STEP_SECONDS, TIMEOUT_SECONDS]
    command = [*launcher, *flags, f"--rdzv-endpoint=127.0.0.1:{port}", *program]
    with job() as running:
        began, injected = time.time(), []
        running.start([str(word).replace("is_host=0", "is_host=1") for word in command], env)
        running.wait_until(lambda: f":{port:04X} " in listening_sockets())
        running.start(command, env)
        running.wait_until(running.steps)
        running.start(command, env)
        for fault in faults:
            time.sleep(max(0, began + fault.at - time.time()))
            # A launcher that is still recovering gets the fault as soon as it trains again.
            while not (victim := _victim(running)) and time.time() < began + wall:
                time.sleep(0.1)
            injected.append(time.time())
            if victim:
                fault.inject(running, victim)
            time.sleep(FAULT_INTERVAL / 3)
            for _ in range(
                3 - sum(processes.parent_of(it) is not None for it in running.launchers)
            ):
                running.start(command, env)
        time.sleep(max(0, began + wall - time.time()))
        steps = [step for step in running.steps() if step.time <= began + wall]
    times = [*(step.time for step in steps), began + wall]
    ends = [*injected[1:], began + wall]
    gaps = [
        max(
            (
                after - before
                for before, after in zip(times, times[1:])
                if after > start and before < end - 1
            ),
            default=0,
        )
        for start, end in zip(injected, ends)
    ]
    return Result(wall, wall - max(step.number for step in steps) * STEP_SECONDS, gaps)


def _victim(running: Job) -> int | None:
    """A worker that is training, and is not on the first node."""
    spared = processes.descendants(running.launchers[0])
    recent = (step for step in running.steps()[-4:] if step.time > time.time() - 1)
    return next((step.pid for step in recent if step.pid not in spared), None)
