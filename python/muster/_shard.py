"""Dividing a dataset between the workers."""

from __future__ import annotations

from typing import Any, Literal, Protocol, Sequence, TypeVar, overload

from ._place import rank, world_size

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Indexable(Protocol[T_co]):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> T_co: ...


class Shard(Sequence[T]):
    """One worker's items of a dataset. It copies nothing, and a `DataLoader` accepts it."""

    def __init__(self, dataset: Indexable[T], positions: range) -> None:
        self.dataset = dataset
        self._positions = positions
        self._total = len(dataset)

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, index: int) -> T: ...

    @overload
    def __getitem__(self, index: slice) -> Shard[T]: ...

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Shard(self.dataset, self._positions[index])
        return self.dataset[self._positions[index] % self._total]


def shard(dataset: Indexable[T], *, remainder: Literal["pad", "drop", "keep"] = "pad") -> Shard[T]:
    """Returns this worker's share: every `world_size()`-th item, from the `rank()`-th.

    Workers that take different numbers of steps hang in their collectives. So where the items do
    not divide evenly, "pad" repeats the first few and "drop" leaves out the last few. "keep" gives
    every item out exactly once, as an evaluation needs.
    """
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise TypeError(
            f"a {type(dataset).__name__} has no length or no indexes, so the workers' shares "
            "could not be made equal; divide it yourself by muster.rank() and muster.world_size()"
        )
    total, workers = len(dataset), world_size()
    ends = {"pad": total + -total % workers, "drop": total - total % workers, "keep": total}
    if remainder not in ends:
        raise ValueError(f"remainder is {remainder!r}; choose from 'pad', 'drop' and 'keep'")
    return Shard(dataset, range(rank(), ends[remainder], workers))
