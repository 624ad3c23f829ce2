"""The processes below this one, which are the only ones that the benchmark signals."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import signal
import time
from pathlib import Path
from typing import Iterable

PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    if descendants():
        raise SystemExit("the benchmark has children already; run it as a fresh process")
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))):
        raise SystemExit("the benchmark cannot become a subreaper")


def parent_of(pid: int) -> int | None:
    """None for a process that is dead, reaped or not."""
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_bytes().rsplit(b")", 1)[1].split()[:2]
    except (OSError, IndexError):
        return None
    return None if state in (b"Z", b"X") else int(parent)


def descendants(root: int | None = None) -> set[int]:
    """Those of `root`, which is this process or one below it."""
    children: dict[int | None, list[int]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        children.setdefault(parent_of(pid), []).append(pid)
    found: set[int] = set()
    parents = [root or os.getpid()]
    while parents:
        fresh = set(children.get(parents.pop(), ())) - found
        found |= fresh
        parents += fresh
    return found


def signal_all(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def kill_descendants() -> None:
    for _ in range(500):
        left = descendants()
        if not left:
            return
        signal_all(left, signal.SIGKILL)
        time.sleep(0.01)


def reap() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def total(pids: Iterable[int], files: str, field: str) -> int:
    """Adds up the `field: N` lines in the matching files of each process's /proc directory."""
    found = 0
    for pid in pids:
        for path in Path(f"/proc/{pid}").glob(files):
            with contextlib.suppress(OSError):
                found += sum(map(int, re.findall(rf"^{field}:\s+(\d+)", path.read_text(), re.M)))
    return found
