"""A standby's life: it imports what it is told to, and then becomes a worker or a fork server.

It exchanges lines of JSON with the supervisor. `engine/src/workers/standby/message.rs` lists them.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import sys

from .._fork import hazards, program, renew, server, title
from .._fork.server import ForkRequest
from .guard import ImportGuard
from .preloaded import Import, Preloaded
from .tracing import Unfit


class Standby:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._lines = channel.makefile("rb")
        self._preloaded = Preloaded()

    def wait(self) -> ForkRequest:
        """Returns only in a worker that is to start now."""
        for line in self._lines:
            ((command, argument),) = json.loads(line).items()
            if command == "import":
                self._import(argument["step"], argument["varying"])
            elif command == "serve":
                return self._serve()
            else:
                return self._become_worker(ForkRequest(self._lines.read(argument)))
        os._exit(0)

    def _import(self, step: dict[str, object], varying: list[str]) -> None:
        try:
            self._preloaded.add(step, varying)
        except Unfit as reason:
            self._report(str(step["module"]), str(reason))
            os._exit(0)
        self._send("imported")

    def _become_worker(self, order: ForkRequest) -> ForkRequest:
        try:
            kept = self._check(order)
        except Unfit as reason:
            self._report(None, str(reason))
            os._exit(0)
        self._send("accepted")
        if not self._lines.readline():
            os._exit(0)
        renew.variables(order.set, order.unset)
        renew.introduce(order.argv)
        self._guard(kept, order)
        return order

    def _serve(self) -> ForkRequest:
        kept: list[Import] = []

        def check(order: ForkRequest) -> None:
            try:
                kept.extend(self._check(order))
            except Unfit as reason:
                raise RuntimeError(f"its imports are out of date: {reason}") from None

        hazards.stop_thread_pools()
        self._send("serving")
        self._lines.close()
        sys.stdout.flush()
        sys.stderr.flush()
        order = server.serve(self._channel, check)
        self._guard(kept, order)
        return order

    def _check(self, order: ForkRequest) -> list[Import]:
        """The imports that this worker can keep. Raises `Unfit` if it has to start cold."""
        self._preloaded.check_files()
        kept, changed = [], [*order.set, *order.unset]
        for done in self._preloaded.imports:
            reason = done.conflict(launch_variables=changed)
            if reason is None:
                kept.append(done)
                continue
            self._report(done.module, reason)
            if not self._preloaded.forget(done):
                raise Unfit(f"{done.module} cannot be imported a second time")
        return kept

    def _guard(self, kept: list[Import], order: ForkRequest) -> None:
        ImportGuard(self._preloaded, kept, order, lambda it, why: self._report(it.module, why))

    def _report(self, module: str | None, reason: str) -> None:
        self._send(
            {"unfit": {"module": module, "reason": reason.encode(errors="replace").decode()}}
        )

    def _send(self, message: object) -> None:
        # A fork has closed the channel, and the supervisor may have.
        with contextlib.suppress(OSError):
            self._channel.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)


def main() -> None:
    """Returns only in a worker whose program has ended."""
    home, descriptor, preloads, name, *words = sys.argv[1:]
    title.show([name])
    channel = socket.socket(fileno=int(descriptor))
    channel.set_inheritable(False)
    sys.path.remove(home)
    program.prepare(words)
    server.preload(preloads)
    order = Standby(channel).wait()
    program.run(order.argv, order.program)
