"""Brings what a forked worker inherited into line with what a new interpreter would have."""

from __future__ import annotations

import faulthandler
import io
import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

from . import seeds


def worker(assignments: dict[str, str], removals: list[str]) -> None:
    """Takes the variables in which this worker differs from the server."""
    for name in removals:
        os.environ.pop(name, None)
    os.environ.update(assignments)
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
