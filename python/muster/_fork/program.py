"""Runs a program as the interpreter would have: `SCRIPT`, `-m MODULE` or `-c CODE`."""

from __future__ import annotations

import builtins
import os
import runpy
import sys
from importlib.machinery import BuiltinImporter, SourceFileLoader, SourcelessFileLoader
from pkgutil import get_importer
from types import ModuleType, TracebackType

# A `__main__` that is replaced must stay alive, for the functions that were defined in it.
_former_mains: list[ModuleType] = []


def prepare(words: list[str]) -> None:
    """Gives the preloaded modules the `sys.argv` and `sys.path` that the program would have."""
    first = words[0]
    sys.argv = _argv(words)
    if first not in ("-m", "-c") and get_importer(first) is not None:
        sys.path.insert(0, os.path.abspath(first))
    elif not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        beside_script = os.path.dirname(os.path.realpath(first))
        sys.path.insert(0, {"-m": os.getcwd(), "-c": ""}.get(first, beside_script))


def run(command_line: list[str], words: list[str]) -> None:
    """Lets every exception through, so that the interpreter ends as it would have."""
    sys.argv = _argv(words)
    if hasattr(sys, "orig_argv"):
        sys.orig_argv = command_line
    _former_mains.append(sys.modules["__main__"])
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={}, __loader__=BuiltinImporter)
    try:
        _execute(words, main)
    except SystemExit:
        raise
    except BaseException:
        _hide_server_frames()
        raise


def _argv(words: list[str]) -> list[str]:
    return [words[0], *words[2:]] if words[0] in ("-m", "-c") else list(words)


def _execute(words: list[str], main: ModuleType) -> None:
    # The interpreter calls this very function. The public ones undo `__main__` before `atexit`.
    run_module = vars(runpy)["_run_module_as_main"]
    first = words[0]
    if first == "-m":
        run_module(words[1])
    elif first == "-c":
        exec(compile(words[1], "<string>", "exec", dont_inherit=True), vars(main))
    elif get_importer(first) is not None:
        run_module("__main__", False)
    else:
        _execute_file(
            first if sys.version_info < (3, 9) else os.path.join(os.getcwd(), first), main
        )


def _execute_file(path: str, main: ModuleType) -> None:
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        reason = f"[Errno {error.errno}] {error.strerror}"
        print(f"{sys.executable}: can't open file {path!r}: {reason}", file=sys.stderr)
        sys.exit(2)
    is_compiled = path.endswith(".pyc")
    loader = (SourcelessFileLoader if is_compiled else SourceFileLoader)("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    code = loader.get_code("__main__") if is_compiled else None
    exec(code or compile(source, path, "exec", dont_inherit=True), vars(main))


def _hide_server_frames() -> None:
    """Makes the traceback that is about to be printed begin in the program."""
    hook = sys.excepthook

    def trimmed(kind: type[BaseException], error: BaseException, at: TracebackType | None) -> None:
        frames = at
        while at is not None:
            is_ours = at.tb_frame.f_globals is globals()
            at = at.tb_next
            if is_ours:
                frames = at
        sys.excepthook = hook
        hook(kind, error.with_traceback(frames), frames)

    sys.excepthook = trimmed
