"""Times the recovery from a killed node, with shell workers on loopback, beside torchrun."""

from __future__ import annotations

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Sequence

from .launch import processes
from .launch.trial import environment, free_port
from .report import Target, conclude, number, table

TIMEOUT = 120
# A worker notes its node, and fails as soon as a peer has gone, as one in a
# collective would. Without that, torchrun does not notice the loss at all.
WORKER = """
    if [ -e killed ]; then : > "again.$RANK.of.$WORLD_SIZE"; exec sleep 1000; fi
    : > "first.$NODE"
    until [ -e killed ]; do sleep 0.01; done
    echo 'Connection closed by peer' >&2; exit 1
"""


@dataclass(frozen=True)
class Scenario:
    name: str
    nnodes: str
    # Two nodes train at first, and any further one waits.
    nodes: int
    size_after: int


SCENARIOS = [
    Scenario("Killed node to the spare's worker (s)", "2:2", nodes=3, size_after=2),
    Scenario("Killed node to a shrunk job (s)", "1:2", nodes=2, size_after=1),
]


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.002)


def measure(launcher: Sequence[str], scenario: Scenario) -> float:
    """From SIGKILL to every process of node 1, until all of the next attempt's workers run."""
    with tempfile.TemporaryDirectory() as directory:
        box, port = Path(directory), free_port()
        env = environment(box, unbuffered=True)
        flags = [f"--nnodes={scenario.nnodes}", "--max-restarts=3", "--nproc-per-node=1"]
        flags += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--rdzv-id=bench"]
        command = [*launcher, *flags, "--no-python", "sh", "-c", WORKER]

        def start(node: int) -> int:
            with open(box / "output", "ab") as output:
                return subprocess.Popen(
                    command,
                    cwd=box,
                    env={**env, "NODE": str(node)},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                ).pid

        try:
            start(0)
            wait_until(lambda: f":{port:04X} " in listening_sockets())
            victim = start(1)
            wait_until(lambda: all((box / f"first.{node}").exists() for node in range(2)))
            for node in range(2, scenario.nodes):
                start(node)
            # Long enough for torchrun to import torch, and to join the wait list.
            time.sleep(8 if scenario.nodes > 2 else 1)

            doomed = {victim, *processes.descendants(victim)}
            for signal_number in (signal.SIGSTOP, signal.SIGKILL):
                processes.signal_all(doomed, signal_number)
            killed = time.monotonic()
            (box / "killed").touch()
            size = scenario.size_after
            wait_until(lambda: all((box / f"again.{n}.of.{size}").exists() for n in range(size)))
            return time.monotonic() - killed
        except TimeoutError:
            log = (box / "output").read_text(errors="replace")
            raise SystemExit(f"{launcher[0]} made no progress in {TIMEOUT} s:\n{log}") from None
        finally:
            processes.kill_descendants()
            processes.reap()


def listening_sockets() -> str:
    tables = (path.read_text() for path in Path("/proc/net").glob("tcp*"))
    return "\n".join(line for text in tables for line in text.splitlines() if " 0A " in line)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench recovery", description=__doc__)
    parser.add_argument("--muster", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--runs", type=int, default=3, help="trials of each measure")
    options = parser.parse_args()

    launchers = {
        "torchrun": [str(Path(sys.executable).with_name("torchrun")), "--local-addr=127.0.0.1"],
        # To muster, 2:2 alone is a fixed size that takes no spare.
        "muster": [str(options.muster.resolve()), "run", "--replace-timeout=10m"],
    }
    processes.adopt_orphans()
    load, rows, targets = os.getloadavg()[0], [], []
    for scenario in SCENARIOS:
        trials = [[measure(it, scenario) for it in launchers.values()] for _ in range(options.runs)]
        peer, own = map(statistics.median, zip(*trials))
        rows.append([scenario.name, number(peer), number(own), number(peer / own)])
        targets.append(Target(scenario.name, own, at_most=1))
    print(table(["measure", *launchers, "ratio"], rows))
    return conclude(targets, load)


if __name__ == "__main__":
    sys.exit(main())
