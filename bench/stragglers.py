"""How often a straggler is missed and a healthy rank accused. The jobs are each other's noise."""

from __future__ import annotations

import argparse
import json
import os
import sys
import time
from pathlib import Path

from .goodput.job import job
from .launch import processes
from .report import Target, conclude, number, table

# Each step is 100 ms of waiting, as for a GPU, which varies by 5%, and a little computation.
WORKER = """
import random, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
length = 0.11 if str(dist.get_rank()) == sys.argv[1] else 0.1
while True:
    time.sleep(length * random.gauss(1, 0.05))
    dist.all_reduce(torch.ones(128, 128) @ torch.ones(128, 128))
"""
RANKS = 4
SECONDS = 60


def accused(events: Path) -> set[int] | None:
    """The ranks that were named in the first minute of training. None until that is over."""
    lines = (
        [json.loads(line) for line in events.read_text().split("\n")[:-1]]
        if events.exists()
        else []
    )
    end = next((it["time"] + SECONDS for it in lines if it["event"] == "training"), None)
    if end is None or time.time() < end:
        return None
    return {rank for it in lines if it["time"] <= end for rank in it.get("stragglers", [])}


def trial(muster: Path, jobs: int) -> list[tuple[set[int], set[int] | None]]:
    """For each job, the slow ranks and those that were named. Every second job is healthy."""
    slow = [{index // 2 % RANKS} if index % 2 else set() for index in range(jobs)]
    with job() as running:
        files = [running.directory / f"events.{index}" for index in range(jobs)]
        for ranks, events in zip(slow, files):
            flags = ["-n", RANKS, "--start-method=fork", "--preload=torch", "--events", events]
            running.start(
                [muster, "run", *flags, sys.executable, "-c", WORKER, min(ranks, default=-1)]
            )
        running.wait_until(lambda: all(accused(it) is not None for it in files))
        return list(zip(slow, map(accused, files)))


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench stragglers", description=__doc__)
    parser.add_argument("--muster", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--runs", type=int, default=3, help="how many times the jobs are run")
    parser.add_argument("--jobs", type=int, default=8, help="how many run side by side")
    options = parser.parse_args()
    processes.adopt_orphans()
    load = os.getloadavg()[0]
    results = [
        it for _ in range(options.runs) for it in trial(options.muster.resolve(), options.jobs)
    ]
    missed = [not slow <= (named or set()) for slow, named in results if slow]
    wrong = [bool((named or set()) - slow) for slow, named in results]
    counts = {"Jobs whose straggler was missed": missed, "Jobs with a healthy rank accused": wrong}
    print(
        table(
            ["error", "count", "of"],
            [[name, number(sum(it)), number(len(it))] for name, it in counts.items()],
        )
    )
    return conclude([Target(name, sum(it), at_most=0) for name, it in counts.items()], load)


if __name__ == "__main__":
    sys.exit(main())
