"""What `ps` shows for this process."""

from __future__ import annotations

import contextlib
import os

# Where `arg_start` is in /proc/PID/stat, counted from the field after the name.
_ARG_START = 45


def show(words: list[str]) -> None:
    """Overwrites the arguments, which Python has copied. The last word is kept if any is."""
    with contextlib.suppress(OSError, ValueError):
        with open("/proc/self/stat", "rb") as stat:
            start, end = map(int, stat.read().rpartition(b")")[2].split()[_ARG_START:][:2])
        *first, last = map(os.fsencode, words)
        room = end - start - 1
        head = b"\0".join(first)[: max(0, room - len(last) - 1)]
        title = b"\0".join(filter(None, [head, last]))[:room]
        with open("/proc/self/mem", "r+b", buffering=0) as memory:
            memory.seek(start)
            memory.write(title.ljust(room + 1, b"\0"))
