"""What is measured. Each function runs one trial of a launcher, and gives its figures by label."""

from __future__ import annotations

import os
import re
import select
import signal
import time
from typing import Dict, NamedTuple, Sequence

from . import processes
from .trial import launch, now
from .worker import FILLER_BYTES, LINE_BYTES, LINES

Figures = Dict[str, float]

SPAWN = "launch and reap 8 (ms)"
PSS = "launcher's memory, PSS (MiB)"
WAKE_UPS = "wake-ups in 3 quiet seconds"
CRASH = "crash until all are gone (ms)"
LEFT = {signal.SIGKILL: "left of 24 after SIGKILL", signal.SIGTERM: "left of 24 after SIGTERM"}
FIRST = "launch to first all-reduce (s)"
RESTART = "crash to next all-reduce (s)"


class OutputLabels(NamedTuple):
    throughput: str
    torn: str
    lost: str


# By whether PYTHONUNBUFFERED is set.
OUTPUT = {
    unbuffered: OutputLabels(
        f"tagged output, {how} (MB/s)", f"torn lines of 2,000,000, {how}", f"lost lines, {how}"
    )
    for unbuffered, how in ((True, "unbuffered"), (False, "buffered"))
}


def spawn(launcher: Sequence[str]) -> Figures:
    with launch(launcher, 8) as trial:
        return {SPAWN: (trial.wait(must_succeed=True) - trial.began) * 1e3}


def idle(launcher: Sequence[str]) -> Figures:
    """Every process but the workers is the launcher's, whatever program it runs."""
    with launch(launcher, 8, "sleep") as trial:
        workers, _ = trial.reports("worker")

        def total(files: str, field: str) -> int:
            return processes.total(processes.descendants() - set(workers), files, field)

        memory = ("smaps_rollup", "Pss")
        switches = ("task/*/status", r"\w*voluntary_ctxt_switches")
        memory_at_start = total(*memory)
        time.sleep(1)  # A launcher that is still starting is not yet quiet.
        switches_before = total(*switches)
        time.sleep(3)
        return {
            PSS: max(memory_at_start, total(*memory)) / 1024,
            WAKE_UPS: total(*switches) - switches_before,
        }


def crash(launcher: Sequence[str]) -> Figures:
    with launch(launcher, 8, "sleep") as trial:
        workers, _ = trial.reports("worker")
        killed = trial.crash(workers[1])
        ended = trial.wait()
        while any(processes.parent_of(pid) is not None for pid in workers):
            if not trial.time_left():
                trial.fail("the launcher exited but left workers running")
            time.sleep(0.001)
            ended = now()
        return {CRASH: (ended - killed) * 1e3}


def orphans(launcher: Sequence[str]) -> Figures:
    figures: Figures = {}
    for number, label in LEFT.items():
        with launch(launcher, 8, "family") as trial:
            for role in ("worker", "child", "grandchild"):
                trial.reports(role)
            time.sleep(0.3)
            trial.process.send_signal(number)  # To the launcher alone, not its group.
            time.sleep(3)
            figures[label] = len(processes.descendants())
    return figures


def output(launcher: Sequence[str]) -> Figures:
    figures: Figures = {}
    for unbuffered, labels in OUTPUT.items():
        text, seconds = read_output(launcher, unbuffered)
        without_tags = text.count(b"~") / FILLER_BYTES * LINE_BYTES
        figures[labels.throughput] = without_tags / 1e6 / seconds
        figures[labels.torn], figures[labels.lost] = audit(text, 4)
        del text  # It takes 200 MB, and so will the next.
    return figures


def read_output(launcher: Sequence[str], unbuffered: bool) -> tuple[bytearray, float]:
    """Gives all that the launcher wrote to stdout, and how many seconds that took."""
    with launch(launcher, 4, "logs", unbuffered) as trial:
        trial.reports("worker")
        assert trial.process.stdout is not None
        fd, text = trial.process.stdout.fileno(), bytearray()
        (trial.box / "go").touch()
        began = ended = now()
        while True:
            if not select.select([fd], [], [], trial.time_left())[0]:
                trial.fail("the output is still open")
            block = os.read(fd, 1 << 16)
            if not block:
                break
            text += block
            ended = now()
        trial.wait(must_succeed=True)
        if b"~" not in text:
            trial.fail("no worker's output reached the launcher's stdout")
    return text, ended - began


def audit(text: bytearray, count: int) -> tuple[int, int]:
    """Counts the torn lines and the lost. A line that is not whole is torn if its bytes arrived."""
    is_whole = bytearray(count * LINES)
    line = re.compile(rb"^[^~\n]*<([0-%d]) (\d{10}) ~{%d}>\r?$" % (count - 1, FILLER_BYTES), re.M)
    for match in line.finditer(text):
        rank, index = map(int, match.groups())
        if index < LINES:
            is_whole[rank * LINES + index] = 1
    broken = is_whole.count(0)
    missing_bytes = max(0, count * LINES * FILLER_BYTES - text.count(b"~"))
    lost = min(broken, -(-missing_bytes // FILLER_BYTES))
    return broken - lost, lost


def first(launcher: Sequence[str]) -> Figures:
    with launch(launcher, 4, "reduce") as trial:
        return {FIRST: max(trial.reports("reduced")[1]) - trial.began}


def restart(launcher: Sequence[str]) -> Figures:
    with launch(launcher, 4, "train") as trial:
        killed = trial.crash(trial.reports("reduced")[0][1])
        return {RESTART: max(trial.reports("again")[1]) - killed}
