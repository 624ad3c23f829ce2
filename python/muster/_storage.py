"""Objects in files: whole or not at all, and with their tensors on the CPU."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
from importlib import import_module
from typing import IO, Any, Iterator

# The protocol that torch.load reads with weights_only.
_TORCH_PROTOCOL = 2
_ZIP_MAGIC = b"PK"


class Pickler(pickle.Pickler):
    """Moves each tensor to the CPU, however deep it lies. `torch.save` finds it by this name."""

    def reducer_override(self, obj: Any) -> Any:
        if _is(obj, "torch", "Tensor") and obj.device.type not in ("cpu", "meta"):
            moved = obj.detach().cpu()
            if _is(obj, "torch.nn", "Parameter"):
                moved = sys.modules["torch.nn"].Parameter(moved, obj.requires_grad)
            return moved.__reduce_ex__(_TORCH_PROTOCOL)
        if _is(obj, "jax", "Array") or _is(obj, "tensorflow", "Tensor", "Variable"):
            # Loading one would start its runtime in the caller, which could then fork no more.
            return import_module("numpy").asarray(obj).__reduce__()
        return NotImplemented


def _is(obj: object, module: str, *classes: str) -> bool:
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(obj, tuple(getattr(loaded, c) for c in classes))


def run_pending_work() -> None:
    """torch_xla is lazy, so one worker reading a tensor would wait alone in a collective."""
    xla = sys.modules.get("torch_xla.core.xla_model")
    if xla is not None and getattr(sys.modules["_XLAC"], "_xla_runtime_is_initialized", bool)():
        xla.mark_step()


def torch_save(obj: object, file: IO[bytes], protocol: int = _TORCH_PROTOCOL) -> None:
    this_module = sys.modules[__name__]
    import_module("torch").save(obj, file, pickle_module=this_module, pickle_protocol=protocol)


def dump(obj: object, path: str) -> None:
    """Stores any object for `load`. torch's format needs no second copy of a tensor in memory."""
    with replacing(path, is_durable=False) as file:
        if "torch" in sys.modules:
            torch_save(obj, file, pickle.HIGHEST_PROTOCOL)
        else:
            Pickler(file, pickle.HIGHEST_PROTOCOL).dump(obj)


def load(path: str) -> Any:
    """Only for what this user's own worker stored on this node: a pickle can run code."""
    with open(path, "rb") as file:
        if not file.peek().startswith(_ZIP_MAGIC):
            return pickle.load(file)
    return import_module("torch").load(path, map_location="cpu", pickle_module=pickle)


def name_beside(path: str) -> str:
    """A hidden name in the same directory, unique even among nodes that share it."""
    return os.path.join(os.path.dirname(path), f".muster-{os.urandom(8).hex()}")


@contextlib.contextmanager
def replacing(path: str, *, is_durable: bool) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` if the block ends well, and otherwise vanishes."""
    draft = name_beside(path)
    try:
        with open(draft, "xb") as file:
            yield file
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.remove(draft)
        raise
