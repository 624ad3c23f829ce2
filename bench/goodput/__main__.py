"""Measures restarts, goodput under a schedule of faults, and what a job that never fails pays."""

from __future__ import annotations

import argparse
import os
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Sequence

from ..launch import processes
from ..report import Target, conclude, number, table
from . import schedule
from .job import PROGRAMS, job

TORCHRUN = str(Path(sys.executable).with_name("torchrun"))
# How long a job trains before its worker is killed.
WARM_UP_SECONDS = 20
SAMPLE_SECONDS = 13


def restart(launcher: Sequence[object], program: Sequence[object]) -> float:
    """From SIGKILL to rank 1, until its successor has made an optimiser step."""
    with job() as running:
        running.start([*launcher, "--nproc-per-node=2", "--max-restarts=1", *program])
        running.wait_until(lambda: running.latest(1))
        time.sleep(WARM_UP_SECONDS)
        old = {step.pid for step in running.steps()}
        processes.signal_all([it.pid for it in [running.latest(1)] if it], signal.SIGKILL)
        killed = time.time()
        running.wait_until(lambda: any(step.pid not in old for step in running.steps()))
        return next(step.time for step in running.steps() if step.pid not in old) - killed


def restarts(options: argparse.Namespace) -> list[Target]:
    launchers = [[TORCHRUN, "--standalone", "--local-addr=127.0.0.1"], [options.muster, "run"]]
    programs: dict[str, tuple[list[object], int]] = {
        "DDP with AdamW": ([PROGRAMS / "ddp.py", 0.1, 60], 10),
        "Trainer": ([PROGRAMS / "trainer.py"], 5),
    }
    rows, targets = [], []
    for name, (program, factor) in programs.items():
        trials = [[restart(it, program) for it in launchers] for _ in range(options.runs)]
        peer, own = map(statistics.median, zip(*trials))
        rows.append([name, number(peer), number(own)])
        targets.append(
            Target(f"Restart of {name}, times as fast as torchrun", peer / own, at_least=factor)
        )
    print(table(["killed worker to the next step (s)", "torchrun", "muster"], rows), flush=True)
    return targets


def faults(options: argparse.Namespace) -> list[Target]:
    timeout = schedule.TIMEOUT_SECONDS
    peer = ["--local-addr=127.0.0.1", "--monitor-interval=0.1"]
    alive = (
        f"--rdzv-conf=last_call_timeout=1,keep_alive_interval=1,keep_alive_max_attempt={timeout}"
    )
    nvidia = [sys.executable, "-m", "nvidia_resiliency_ext.fault_tolerance.launcher"]
    own = [options.muster, "run", f"--heartbeat-timeout={timeout}", f"--stall-timeout={timeout}"]
    launchers = {
        "ft_launcher": (
            # Left to itself, every ft_launcher on one machine tries to serve the store.
            [*nvidia, "--nnodes=2:3", *peer, "--rdzv-conf=last_call_timeout=1,is_host=0"],
            {"PYTHONPATH": options.ft_launcher, "NVRX_ENABLE_MULTI_LAUNCHERS_PER_NODE": "1"},
        ),
        "torchrun": ([TORCHRUN, "--nnodes=2:2", *peer, alive], {}),
        "muster": ([*own, "--nnodes=2:2", "--replace-timeout=10m"], {}),
    }
    plan = schedule.plan(options.seed, options.rounds)
    results = {name: schedule.run(command, plan, env) for name, (command, env) in launchers.items()}
    rows = [
        ["Goodput (%)", *(number(100 * it.goodput) for it in results.values())],
        [
            f"Lost of {number(results['muster'].wall)} s, the first start included",
            *(number(it.lost) for it in results.values()),
        ],
    ]
    for index, fault in enumerate(plan):
        name = f"No step after a {fault.inject.__name__.replace('_', ' ')} (s)"
        rows.append([name, *(number(it.gaps[index]) for it in results.values())])
    print(table(["under the schedule", *results], rows), flush=True)
    result = results.pop("muster")
    best = min(it.lost for it in results.values())
    return [
        Target("Goodput (%)", 100 * result.goodput, at_least=90),
        Target("Lost time, as a share of the best peer's", result.lost / best, at_most=1 / 3),
    ]


def cpu_seconds(pids: set[int], without_threads: set[int]) -> float:
    tasks = (task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir())
    counted = (task for task in tasks if int(task.name) not in without_threads)
    return sum(int((task / "schedstat").read_text().split()[0]) for task in counted) / 1e9


def step_time(muster: Path, flags: Sequence[str]) -> tuple[float, float, float]:
    """Of a job that only computes: the mean step, the share of a CPU that its probe, its standby
    and muster take, and the standby's own MiB."""
    with job() as running:
        running.start(
            [muster, "run", "-v", "-n", 1, "--max-restarts=1", *flags, PROGRAMS / "ddp.py", 0, 60]
        )
        running.wait_until(lambda: running.steps() and (flags or "is warm" in running.output()))
        time.sleep(2)
        worker, everyone = running.steps()[0].pid, processes.descendants()
        # The probe's thread is the first that a worker starts.
        main, probe, *others = sorted(map(int, os.listdir(f"/proc/{worker}/task")))
        own = {main, *others, *([probe] if flags else [])}
        before, first = cpu_seconds(everyone, own), running.steps()[-1]
        time.sleep(SAMPLE_SECONDS)
        used, last = cpu_seconds(everyone, own) - before, running.steps()[-1]
        standbys = [
            it for it in everyone if b"standby for" in Path(f"/proc/{it}/cmdline").read_bytes()
        ]
        private = processes.total(standbys, "smaps_rollup", "Private_Dirty") / 1024
        return (
            (last.time - first.time) / (last.number - first.number),
            used / SAMPLE_SECONDS,
            private,
        )


def probe_start(muster: Path) -> float:
    """What the probe adds to the start of one Python, in milliseconds."""

    def once(*flags: str) -> float:
        began = time.perf_counter()
        subprocess.run(
            [str(muster), "run", "-q", "--devices=none", *flags, sys.executable, "-c", "pass"],
            check=True,
        )
        return time.perf_counter() - began

    return 1000 * statistics.median(once() - once("--no-probe") for _ in range(60))


def cost(options: argparse.Namespace) -> list[Target]:
    pairs = [
        [step_time(options.muster, it) for it in ([], ["--no-probe"])] for _ in range(options.runs)
    ]
    ratios = sorted(100 * (watched[0] / plain[0] - 1) for watched, plain in pairs)
    share, private = (statistics.median(watched[n] for watched, _ in pairs) for n in (1, 2))
    rows = [
        [
            "Step time against --no-probe, each pair of runs (%)",
            ", ".join(f"{it:+.1f}" for it in ratios),
        ],
        ["A standby's own memory (MiB)", number(private)],
    ]
    print(table(["a job that never fails", "muster"], rows), flush=True)
    return [
        Target(
            "Step time added by the probe and a standby (%)", statistics.median(ratios), at_most=1
        ),
        Target(
            "CPU time of the probe, a standby and muster (% of one CPU)", 100 * share, at_most=1
        ),
        Target("Start time added by the probe (ms)", probe_start(options.muster), at_most=5),
    ]


def main() -> int:
    parts = {"restarts": restarts, "faults": faults, "cost": cost}
    parser = argparse.ArgumentParser(prog="scripts/bench goodput", description=__doc__)
    parser.add_argument(
        "--muster", type=lambda it: Path(it).resolve(), required=True, help="the binary to measure"
    )
    parser.add_argument("--ft-launcher", required=True, help="the directory that has its package")
    parser.add_argument("--only", choices=parts, help="one part")
    parser.add_argument("--runs", type=int, default=3, help="trials of each restart and step time")
    parser.add_argument("--rounds", type=int, default=1, help="how often each kind of fault comes")
    parser.add_argument("--seed", type=int, default=1, help="for the order and the times of faults")
    options = parser.parse_args()
    processes.adopt_orphans()
    load, targets = os.getloadavg()[0], []
    for part in [parts[options.only]] if options.only else parts.values():
        targets += part(options)
        print()
    return conclude(targets, load)


if __name__ == "__main__":
    sys.exit(main())
