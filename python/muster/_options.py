"""Turns the keywords of `spawn` into the flags of `muster run`."""

from __future__ import annotations

import re
import subprocess
from typing import Any, Iterator, Mapping

from . import _launcher

# The others take several values as one, with commas.
_REPEATABLE = {"env", "set", "metric", "plugin", "grant"}


def as_flags(options: Mapping[str, Any]) -> list[str]:
    """Refuses a keyword that is not exactly an option, which muster could take for part of one."""
    known = _known()
    for name in options:
        if name not in known:
            raise TypeError(
                f"spawn has no option {name!r}. It takes those that `muster run --help` lists; "
                "pass the function's own arguments in args= or kwargs=."
            )
    return [flag for name, value in options.items() for flag in _flags(name, value)]


def _known() -> set[str]:
    command = [_launcher.find_binary(), "run", "--help"]
    usage = subprocess.check_output(command, env={}, stdin=subprocess.DEVNULL, encoding="utf-8")
    names = re.findall(r"^  (?:-\w, |    )--([\w-]+)", usage, re.MULTILINE)
    return {name.replace("-", "_") for name in names} - {"help", "module"}


def _flags(name: str, value: Any) -> Iterator[str]:
    flag = f"--{name.replace('_', '-')}"
    if value is True:
        yield flag
    elif isinstance(value, Mapping):
        for key, entry in value.items():
            if entry is None:
                raise TypeError(f"{name}[{key!r}] is None; give it a value, or leave it out")
            yield f"{flag}={key}={entry}"
    elif isinstance(value, (list, tuple)) and name in _REPEATABLE:
        yield from (f"{flag}={entry}" for entry in value)
    elif isinstance(value, (list, tuple)):
        yield from [f"{flag}={','.join(map(str, value))}"] if value else []
    elif value is not None and value is not False:
        yield f"{flag}={value}"
