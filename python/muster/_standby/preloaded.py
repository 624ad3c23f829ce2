"""The imports that were done ahead, and whether each still gives what a cold start would."""

from __future__ import annotations

import _thread
import os
import sys
from importlib.machinery import PathFinder
from typing import Any, Collection, Dict, Iterable, NamedTuple

from .._fork import hazards
from .._probe.imports import has_device, is_installed
from .tracing import Trace, Unfit, file_of, import_traced, top_level

# One step, as `_probe/imports.py` has learnt it.
Step = Dict[str, Any]


class Import(NamedTuple):
    module: str
    is_direct: bool
    trace: Trace

    def conflict(
        self,
        script_variables: Collection[str] = (),
        script_paths: Collection[str] = (),
        launch_variables: Collection[str] = (),
    ) -> str | None:
        """Why this import might have gone differently after these changes.

        A script sets a variable for some library to read, so compiled code is taken to read any.
        What muster changes between attempts is only known to matter if Python code has read it.
        """
        trace = self.trace
        may_read_any = trace.has_compiled_code or trace.has_listed_variables
        for name in sorted(script_variables):
            if may_read_any or name in trace.read_variables:
                return f"the script sets {name} before that import"
        for name in sorted(trace.read_variables.intersection(launch_variables)):
            return f"it reads {name} as it is imported"
        shadowed = _found_in(script_paths, trace.searched)
        return shadowed and f"the script's sys.path has a {shadowed} of its own"


class Preloaded:
    def __init__(self) -> None:
        """Call this once `sys.path` is the program's."""
        self.imports: list[Import] = []
        self._path = list(sys.path)
        self._packages = self._list_packages()
        self._files: dict[str, tuple[int, ...]] = {}
        self._own_modules = {name for name in sys.modules if "." not in name and file_of(name)}

    def add(self, step: Step, varying: Collection[str]) -> None:
        """Raises `Unfit`, after which this process is of no use."""
        before = _process_state()
        try:
            trace = import_traced(step["module"], self._path)
        except (Exception, SystemExit) as error:
            raise Unfit(f"importing it alone raises {type(error).__name__}") from None
        done = Import(step["module"], step["is_direct"], trace)
        added_paths = [entry for entry in step["paths"] if entry not in sys.path]
        started = "a device" if has_device() else hazards.find()
        changed = next((name for name, it in _process_state().items() if before[name] != it), None)
        reason = (
            (started and f"it initialises {started}")
            or (changed and f"it changes {changed}")
            or done.conflict(step["changed_variables"], added_paths, varying)
        )
        if reason:
            raise Unfit(reason)
        self.imports.append(done)
        self._files.update((file, _stamp(file)) for file in map(file_of, trace.modules) if file)

    def check_files(self) -> None:
        """Raises `Unfit` if a cold start would now find other files."""
        if self._list_packages() != self._packages:
            raise Unfit("a package has been installed, upgraded or removed")
        for file, stamp in self._files.items():
            if _stamp(file) != stamp:
                raise Unfit(f"{file} has changed")
        searched = self._own_modules.union(*(it.trace.searched for it in self.imports))
        library = os.path.dirname(os.__file__)
        users_paths = [
            it for it in self._path if not is_installed(it + "/") and not it.startswith(library)
        ]
        shadowed = _found_in(users_paths, searched - {"sitecustomize", "usercustomize"})
        if shadowed:
            raise Unfit(f"the script has a {shadowed} of its own")

    def forget(self, done: Import) -> bool:
        """Lets the script import it afresh, if that is as good as a first import."""
        packages = set(map(top_level, done.trace.modules)) - _standard_modules(done.trace.modules)
        others = [other.trace for other in self.imports if other is not done]
        later = [other.trace for other in self.imports[self.imports.index(done) + 1 :]]
        if (
            done.trace.has_compiled_code
            or any(packages & set(map(top_level, other.modules)) for other in others)
            or any(packages & other.used for other in later)
        ):
            return False
        for module in done.trace.modules:
            if top_level(module) in packages:
                sys.modules.pop(module, None)
        return True

    def _list_packages(self) -> list[set[str]]:
        installed = (entry for entry in self._path if is_installed(entry + "/"))
        return [set(_list(entry)) - {"__pycache__"} for entry in installed]


def _standard_modules(modules: Iterable[str]) -> set[str]:
    tops = set(map(top_level, modules))
    return tops - {top_level(module) for module in modules if is_installed(file_of(module))}


def _process_state() -> dict[str, object]:
    """What an import may change that a script would notice, were it changed before its turn."""
    root_logger = getattr(sys.modules.get("logging"), "root", None)
    return {
        "the working directory": os.getcwd(),
        "the root logger": list(getattr(root_logger, "handlers", [])),
        "the number of threads": _thread._count(),
    }


def _found_in(directories: Collection[str], names: set[str]) -> str | None:
    for directory in directories:
        for name in names.intersection(map(top_level, _list(directory))):
            sys.path_importer_cache.pop(directory or os.getcwd(), None)
            spec = PathFinder.find_spec(name, [directory])
            if spec is not None and spec.has_location:
                return name
    return None


def _list(directory: str) -> list[str]:
    try:
        return os.listdir(directory or ".")
    except OSError:
        return []


def _stamp(file: str) -> tuple[int, ...]:
    try:
        status = os.stat(file)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns
