"""This process's place in the job."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_TORCHRUN = ("RANK", "LOCAL_RANK", "WORLD_SIZE")


def rank() -> int:
    """This worker's number in the job, from 0."""
    return _read("RANK", 0)


def local_rank() -> int:
    """This worker's number on its node, from 0."""
    return _read("LOCAL_RANK", 0)


def world_size() -> int:
    """The number of workers in the job."""
    return _read("WORLD_SIZE", 1)


def attempt() -> int:
    """How many times the job has been restarted."""
    return int(os.environ.get("MUSTER_ATTEMPT", 0))


def is_distributed() -> bool:
    """Whether the job has more than one worker."""
    return world_size() > 1


def sampler_kwargs() -> dict[str, Any]:
    """`num_replicas` and `rank`, as `torch.utils.data.DistributedSampler` takes them."""
    return {"num_replicas": world_size(), "rank": rank()}


def _read(name: str, alone: int) -> int:
    if "MUSTER_RANK" in os.environ:
        return int(os.environ.get(f"MUSTER_{name}", alone))
    # Under torchrun, every worker taking itself for the only one would be a silent fault.
    if all(variable in os.environ for variable in _TORCHRUN):
        return int(os.environ[name])
    return alone
