"""Adapts a framework's module when the program imports it, and imports no framework itself.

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


class _Finder:
    def __init__(self, name: str, adapt: Callable[[ModuleType], None]) -> None:
        self._name, self._adapt = name, adapt

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == self._name else None
        if spec is None or spec.loader is None:
            return None
        load = spec.loader.exec_module

        def load_then_adapt(module: ModuleType) -> None:
            load(module)
            self._adapt(module)

        vars(spec.loader)["exec_module"] = load_then_adapt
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


def _install(variable: str, name: str, adapt: Callable[[ModuleType], None]) -> None:
    if variable in os.environ:
        sys.meta_path.insert(0, _Finder(name, adapt))
        # A forked notebook runs this file late.
        if name in sys.modules:
            adapt(sys.modules[name])
    _run_hidden_sitecustomize()
