"""Makes a copy of the caller into the fork server of a new muster.

The caller's fork forks the server, and then executes muster. So the server descends from the
supervisor, as it must for the supervisor to inherit the workers.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import io
import logging
import multiprocessing.process
import multiprocessing.util
import os
import signal
import socket
import sys
import threading
import traceback
import warnings
import weakref
from types import BuiltinFunctionType
from typing import NamedTuple, NoReturn

from ._fork import hazards, program, server


class Ends(NamedTuple):
    """The descriptors that muster gets."""

    lifeline: int
    stdout: int
    stderr: int


# What the caller owns. Collecting a stream could close a descriptor that now has another use.
_inherited: list[object] = []


def start(
    command: list[str], arguments: list[str], ends: Ends, unwanted: list[socket.socket]
) -> int:
    """Returns muster's process id. The copy never returns to the caller's code."""
    hazards.stop_thread_pools()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        pid = _fork()
        if pid == 0:
            try:
                for end in unwanted:
                    end.close()
                _become_muster(command, arguments, ends)
            except BaseException:
                os.write(2, traceback.format_exc().encode(errors="replace"))
            finally:
                os._exit(125)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return pid


def _fork() -> int:
    with warnings.catch_warnings():
        # Python warns of forking with threads, which every notebook kernel has.
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()


def _become_muster(command: list[str], arguments: list[str], ends: Ends) -> NoReturn:
    # Jupyter interrupts the kernel's whole group, and muster must hear of that once.
    os.setpgid(0, 0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for standard, end in ((1, ends.stdout), (2, ends.stderr)):
        os.dup2(end, standard)
        os.close(end)
    control, server_end = socket.socketpair()
    pid = _fork()
    if pid == 0:
        control.close()
        os.close(ends.lifeline)
        _serve(server_end)
    server.announce(server_end, pid)
    os.set_inheritable(ends.lifeline, True)
    control.set_inheritable(True)
    os.execv(command[0], [*command, f"--caller-server={control.fileno()}", *arguments])


def _serve(control: socket.socket) -> NoReturn:
    _replace_streams()
    _disown_notebook()
    _disown_signals()
    _disown_exit_handlers()
    order = server.serve(control)
    if hazards.has_lasting_thread_pool() and "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)
    status = _run(order)
    # The end of an interpreter, less the finalising of objects that are the caller's.
    vars(threading)["_shutdown"]()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


def _run(order: server.ForkRequest) -> int:
    try:
        program.run(order.argv, order.program)
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return (stop.code or 0) & 0xFF
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
        return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _replace_streams() -> None:
    """A notebook's streams lead to threads that a fork does not have."""
    stdout, stderr = (
        io.TextIOWrapper(
            io.FileIO(descriptor, "w", closefd=False),
            encoding="utf-8",
            errors="backslashreplace",
            write_through=True,
        )
        for descriptor in (1, 2)
    )
    successors = {id(sys.stdout): stdout, id(sys.stderr): stderr}
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        for handler in getattr(logger, "handlers", []):
            if id(vars(handler).get("stream")) in successors:
                handler.stream = successors[id(handler.stream)]
    _inherited.extend([sys.stdin, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__])
    vars(sys).update(stdout=stdout, __stdout__=stdout, stderr=stderr, __stderr__=stderr)
    sys.stdin = io.TextIOWrapper(io.BytesIO())
    sys.excepthook = sys.__excepthook__
    if not isinstance(builtins.input, BuiltinFunctionType):
        builtins.input = _no_input


def _no_input(prompt: object = "", /) -> NoReturn:
    raise EOFError("a worker cannot read from the notebook")


def _disown_notebook() -> None:
    """Without a shell to send them to, `display` and progress bars fall back on text."""
    shells = sys.modules.get("IPython.core.interactiveshell")
    if shells is not None and shells.InteractiveShell.initialized():
        shell = shells.InteractiveShell.instance()
        _inherited.append(shell)
        type(shell).clear_instance()
        # IPython's own only ask the shell to close, and then return.
        for name in ("exit", "quit"):
            if shell.user_ns.get(name) is shell.exiter:
                shell.user_ns[name] = sys.exit


def _disown_signals() -> None:
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _disown_exit_handlers() -> None:
    """The caller's handlers would remove its files and end its children. A worker's own do run."""
    atexit._clear()
    for finalizer in list(vars(weakref.finalize)["_registry"]):
        finalizer.atexit = False
    vars(multiprocessing.process)["_children"].clear()
    # These register once, on import or first use, and are needed for what a worker itself makes.
    atexit.register(logging.shutdown)
    atexit.register(weakref.finalize._exitfunc)  # type: ignore[attr-defined]
    atexit.register(vars(multiprocessing.util)["_exit_function"])
