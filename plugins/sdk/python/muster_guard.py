"""Turns what would stop the sandbox without a word into an exception that has a line and a reason.

A plugin's Python is built with every system call replaced by a trap. `muster_sdk.export` uses this.
"""

from __future__ import annotations

import builtins
import contextlib
import dataclasses
import functools
import io
import os
import sys
import time
import typing
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

# The usual ways to the system, by what the plugin lacks for them.
_CLOSED = {
    "files; use muster_sdk.read_file or list_directory": [
        (builtins, "open"),
        (io, "open"),
        *((os, name) for name in ("open", "stat", "lstat", "listdir", "scandir")),
    ],
    "clock": [(time, name) for name in ("time", "time_ns", "monotonic", "perf_counter", "sleep")],
    "randomness": [(os, "urandom")],
}


class _Log(io.StringIO):
    def __init__(self, log: Callable[[str], None]) -> None:
        super().__init__()
        self._log, self._line = log, ""

    def write(self, text: str) -> int:
        *lines, self._line = (self._line + text).split("\n")
        for line in lines:
            self._log(line)
        return len(text)


class _NoImports:
    def find_spec(self, name: str, *_: object) -> NoReturn:
        raise ImportError(f"{name} is not in the plugin; import it at the top of the file")


def _lacking(what: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise OSError(f"a plugin has no {what}")

    return refuse


@contextlib.contextmanager
def sandboxed(log: Callable[[str], None]) -> Iterator[None]:
    """Restores everything afterwards, because a test runs the plugin in an ordinary Python."""
    changes: list[tuple[object, str, object]] = [
        (sys, "stdout", _Log(log)),
        (sys, "stderr", _Log(log)),
        (sys, "meta_path", [_NoImports()]),
    ]
    changes += [(*place, _lacking(what)) for what, places in _CLOSED.items() for place in places]
    with contextlib.ExitStack() as stack:
        for owner, name, value in changes:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def place_of(error: BaseException) -> str:
    """The last line of the plugin's own on the way to `error`. The sandbox has no source files."""
    trace, places = error.__traceback__, []
    while trace:
        directory, _, file = trace.tb_frame.f_code.co_filename.rpartition("/")
        if directory == __file__.rpartition("/")[0] and not file.startswith("muster_"):
            places.append(f"{file}:{trace.tb_lineno}")
        trace = trace.tb_next
    return places[-1] if places else "an unknown line"


_fields = functools.lru_cache(maxsize=None)(typing.get_type_hints)


def mismatch(value: object, wanted: Any, path: str) -> str | None:
    """A clause that says where `value` is not of the contract's type `wanted`, if it is not."""
    origin, parts = typing.get_origin(wanted), typing.get_args(wanted)
    inner: list[tuple[object, Any, str]] = []
    if origin in (list, tuple):
        fits = isinstance(value, origin) and (origin is list or len(value) == len(parts))
        if fits:
            items = enumerate(typing.cast("list[object]", value))
            inner = [(it, parts[0 if origin is list else at], f"{path}[{at}]") for at, it in items]
    elif parts:
        case = next((part for part in parts if type(value) is part), None)
        others = [part for part in parts if part is not type(None)]
        if case or len(others) == 1:
            return mismatch(value, case or others[0], path)
        fits = False
    elif wanted is int:
        most = 0xFFFF if path.endswith("port") else 0xFFFF_FFFF
        fits = isinstance(value, int) and 0 <= value <= most
    else:
        fits = isinstance(value, wanted)
        if fits and dataclasses.is_dataclass(value):
            fields = _fields(wanted).items()
            inner = [(getattr(value, name), kind, f"{path}.{name}") for name, kind in fields]
    if not fits:
        return f"{path} is {value!r:.80}, but must be {_describe(wanted)}"
    return next(filter(None, (mismatch(*it) for it in inner)), None)


def _describe(wanted: Any) -> str:
    origin, parts = typing.get_origin(wanted), typing.get_args(wanted)
    if wanted is int:
        return "a whole number in range"
    kinds = [origin] if origin in (list, tuple) else parts or [wanted]
    return "of the type " + " or ".join(kind.__name__ for kind in kinds)
