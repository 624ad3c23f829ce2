"""Brings what a forked worker inherited into line with what a new interpreter would have."""

from __future__ import annotations

import contextlib
import faulthandler
import io
import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

from . import seeds, title


def worker(assignments: dict[str, str], removals: list[str]) -> None:
    """Takes the variables in which this worker differs from the server."""
    variables(assignments, removals)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.isatty():
        sys.stdout.reconfigure(line_buffering=not sys.stdout.write_through)
    if os.environ.get("PYTHONFAULTHANDLER") and not sys.flags.ignore_environment:
        faulthandler.enable(2)
    if "PYTHONPATH" in assignments:
        _extend_path(assignments["PYTHONPATH"])
    threads = assignments.get("OMP_NUM_THREADS", "")
    if "torch" in sys.modules and threads.isdecimal() and int(threads) > 0:
        sys.modules["torch"].set_num_threads(int(threads))
    _tell_lightning_its_rank()
    seeds.plant()


def variables(assignments: dict[str, str], removals: list[str]) -> None:
    for name in removals:
        os.environ.pop(name, None)
    os.environ.update(assignments)


def introduce(command_line: list[str]) -> None:
    """Shows the worker in `ps`, and starts the probe, as `sitecustomize` does in a new Python."""
    if "MUSTER_RANK" in os.environ:
        title.show([*command_line, f"(rank {os.environ['MUSTER_RANK']})"])
    setting = os.environ.pop("MUSTER_PROBE", "")
    if setting:
        directory = setting.split(" ", 4)[-1]
        sys.path.insert(0, directory)
        with contextlib.suppress(Exception):
            __import__("_muster_probe").start(setting)
        sys.path.remove(directory)


def _extend_path(search_path: str) -> None:
    """Only a forked caller needs this: a server that muster starts has the path from the outset."""
    entries = [os.path.abspath(entry) for entry in search_path.split(os.pathsep)]
    added = [entry for entry in entries if entry not in sys.path]
    sys.path[:0] = added
    hook = PathFinder.find_spec("sitecustomize", added)
    if hook is not None and hook.loader is not None:
        hook.loader.exec_module(module_from_spec(hook))


def _tell_lightning_its_rank() -> None:
    """Lightning reads the rank as it is imported, so every worker would act as rank 0."""
    module = sys.modules.get("lightning_utilities.core.rank_zero")
    if module is not None:
        module.rank_zero_only.rank = int(os.environ["MUSTER_RANK"])
