"""Forks a worker whenever the supervisor asks.

The supervisor first learns the server's process id, on the control socket. It then asks for each
worker by sending a `_REQUEST` and three descriptors: a channel, and the worker's stdout and stderr.
The worker reads its order from the channel, and answers with its process id or why it cannot start.
"""

from __future__ import annotations

import contextlib
import gc
import os
import select
import signal
import socket
import struct
import sys
from importlib import import_module
from typing import Callable, NoReturn

from . import hazards, program, renew
from .spares import Chosen, Spares, receive

try:
    from ctypes import CDLL, c_ulong

    _prctl = CDLL(None).prctl
except ImportError:
    _prctl = None  # type: ignore[assignment]

_PR_SET_PDEATHSIG = 1

# How many more workers this attempt has, and how many a restart would have.
_REQUEST = struct.Struct(">II")

# How long new workers have the CPUs to themselves before the spares for a restart are forked.
_START_UP_MILLISECONDS = 200


class ForkRequest:
    """What one worker is to be: fields that each begin with a letter and end in a NUL."""

    def __init__(self, message: bytes) -> None:
        fields = [os.fsdecode(field) for field in message.split(b"\0")[:-1]]

        def values(letter: str) -> list[str]:
            return [field[1:] for field in fields if field[0] == letter]

        self.argv = values("a")
        self.program = values("p")
        self.set = dict(assignment.split("=", 1) for assignment in values("s"))
        self.unset = values("u")
        self.directory = "".join(values("d"))
        self.cpus = [int(cpu) for cpu in values("c")]
        self.has_terminal = bool(values("t"))


# Raises an exception if a fork must not become this worker.
Check = Callable[[ForkRequest], None]


def main() -> None:
    """Preloads and goes into the background. Returns only in a worker whose program has ended."""
    home, descriptor, preloads, *words = sys.argv[1:]
    control = socket.socket(fileno=int(descriptor))
    control.set_inheritable(False)
    sys.path.remove(home)
    program.prepare(words)
    # Imports make little garbage, and collecting would go over all that they make again and again.
    gc.disable()
    preload(preloads)
    gc.freeze()
    gc.enable()
    hazards.stop_thread_pools()
    sys.stdout.flush()
    sys.stderr.flush()
    server = os.fork()
    if server:
        announce(control, server)
        os._exit(0)
    order = serve(control)
    program.run(order.argv, order.program)


def preload(names: str) -> None:
    """Imports the modules of `--preload`."""
    for name in filter(None, names.split(",")):
        import_module(name)
        started = hazards.find()
        if started:
            sys.exit(
                f"importing {name} initialised {started}, which a forked worker cannot use; "
                "do that in the script instead, or leave the module out of --preload"
            )


def announce(control: socket.socket, server: int) -> None:
    """Gives the server a process group, by which the supervisor ends it and its spares."""
    os.setpgid(server, server)
    control.sendall(server.to_bytes(4, "big"))


def serve(control: socket.socket, check: Check = lambda _: None) -> ForkRequest:
    """Returns only in a new worker. The server itself leaves without running any exit handler."""
    # A signal sent to every process of the job must not cost it its restarts.
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    # The collector would otherwise write to, and so copy, every page of objects in every worker.
    gc.freeze()
    try:
        _dispatch(control)
    except Chosen as chosen:
        channel, *outputs = chosen.descriptors
    except BaseException:
        # The supervisor is gone, or learns from the closed channel that the server is.
        os._exit(0)
    with socket.socket(fileno=channel) as supervisor:
        supervisor.setblocking(True)
        return _become_worker(supervisor, outputs, check)


def _dispatch(control: socket.socket) -> NoReturn:
    """Raises `Chosen` in each new worker."""
    requests = select.poll()
    requests.register(control, select.POLLIN)
    spares = None
    while True:
        message, descriptors = receive(control, _REQUEST.size)
        to_come, for_restart = _REQUEST.unpack(message)
        if spares is not None and not spares.hand_over(descriptors):
            spares.close()
            spares = None
        if spares is None:
            spares = Spares(1 + to_come, control, unwanted=descriptors)
            spares.hand_over(descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        if to_come == 0:
            spares.close()
            is_wanted = for_restart and not requests.poll(_START_UP_MILLISECONDS)
            spares = Spares(for_restart, control, unwanted=[]) if is_wanted else None


def _become_worker(supervisor: socket.socket, outputs: list[int], check: Check) -> ForkRequest:
    """Does what the supervisor would do between fork and exec."""
    try:
        order = ForkRequest(b"".join(iter(lambda: supervisor.recv(1 << 16), b"")))
        check(order)
        if _prctl is not None:
            _prctl(_PR_SET_PDEATHSIG, c_ulong(signal.SIGKILL))
        for standard, descriptor in enumerate(outputs, start=1):
            os.dup2(descriptor, standard)
            os.close(descriptor)
        if order.directory:
            os.chdir(order.directory)
        if order.cpus:
            os.sched_setaffinity(0, order.cpus)
        if order.has_terminal:
            os.setpgid(0, 0)
            os.tcsetpgrp(0, os.getpid())
        else:
            os.setsid()
        supervisor.sendall(b"%d" % os.getpid())
    except Exception as error:
        with contextlib.suppress(OSError):
            supervisor.sendall(os.fsencode(str(error)))
        os._exit(1)
    # Its parent's death signal and its id are settled, so the supervisor need not wait for this.
    supervisor.close()
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    renew.worker(order.set, order.unset)
    renew.introduce(order.argv)
    return order
