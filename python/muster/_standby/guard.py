"""Checks each import that was done ahead again, when the script reaches its import statement.

What the script changes before an import is learnt from an earlier attempt. This is for a script
that does otherwise after a restart, or was edited meanwhile.
"""

from __future__ import annotations

import builtins
import os
import sys
from typing import Any, Callable, NoReturn

from .._fork.server import ForkRequest
from .._probe.imports import changed_names, variables
from .preloaded import Import, Preloaded
from .tracing import top_level


class ImportGuard:
    """Stands in for `__import__` until the script has named every package that it named before."""

    def __init__(
        self,
        preloaded: Preloaded,
        imports: list[Import],
        order: ForkRequest,
        report: Callable[[Import, str], None],
    ) -> None:
        self._preloaded = preloaded
        self._imports = imports
        self._order = order
        self._report = report
        self._unnamed = {top_level(done.module) for done in imports if done.is_direct}
        self._variables, self._path = variables(), list(sys.path)
        self._process, self._directory = os.getpid(), os.getcwd()
        self._import = builtins.__import__
        if self._unnamed:
            builtins.__import__ = self

    def __call__(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        if top_level(name) in self._unnamed and os.getpid() == self._process:
            self._check(top_level(name))
        return self._import(name, *arguments, **keywords)

    def _check(self, package: str) -> None:
        self._unnamed.discard(package)
        if not self._unnamed and builtins.__import__ is self:
            builtins.__import__ = self._import
        changed = changed_names(self._variables, variables())
        added = [entry for entry in sys.path if entry not in self._path]
        for done in self._imports:
            reason = top_level(done.module) == package and done.conflict(changed, added)
            if reason:
                self._report(done, reason)
                if not self._preloaded.forget(done):
                    self._start_again()

    def _start_again(self) -> NoReturn:
        os.chdir(self._directory)
        environment = {os.fsdecode(name): os.fsdecode(it) for name, it in self._variables.items()}
        probe = self._order.set.get("MUSTER_PROBE")
        if probe:
            entries = probe.split(" ", 4)[-1], environment.get("PYTHONPATH")
            environment.update(MUSTER_PROBE=probe, PYTHONPATH=":".join(filter(None, entries)))
        os.execve(sys.executable, self._order.argv, environment)
