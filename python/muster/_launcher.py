"""Runs the binary for `spawn`, shows its output, and passes interrupts on.

The caller holds one end of a socket, as muster's own guard process otherwise would. However the
caller dies, muster sees that socket close and ends the job.
"""

from __future__ import annotations

import codecs
import contextlib
import os
import re
import selectors
import shutil
import signal
import site
import socket
import subprocess
import sys
import sysconfig
from typing import Callable, NamedTuple

from . import _clone
from ._errors import JobError

_LAST_CHARACTERS = 2000
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Ending(NamedTuple):
    status: int
    last_words: str


def find_binary() -> str:
    """Prefers the binary that was installed with this package to one on `PATH`."""
    home = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    directories = [os.path.join(home, "bin"), sysconfig.get_path("scripts")]
    if home == site.USER_SITE:
        directories.insert(0, os.path.join(site.getuserbase(), "bin"))
    binary = shutil.which("muster", path=os.pathsep.join([*directories, *os.get_exec_path()]))
    if binary is None:
        raise JobError("cannot find the `muster` binary; install the wheel, or put it on PATH")
    return binary


def run(arguments: list[str], start_method: str) -> Ending:
    """Runs `muster run` to its end. If interrupted, raises once the workers are gone."""
    binary = find_binary()
    guard, lifeline = socket.socketpair()
    (stdout, stdout_end), (stderr, stderr_end) = socket.socketpair(), socket.socketpair()
    with guard, stdout, stderr:
        with lifeline, stdout_end, stderr_end:
            ends = _clone.Ends(lifeline.fileno(), stdout_end.fileno(), stderr_end.fileno())
            command = [binary, "run", f"--start-method={start_method}", f"--caller={ends.lifeline}"]
            if start_method == "fork":
                pid = _clone.start(command, arguments, ends, unwanted=[guard, stdout, stderr])
                wait = _waiter(pid)
            else:
                process = _execute([*command, *arguments], ends)
                pid, wait = process.pid, process.wait
        try:
            last_words = _Relay(stdout, stderr).run(pid)
        finally:
            for end in (guard, stdout, stderr):
                end.close()
            status = wait()
    return Ending(status if status >= 0 else 128 - status, _COLOUR.sub("", last_words))


def _execute(command: list[str], ends: _clone.Ends) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=ends.stdout,
        stderr=ends.stderr,
        pass_fds=[ends.lifeline],
    )


def _waiter(pid: int) -> Callable[[], int]:
    def wait() -> int:
        _, status = os.waitpid(pid, 0)
        return os.WEXITSTATUS(status) if os.WIFEXITED(status) else -os.WTERMSIG(status)

    return wait


class _Relay:
    """Copies muster's output to `sys.stdout` and `sys.stderr`, and so to a notebook's cell."""

    def __init__(self, stdout: socket.socket, stderr: socket.socket) -> None:
        self._last_words = ""
        self._selector = selectors.PollSelector()
        for source, name in ((stdout, "stdout"), (stderr, "stderr")):
            source.setblocking(True)
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            self._selector.register(source, selectors.EVENT_READ, (name, decoder))

    def run(self, muster: int) -> str:
        """The first interrupt asks the workers to stop, and the second kills them."""
        interrupt = None
        while self._selector.get_map():
            try:
                for key, _ in self._selector.select():
                    self._copy(key)
            except KeyboardInterrupt as error:
                interrupt = error
                with contextlib.suppress(ProcessLookupError):
                    os.kill(muster, signal.SIGINT)
        if interrupt is not None:
            raise interrupt.with_traceback(None)
        return self._last_words

    def _copy(self, key: selectors.SelectorKey) -> None:
        name, decoder = key.data
        data = os.read(key.fd, 1 << 16)
        if not data:
            self._selector.unregister(key.fd)
        text = decoder.decode(data, not data)
        if name == "stderr":
            self._last_words = (self._last_words + text)[-_LAST_CHARACTERS:]
        stream = getattr(sys, name)
        # A stream that is closed, or cannot show a character, must not end the job.
        with contextlib.suppress(AttributeError, OSError, ValueError):
            encoding = getattr(stream, "encoding", None) or "utf-8"
            stream.write(text.encode(encoding, "replace").decode(encoding))
            stream.flush()
