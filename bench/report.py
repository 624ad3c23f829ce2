"""Figures and targets, as Markdown tables."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Sequence


@dataclass(frozen=True)
class Target:
    """A figure, usually a ratio within one run, and the bound that it should keep."""

    name: str
    value: float | None
    at_most: float | None = None
    at_least: float | None = None

    @property
    def is_met(self) -> bool:
        if self.value is None:
            return False
        if self.at_most is not None and self.value > self.at_most:
            return False
        return self.at_least is None or self.value >= self.at_least

    def row(self) -> list[str]:
        bounds = (("at most", self.at_most), ("at least", self.at_least))
        bound = ", ".join(f"{word} {number(limit)}" for word, limit in bounds if limit is not None)
        return [self.name, number(self.value), bound, "met" if self.is_met else "MISSED"]


def number(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,.0f}" if value == int(value) or abs(value) >= 100 else f"{value:.3g}"


def table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(heading, *rows)]
    lines = [heading, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def conclude(targets: Sequence[Target], load_before: float) -> int:
    """Prints the targets and how busy the machine was, and gives the exit status."""
    print("\n" + table(["target", "measured", "bound", ""], [target.row() for target in targets]))
    cpus, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
    print(f"\n{cpus} CPUs; load average {load_before:.1f} before, {load:.1f} after")
    return int(not all(target.is_met for target in targets))
