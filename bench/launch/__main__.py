"""Measures muster beside its peers. They take turns, and a figure is the median of its trials."""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import statistics
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Mapping, Sequence

from ..report import Target, conclude, number, table
from . import measures, processes
from .trial import Failed

SHELL_LOOP = 'n=$1; shift; i=0; while [ $i -lt $n ]; do RANK=$i "$@" & i=$((i+1)); done; wait'
FORK = ["--start-method", "fork", "--preload", "torch,torch.distributed"]


@dataclass(frozen=True)
class Measure:
    trial: Callable[[Sequence[str]], measures.Figures]
    runs: int
    # The launchers that take part, and the flags that each needs for this.
    flags: Mapping[str, Sequence[str]]


REACTING: dict[str, Sequence[str]] = {"torchrun": [], "mpirun": [], "muster": []}
ALL = {"shell loop": [], **REACTING}
RESTARTS = ["--max-restarts", "3"]
MEASURES = {
    "spawn": Measure(measures.spawn, 9, ALL),
    "idle": Measure(measures.idle, 3, ALL),
    "crash": Measure(measures.crash, 5, REACTING),
    "orphans": Measure(measures.orphans, 1, ALL),
    "output": Measure(
        measures.output, 3, {**ALL, "torchrun": ["--tee", "3"], "mpirun": ["--tag-output"]}
    ),
    "first": Measure(measures.first, 3, {**ALL, "muster, fork": []}),
    "restart": Measure(
        measures.restart, 3, {"torchrun": RESTARTS, "muster": RESTARTS, "muster, fork": RESTARTS}
    ),
}


@dataclass
class Results:
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    failures: int = 0

    def median(self, label: str, launcher: str) -> float | None:
        values = self.samples.get(label, {}).get(launcher)
        return statistics.median(values) if values else None

    def worst(self, label: str) -> float | None:
        return max(self.samples.get(label, {}).get("muster", []), default=None)

    def ratio(self, label: str, launcher: str, other: str) -> float | None:
        above, below = self.median(label, launcher), self.median(label, other)
        return above / below if above and below else None


def launchers(muster: Path) -> dict[str, list[str]]:
    torchrun = Path(sys.executable).with_name("torchrun")
    mpirun = shutil.which("mpirun.openmpi") or shutil.which("mpirun")
    if not torchrun.exists() or not mpirun:
        raise SystemExit("this needs torch and Open MPI, which scripts/bench installs")
    return {
        "shell loop": ["sh", "-c", SHELL_LOOP, "sh", "{n}"],
        "torchrun": [str(torchrun), "--nproc-per-node", "{n}", "--no-python"],
        "mpirun": [mpirun, "--allow-run-as-root", "--oversubscribe", "-n", "{n}"],
        "muster": [str(muster), "run", "-n", "{n}"],
        "muster, fork": [str(muster), "run", "-n", "{n}", *FORK],
    }


def collect(name: str, commands: Mapping[str, list[str]], runs: int | None, into: Results) -> None:
    measure = MEASURES[name]
    names = list(measure.flags)
    for turn in range(runs or measure.runs):
        for launcher in names[turn % len(names) :] + names[: turn % len(names)]:
            try:
                figures = measure.trial([*commands[launcher], *measure.flags[launcher]])
                note = ", ".join(map(number, figures.values()))
            except Failed as why:
                figures, note = {}, f"FAILED: {why}"
                into.failures += 1
            for label, value in figures.items():
                into.samples.setdefault(label, {}).setdefault(launcher, []).append(value)
            print(f"{name} {turn + 1}, {launcher}: {note}", file=sys.stderr, flush=True)


def targets(results: Results) -> list[Target]:
    def ratio(label: str, launcher: str, other: str, **bound: float) -> tuple[str, Target]:
        name = f"{label.partition(' (')[0]}: {launcher} / {other}"
        return label, Target(name, results.ratio(label, launcher, other), **bound)

    damaged = [label for output in measures.OUTPUT.values() for label in (output.torn, output.lost)]
    never = [measures.WAKE_UPS, *measures.LEFT.values(), *damaged]
    by_label = [
        ratio(measures.SPAWN, "muster", "shell loop", at_most=4),
        ratio(measures.PSS, "torchrun", "muster", at_least=25),
        ratio(measures.CRASH, "torchrun", "muster", at_least=30),
        ratio(measures.OUTPUT[True].throughput, "muster", "torchrun", at_least=10),
        ratio(measures.FIRST, "torchrun", "muster, fork", at_least=2.5),
        ratio(measures.RESTART, "torchrun", "muster, fork", at_least=25),
        *((label, Target(f"{label}: muster's worst", results.worst(label), 0)) for label in never),
    ]
    measured = [target for label, target in by_label if label in results.samples]
    return [*measured, Target("failed trials", results.failures, at_most=0)]


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench launch", description=__doc__)
    parser.add_argument("--muster", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--runs", type=int, help="trials of each measure (default: 1 to 9)")
    options = parser.parse_args()

    commands = launchers(options.muster.resolve())
    processes.adopt_orphans()
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda got, _: sys.exit(128 + got))  # Unwinding ends the trial.
    load, results = os.getloadavg()[0], Results()
    for name in options.only:
        collect(name, commands, options.runs, results)

    rows = [
        [label, *(number(results.median(label, n)) if n in by_name else "" for n in commands)]
        for label, by_name in results.samples.items()
    ]
    print(table(["measure", *commands], rows))
    return conclude(targets(results), load)


if __name__ == "__main__":
    sys.exit(main())
