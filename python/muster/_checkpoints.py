"""Checkpoints that every worker asks for, and one writes."""

from __future__ import annotations

import contextlib
import os
import shutil
from typing import IO, Any, Callable

from . import _storage
from ._collectives import barrier, gather_as
from ._errors import ExchangeError
from ._place import local_rank, rank

_CAUSE_CHARACTERS = 200


def save(
    obj: Any,
    path: str | os.PathLike[str],
    *,
    per_node: bool = False,
    writer: Callable[[Any, IO[bytes]], object] | None = None,
) -> None:
    """Writes rank 0's `obj` to `path`, atomically. Call it on every worker.

    It returns once the file is in place, and raises on every worker if that failed.

    Args:
        obj: Bytes are written as they are, and anything else by `torch.save`, with its tensors
            moved to the CPU.
        path: The file. Its directory is made if need be.
        per_node: Has the first worker of each node write, for nodes that share no disk.
        writer: Writes in some other format, called as `writer(obj, file)`, like `pickle.dump`.
    """
    target = os.path.realpath(_local(path))

    def write() -> None:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with _storage.replacing(target, is_durable=True) as file:
            (writer or _write)(obj, file)

    _storage.run_pending_work()
    _do_once("save", write, per_node)


def remove(path: str | os.PathLike[str], *, per_node: bool = False) -> None:
    """Removes a file or a directory, atomically, if it exists. Call it on every worker.

    It waits for all of them first, so that none is still reading. `per_node` is as for `save`.
    """
    target = _local(path).rstrip(os.sep)

    def delete() -> None:
        with contextlib.suppress(FileNotFoundError):
            if os.path.isdir(target) and not os.path.islink(target):
                hidden = _storage.name_beside(target)
                os.rename(target, hidden)
                shutil.rmtree(hidden)
            else:
                os.remove(target)

    _do_once("remove", delete, per_node)


def _local(path: str | os.PathLike[str]) -> str:
    text = os.fspath(path)
    if "://" in text:
        raise ValueError(f"{text} is a URL; checkpoints go to a local or mounted file system")
    return os.path.expanduser(text)


def _write(obj: Any, file: IO[bytes]) -> None:
    if isinstance(obj, (bytes, bytearray, memoryview)):
        file.write(obj)
    else:
        _storage.torch_save(obj, file)


def _do_once(verb: str, action: Callable[[], None], per_node: bool) -> None:
    name = f"{verb} per node" if per_node else verb
    barrier(name)
    try:
        if (local_rank() if per_node else rank()) == 0:
            action()
    except Exception as error:
        with contextlib.suppress(ExchangeError):
            gather_as(name, f"{type(error).__name__}: {error}"[:_CAUSE_CHARACTERS])
        raise
    for culprit, cause in enumerate(gather_as(name, None)):
        if cause is not None:
            raise ExchangeError(f"rank {culprit} could not {verb} the checkpoint: {cause}")
