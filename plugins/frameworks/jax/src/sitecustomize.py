"""Makes a bare jax.distributed.initialize() honour JAX_NUM_PROCESSES and JAX_PROCESS_ID.

JAX reads no variable of its own for either, and would take them from whatever Slurm or MPI
variables it finds. JAX is not imported here: its public function is wrapped when the program
imports it, and the arguments that the program passes always win.

Every Python process below a worker loads this file, so it imports little.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import ModuleType


def _with_defaults(real: Callable[..., object]) -> Callable[..., object]:
    import functools
    import inspect

    signature = inspect.signature(real)

    @functools.wraps(real)
    def initialize(*args: object, **kwargs: object) -> object:
        given = dict(signature.bind(*args, **kwargs).arguments)
        if "JAX_NUM_PROCESSES" not in os.environ or "JAX_PROCESS_ID" not in os.environ:
            return real(**given)
        defaults = {
            "num_processes": int(os.environ["JAX_NUM_PROCESSES"]),
            "process_id": int(os.environ["JAX_PROCESS_ID"]),
            "cluster_detection_method": "deactivate",
        }
        for name, value in defaults.items():
            if given.get(name) is None and name in signature.parameters:
                given[name] = value
        return real(**given)

    return initialize


def _wrap(module: ModuleType) -> None:
    vars(module)["initialize"] = _with_defaults(module.initialize)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "jax.distributed" else None
        if spec is None or spec.loader is None:
            return None
        load = spec.loader.exec_module

        def load_then_wrap(module: ModuleType) -> None:
            load(module)
            _wrap(module)

        vars(spec.loader)["exec_module"] = load_then_wrap
        return spec


def _run_hidden_sitecustomize() -> None:
    """Python loads only the first sitecustomize that it finds, so run the next one too."""
    here = os.path.dirname(os.path.realpath(__file__))
    directories = [os.path.realpath(entry) for entry in sys.path]
    later = directories[directories.index(here) + 1 :] if here in directories else []
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in later if entry != here])
    if spec is not None and spec.loader is not None:
        from importlib.util import module_from_spec

        spec.loader.exec_module(module_from_spec(spec))


# A fork server has no JAX_PROCESS_ID, which only its forks get. A forked notebook runs this late.
if "JAX_NUM_PROCESSES" in os.environ:
    sys.meta_path.insert(0, _Finder())
    if "jax.distributed" in sys.modules:
        _wrap(sys.modules["jax.distributed"])
_run_hidden_sitecustomize()
