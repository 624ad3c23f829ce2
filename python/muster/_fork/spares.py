"""Forks that wait to become workers.

The supervisor inherits a fork only once its parent has exited, and a large process is slow both to
fork and to exit. So all the spares for one attempt share one parent, and those for a restart are
forked before anything has crashed.
"""

from __future__ import annotations

import array
import os
import socket
from typing import NoReturn

_DESCRIPTORS = 3


class Chosen(Exception):
    """Unwinds the server's stack in the spare that was handed these descriptors."""

    def __init__(self, descriptors: list[int]) -> None:
        self.descriptors = descriptors


class Spares:
    """The server's hold on some spares. Those that are left exit when it is closed."""

    def __init__(self, count: int, control: socket.socket, unwanted: list[int]) -> None:
        self._queue, queue_end = socket.socketpair()
        held, self._hold = os.pipe()
        self._parent = os.fork()
        if self._parent == 0:
            control.close()
            self._queue.close()
            for descriptor in (self._hold, *unwanted):
                os.close(descriptor)
            _be_parent(count, queue_end, held)
        queue_end.close()
        os.close(held)

    def hand_over(self, descriptors: list[int]) -> bool:
        """Makes a worker of one spare. Returns False if none is alive."""
        self._orphan()
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))
        try:
            self._queue.sendmsg([b"\0"], [rights], socket.MSG_NOSIGNAL)
        except ConnectionError:
            return False
        return True

    def close(self) -> None:
        self._orphan()
        self._queue.close()

    def _orphan(self) -> None:
        if self._parent:
            os.close(self._hold)
            os.waitpid(self._parent, 0)
            self._parent = 0


def receive(source: socket.socket, size: int) -> tuple[bytes, list[int]]:
    """Waits for a message with descriptors. Raises `EOFError` if the sender is gone."""
    source.setblocking(True)
    descriptors = array.array("i")
    room = socket.CMSG_SPACE(_DESCRIPTORS * descriptors.itemsize)
    message, ancillary, _, _ = source.recvmsg(size, room)
    if not ancillary:
        raise EOFError
    descriptors.frombytes(ancillary[0][2])
    return message, descriptors.tolist()


def _be_parent(count: int, queue: socket.socket, held: int) -> NoReturn:
    for _ in range(count):
        if os.fork() == 0:
            os.close(held)
            with queue:
                raise Chosen(receive(queue, 1)[1])
    os.read(held, 1)
    os._exit(0)
