"""Imports one module, and finds out what its import depended on."""

from __future__ import annotations

import builtins
import contextlib
import os
import sys
import weakref
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from typing import Any, Iterator, Sequence

from .._probe.imports import changed_names, is_installed, variables

_STANDARD_LIBRARY = os.path.dirname(os.__file__)


class Unfit(BaseException):
    """An import cannot be done ahead. No package's `except Exception` catches this."""


class _Value(str):
    """A variable's value, of which one can tell whether anybody has kept it."""


class _ListedName(str):
    """A variable's name that came from going through them all."""


class Trace:
    def __init__(self) -> None:
        self.read_variables: set[str] = set()
        # Whether it went through all variables, as in a search for a prefix.
        self.has_listed_variables = False
        # The top-level names that it looked for on `sys.path`, whether it found them or not.
        self.searched: set[str] = set()
        # The top-level names in its import statements.
        self.used: set[str] = set()
        self.modules: list[str] = []
        # Compiled code reads variables unseen, and cannot be imported a second time.
        self.has_compiled_code = False
        self.users_module: str | None = None


def import_traced(name: str, users_paths: Sequence[str]) -> Trace:
    trace, known, environment = Trace(), set(sys.modules), variables()
    with _tracing_variables(trace), _tracing_imports(trace, users_paths):
        import_module(name)
    if trace.users_module:
        raise _imports_users_module(trace)
    # A variable that the import set would have had that value in a cold start, whatever it was.
    trace.read_variables |= changed_names(environment, variables())
    trace.modules = [module for module in list(sys.modules) if module not in known]
    files = filter(is_installed, map(file_of, trace.modules))
    trace.has_compiled_code |= any(file.endswith(tuple(EXTENSION_SUFFIXES)) for file in files)
    return trace


def file_of(module: str) -> str:
    """Runs none of the module's code, as asking a lazy module for an attribute would."""
    try:
        file = object.__getattribute__(sys.modules.get(module), "__dict__").get("__file__")
    except AttributeError:
        return ""
    return file if isinstance(file, str) else ""


def top_level(module: str) -> str:
    return module.partition(".")[0]


@contextlib.contextmanager
def _replaced(owner: object, name: str, replacement: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        if getattr(owner, name) is replacement:
            setattr(owner, name, original)


@contextlib.contextmanager
def _tracing_variables(trace: Trace) -> Iterator[None]:
    kind = type(os.environ)
    get_item, iterate = kind.__getitem__, kind.__iter__
    listed: list[tuple[str, weakref.ref[_Value]]] = []

    def traced_get_item(environment: Any, name: Any) -> Any:
        if isinstance(name, _ListedName):
            # tqdm and fsspec go through all the variables. Only those that they keep count as read.
            kept = _Value(get_item(environment, name))
            listed.append((str(name), weakref.ref(kept)))
            return kept
        if isinstance(name, (str, bytes)):
            trace.read_variables.add(os.fsdecode(name))
        return get_item(environment, name)

    def traced_iterate(environment: Any) -> Any:
        trace.has_listed_variables = True
        return (
            map(_ListedName, iterate(environment))
            if environment is os.environ
            else iterate(environment)
        )

    with contextlib.ExitStack() as stack:
        stack.enter_context(_replaced(kind, "__getitem__", traced_get_item))
        stack.enter_context(_replaced(kind, "__iter__", traced_iterate))
        yield
    trace.read_variables.update(name for name, value in listed if value() is not None)


@contextlib.contextmanager
def _tracing_imports(trace: Trace, users_paths: Sequence[str]) -> Iterator[None]:
    import_statement, finder = builtins.__import__, _Finder(trace, users_paths)
    libraries = _installed_libraries()

    def traced_import(name: str, *arguments: Any, **keywords: Any) -> Any:
        trace.used.add(top_level(name))
        return import_statement(name, *arguments, **keywords)

    sys.meta_path.insert(0, finder)
    try:
        with _replaced(builtins, "__import__", traced_import):
            yield
    finally:
        sys.meta_path.remove(finder)
    trace.has_compiled_code = bool(_installed_libraries() - libraries)


def _installed_libraries() -> set[bytes]:
    """Those that `ctypes` has loaded are among them."""
    with open("/proc/self/maps", "rb") as maps:
        paths = {line.split(maxsplit=5)[-1] for line in maps if b".so" in line}
    return {path for path in paths if not path.startswith(os.fsencode(_STANDARD_LIBRARY + "/lib-"))}


class _Finder:
    """Stops an import before it runs any of the user's own code."""

    def __init__(self, trace: Trace, users_paths: Sequence[str]) -> None:
        self._trace = trace
        self._users_paths = users_paths
        self._is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> None:
        if path is not None or self._is_searching:
            return
        self._trace.searched.add(name)
        self._is_searching = True
        try:
            finders = (it for it in list(sys.meta_path) if hasattr(it, "find_spec"))
            spec = next(filter(None, (it.find_spec(name, None) for it in finders)), None)
        finally:
            self._is_searching = False
        if spec is not None and self._is_users(spec):
            self._trace.users_module = name
            raise _imports_users_module(self._trace)

    def _is_users(self, spec: ModuleSpec) -> bool:
        file = spec.origin if spec.has_location and spec.origin else ""
        if not file or is_installed(file) or file.startswith(_STANDARD_LIBRARY):
            return False
        # A package may write a module, and add its directory to the path.
        generated = (entry for entry in sys.path if entry not in self._users_paths)
        return not file.startswith(tuple(os.path.join(entry, "") for entry in generated))


def _imports_users_module(trace: Trace) -> Unfit:
    return Unfit(f"it imports {trace.users_module}, which is not an installed package")
