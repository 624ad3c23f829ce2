"""The probe: what muster loads into each Python worker, to see what the worker is doing.

The binary embeds this directory and imports it as `_muster_probe`, so it imports nothing from the
rest of the package. Its other half is `engine/src/probe/`.

Every worker pays for what is imported here as it starts. So the probe uses the C halves of standard
modules, and its thread loads the rest when that is needed.
"""

from __future__ import annotations

import _signal
import _socket
import _thread
import atexit
import faulthandler
import os
import sys
from _json import encode_basestring_ascii

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .imports import ImportRecorder

_FORK_WARNING = r"This process \(pid=\d+\) is multi-threaded, use of fork"
# How long the interpreter's exit waits for the probe's thread, which may be running a destructor.
_STOP_SECONDS = 10


class Channel:
    """The connection to the supervisor: lines of JSON out, and requests for a stack in."""

    def __init__(self, name: str) -> None:
        self._socket = _socket.socket(_socket.AF_UNIX)
        self._socket.setblocking(True)
        self._socket.connect("\0" + name)
        self._inode = os.fstat(self.fileno()).st_ino
        self._is_exiting = False

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: object) -> None:
        self._checked().sendall(_encode(message).encode() + b"\n", _socket.MSG_NOSIGNAL)

    def wait_for_request(self, seconds: float) -> bool:
        self._checked().settimeout(seconds)
        try:
            if not self._socket.recv(64):
                raise EOFError
        except _socket.timeout:
            return False
        finally:
            self._checked().setblocking(True)
        return True

    def refuse_requests(self) -> None:
        """Makes `wait_for_request` raise EOFError, because the process is exiting."""
        self._is_exiting = True
        if self._is_ours():
            self._socket.shutdown(_socket.SHUT_RD)

    def close(self) -> None:
        """An exiting process stays connected to its end, so that muster sees it if it hangs."""
        if self._is_ours() and not self._is_exiting:
            if has_stack_signal():
                faulthandler.unregister(_signal.SIGURG)
            self._socket.close()
        self._socket.detach()

    def _checked(self) -> _socket.socket:
        if not self._is_ours():
            raise EOFError
        return self._socket

    def _is_ours(self) -> bool:
        """A script may close descriptors that it did not open, and the number is then reused."""
        try:
            return os.fstat(self.fileno()).st_ino == self._inode
        except OSError:
            return False


def start(setting: str) -> None:
    """`setting` is the value of MUSTER_PROBE, which `engine/src/probe/launch.rs` describes."""
    name, worker, learns_imports, *_ = setting.split(" ")
    channel = Channel(name)
    if has_stack_signal():
        # The fault handler needs no GIL. muster sends the signal to the probe's thread alone.
        faulthandler.register(_signal.SIGURG, channel.fileno(), all_threads=True)
    recorder = None
    if learns_imports == "1":
        from .imports import ImportRecorder

        recorder = ImportRecorder()

    running = _thread.allocate_lock()
    running.acquire()
    os.register_at_fork(before=_hide_thread_from_fork, after_in_child=channel.close)

    # A signal that is delivered to this thread would not interrupt the main one's system call.
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, range(1, 32))
    try:
        arguments = (channel, int(worker), _thread.get_ident(), running, recorder)
        _thread.start_new_thread(_run, arguments)
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
    atexit.register(_stop, channel, running, os.getpid())


def has_stack_signal() -> bool:
    """Whether the script has left SIGURG to the probe."""
    return bool(_signal.getsignal(_signal.SIGURG) == _signal.SIG_DFL)


def _run(
    channel: Channel,
    worker: int,
    main_thread: int,
    running: _thread.LockType,
    recorder: ImportRecorder | None,
) -> None:
    try:
        _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGURG])
        channel.send({"hello": {"worker": worker, "thread": _thread.get_native_id()}})
        # A Python that has ended by now, such as a line of a wrapper script, loads nothing more.
        is_asked = channel.wait_for_request(0.05)
        from .watch import Watch

        Watch(channel, main_thread, recorder).run(is_asked)
    except BaseException:
        channel.close()
    finally:
        running.release()


def _stop(channel: Channel, running: _thread.LockType, process: int) -> None:
    """Ends the probe's thread before the interpreter does.

    The process aborts if the interpreter ends a thread that is inside a C++ library. Any line of
    the probe's can get there, since the garbage collector may run the script's destructors on it.
    """
    if os.getpid() == process:
        try:  # noqa: SIM105 - every worker would pay for importing `contextlib`
            channel.refuse_requests()
        except OSError:
            pass  # The thread has just closed the channel, and so is ending already.
        running.acquire(timeout=_STOP_SECONDS)


def _hide_thread_from_fork() -> None:
    """From 3.12, Python warns of a fork in a process with threads. The probe's must not count."""
    if sys.version_info >= (3, 12) and os.path.isdir("/proc/self/task"):
        import warnings

        filters: list[tuple[object, ...]] = vars(warnings)["filters"]
        filters[:] = [it for it in filters if getattr(it[1], "pattern", "") != _FORK_WARNING]
        if len(os.listdir("/proc/self/task")) == 2:
            warnings.filterwarnings("ignore", _FORK_WARNING, DeprecationWarning)


def _encode(value: object) -> str:
    """Writes JSON. Importing `json` would take longer than all else that the probe does."""
    if isinstance(value, str):
        return encode_basestring_ascii(value.encode(errors="replace").decode())
    if isinstance(value, dict):
        return "{" + ",".join(f"{_encode(key)}:{_encode(it)}" for key, it in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_encode, value)) + "]"
    return "null" if value is None else str(value).lower()
