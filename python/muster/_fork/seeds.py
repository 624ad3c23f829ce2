"""The random state of a worker: fresh, or from the seed that all workers share."""

from __future__ import annotations

import os
import sys
from importlib.util import find_spec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

VARIABLE = "MUSTER_SEED"

# Each module with a global generator, and the function that seeds it.
_SEEDERS = {"random": "seed", "numpy.random": "seed", "torch": "manual_seed"}


def plant() -> None:
    """Seeds the generators that exist. With a common seed, the others get it when imported."""
    common = os.environ.get(VARIABLE)
    for name, seeder in _SEEDERS.items():
        if name in sys.modules:
            getattr(sys.modules[name], seeder)(int(common) if common else _fresh(name))
    if common:
        sys.meta_path.insert(0, _SeedOnImport(int(common), set(_SEEDERS) - set(sys.modules)))


def _fresh(name: str) -> int | None:
    """None lets the generator draw as much entropy as it can hold, which torch cannot do."""
    return int.from_bytes(os.urandom(8), "big") if name == "torch" else None


class _SeedOnImport:
    def __init__(self, seed: int, awaited: set[str]) -> None:
        self._seed = seed
        self._awaited = awaited
        self._is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._awaited or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = find_spec(name)
        finally:
            self._is_searching = False
        if spec is None or spec.loader is None:
            return None
        load = spec.loader.exec_module

        def load_then_seed(module: ModuleType) -> None:
            load(module)
            if module.__name__ in self._awaited:
                self._awaited.remove(module.__name__)
                getattr(module, _SEEDERS[module.__name__])(self._seed)

        vars(spec.loader)["exec_module"] = load_then_seed
        return spec
