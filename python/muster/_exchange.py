"""A worker's end of the supervisor's socket. `core/src/collective/message.rs` has the format."""

from __future__ import annotations

import os
import socket
import struct
import unicodedata

from ._errors import ExchangeError
from ._place import rank, world_size

_MOST_BYTES = 16 << 20
_LABEL_BYTES = 1024
_VALUE_OVERHEAD = 8
_GIVE, _FINISH = range(2)
_VALUES, _REFUSED = range(2)


def exchange(label: str, value: bytes) -> dict[int, bytes]:
    """Gives a value to all workers, and returns those of theirs that are not empty, by rank."""
    encoded = label.encode()
    if len(encoded) > _LABEL_BYTES or any(unicodedata.category(c) == "Cc" for c in label):
        raise ValueError("the name of an exchange must be one line of less than 1 KiB")
    if len(value) + _VALUE_OVERHEAD > _MOST_BYTES:
        raise ValueError(
            f"`{label}` is over the limit of 16 MiB; send large data through the framework"
        )
    if world_size() == 1:
        return {0: value} if value else {}
    try:
        answer = _call(_GIVE, _sized(encoded) + _sized(value), timeout=None)
    except OSError as error:
        raise ExchangeError(f"`{label}` failed: cannot talk to muster: {error}") from None
    if answer[0] == _REFUSED:
        raise ExchangeError(f"`{label}` failed: {answer[5:].decode()}")
    values, at = {}, 1
    while at < len(answer):
        giver, length = struct.unpack_from(">II", answer, at)
        at += _VALUE_OVERHEAD + length
        values[giver] = answer[at - length : at]
    return values


def wait_for_the_others_to_leave(timeout: float | None) -> None:
    """Raises `socket.timeout` if they have not by then."""
    _call(_FINISH, b"", timeout)


def _call(kind: int, fields: bytes, timeout: float | None) -> bytes:
    address = os.environ.get("MUSTER_SOCKET")
    if address is None:
        raise ConnectionError("MUSTER_SOCKET is not set; start the job with muster")
    with socket.socket(socket.AF_UNIX) as supervisor:
        supervisor.settimeout(timeout)
        supervisor.connect(f"\0{address}")
        supervisor.sendall(_sized(struct.pack(">BI", kind, rank()) + fields))
        with supervisor.makefile("rb") as stream:
            length = int.from_bytes(stream.read(4), "big")
            answer = stream.read(length)
    if not answer or len(answer) < length:
        raise ConnectionError("it hung up; call from a running job, as muster's own user")
    return answer


def _sized(data: bytes) -> bytes:
    return len(data).to_bytes(4, "big") + data
