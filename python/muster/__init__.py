"""muster from Python: start workers with `spawn`, and let them agree on small things.

Every helper also works in a plain process, which is rank 0 in a world of one.
"""

from __future__ import annotations

from importlib import import_module

from ._errors import ExchangeError, JobError
from ._place import attempt, is_distributed, local_rank, rank, sampler_kwargs, world_size

__all__ = [
    "ExchangeError",
    "JobError",
    "Shard",
    "all_agree",
    "all_gather",
    "attempt",
    "barrier",
    "broadcast",
    "finish",
    "is_distributed",
    "local_rank",
    "rank",
    "reduce",
    "remove",
    "sampler_kwargs",
    "save",
    "shard",
    "spawn",
    "world_size",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._checkpoints import remove, save
    from ._collectives import all_agree, all_gather, barrier, broadcast, finish, reduce
    from ._shard import Shard, shard
    from ._spawn import spawn
else:
    # These load at their first use, so that `import muster` costs next to nothing.
    _HOMES = {
        "._checkpoints": ("remove", "save"),
        "._collectives": ("all_agree", "all_gather", "barrier", "broadcast", "finish", "reduce"),
        "._shard": ("Shard", "shard"),
        "._spawn": ("spawn",),
    }

    def __getattr__(name):
        for home, names in _HOMES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(home, __name__), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
