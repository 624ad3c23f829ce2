"""Small values between all the workers. Each must make the same calls, in the same order.

A value is `bytes`, or anything that JSON can carry. It arrives as JSON leaves it, on the worker
that gave it too: a tuple as a list, and a dictionary's keys as strings.
"""

from __future__ import annotations

import json
import os
import socket
import sys
from typing import Any, Literal

from ._errors import ExchangeError
from ._exchange import exchange, wait_for_the_others_to_leave
from ._place import is_distributed, rank, world_size

_BYTES, _JSON = b"b", b"j"


def barrier(name: str = "") -> None:
    """Waits until every worker has called this, with the same name."""
    exchange(_label("barrier", name), b"")


def broadcast(value: Any = None, src: int = 0, *, name: str = "") -> Any:
    """Returns the value of rank `src` on every worker. The others' values are ignored."""
    if not isinstance(src, int) or not 0 <= src < world_size():
        raise ValueError(f"src is {src!r}, but the job's ranks are 0 to {world_size() - 1}")
    given = _encode(value) if rank() == src else b""
    return _decode(exchange(f"{_label('broadcast', name)} from {src:d}", given), src)


def all_gather(value: Any, *, name: str = "") -> list[Any]:
    """Returns every worker's value, by rank."""
    return gather_as(_label("gather", name), value)


def reduce(value: Any, op: Literal["sum", "mean", "avg"] = "sum", *, name: str = "") -> Any:
    """Returns the sum or the mean of the workers' numbers, identical on all of them.

    Lists and dictionaries of numbers are reduced entry by entry.
    """
    if op not in ("sum", "mean", "avg"):
        raise ValueError(f"op is {op!r}; choose from 'sum', 'mean' and 'avg'")
    is_mean = op != "sum"
    _check_numbers(value)
    return _combine(gather_as(_label("mean" if is_mean else "sum", name), value), is_mean)


def all_agree(decision: object, *, name: str = "") -> bool:
    """Returns whether `decision` is true on every worker, so that all of them act alike."""
    dissent = exchange(_label("all_agree", name), b"" if decision else _BYTES)
    return not dissent


def finish(timeout: float | None = 60) -> None:
    """Makes rank 0 leave last: there, it waits for the others to exit. Elsewhere it does nothing.

    Rank 0 often serves something that the others need to the end, such as PyTorch's store. The
    wait lasts at most `timeout` seconds, in case they are waiting for rank 0 in turn.
    """
    # The xrt framework's wrapper orders the exits itself, and holds the others until rank 0 ends.
    if rank() != 0 or not is_distributed() or "XRT_SHARD_ORDINAL" in os.environ:
        return
    try:
        wait_for_the_others_to_leave(timeout)
    except socket.timeout:
        print(f"muster: rank 0 finished {timeout:g}s ago; it waits no longer", file=sys.stderr)
    except OSError:
        pass  # There is no muster to ask, and the work is done.


def gather_as(label: str, value: Any) -> list[Any]:
    values = exchange(label, _encode(value))
    return [_decode(values, giver) for giver in range(world_size())]


def _label(operation: str, name: str) -> str:
    return f"{operation} {name}" if name != "" else operation


def _encode(value: Any) -> bytes:
    if isinstance(value, (bytes, bytearray, memoryview)):
        return _BYTES + bytes(value)
    return _JSON + json.dumps(value, separators=(",", ":"), default=_refuse).encode()


def _refuse(value: object) -> None:
    raise TypeError(
        f"an exchange carries bytes or JSON, which cannot hold a {type(value).__name__}; "
        "convert a tensor with .item() or .tolist()"
    )


def _decode(values: dict[int, bytes], giver: int) -> Any:
    value = values.get(giver, b"")
    try:
        return value[1:] if value[:1] == _BYTES else json.loads(value[1:])
    except (ValueError, RecursionError):
        raise ExchangeError(f"rank {giver} gave neither bytes nor JSON") from None


def _check_numbers(value: Any) -> None:
    if isinstance(value, (dict, list, tuple)):
        for entry in value.values() if isinstance(value, dict) else value:
            _check_numbers(entry)
    elif not isinstance(value, (int, float)):
        raise TypeError(
            f"reduce takes numbers, not a {type(value).__name__}; convert a tensor with .item()"
        )


def _combine(values: list[Any], is_mean: bool) -> Any:
    first = values[0]
    for giver, value in enumerate(values):
        if _shape(value) != _shape(first):
            raise ExchangeError(
                f"cannot reduce: rank 0 gave {_shape(first)}, but rank {giver} {_shape(value)}"
            )
    if isinstance(first, dict):
        return {key: _combine([value[key] for value in values], is_mean) for key in first}
    if isinstance(first, list):
        return [_combine(list(column), is_mean) for column in zip(*values)]
    # Not sum(), which rounds differently from one Python version to the next.
    total = 0
    for value in values:
        total += value
    return total / len(values) if is_mean else total


def _shape(value: Any) -> str:
    if isinstance(value, dict):
        return f"the keys {sorted(value)}"
    return f"a list of {len(value)}" if isinstance(value, list) else "a number"
