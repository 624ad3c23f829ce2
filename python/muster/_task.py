"""How the function reaches the workers of `spawn`, and how its result comes back."""

from __future__ import annotations

import atexit
import contextlib
import glob
import json
import multiprocessing.spawn
import os
import pickle
import sys
import traceback
from types import ModuleType
from typing import Any, Callable, Iterator, NamedTuple

from . import _storage
from ._collectives import finish
from ._errors import JobError
from ._fork import seeds
from ._place import attempt, local_rank, rank

# The workers run a script like any other, so a framework may wrap it like any other.
_SCRIPT = """\
import sys

sys.path += [entry for entry in [{home!a}] if entry not in sys.path]
from muster._task import Folder

Folder({folder!a}).work(prints_errors={prints_errors})
"""


class Task(NamedTuple):
    fn: Callable[..., object]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Raised(NamedTuple):
    """The exception that ended one worker."""

    summary: str
    traceback: str


class _Inheritance(NamedTuple):
    task: Task
    main: ModuleType
    argv: list[str]


# What forked workers find in their memory, by the path of their folder.
_inheritances: dict[str, _Inheritance] = {}


class Folder:
    """The private directory of one call of `spawn`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._task = os.path.join(path, "task.pickle")
        self.script = os.path.join(path, "muster_spawn.py")
        self.report = os.path.join(path, "report.json")

    def result(self, attempt: int) -> str:
        return os.path.join(self.path, f"result-{attempt}")

    def _error_file(self, attempt: int, rank: int) -> str:
        """muster reads this file too, by the same name, when it is given `--caller-errors`."""
        return os.path.join(self.path, f"error-{attempt}-{rank}.json")

    def read_errors(self) -> dict[tuple[int, int], Raised]:
        """What this node's workers raised, in order of attempt and rank."""
        errors = {}
        for name in glob.glob(os.path.join(glob.escape(self.path), "error-*.json")):
            # A worker can be killed while it writes.
            with open(name, encoding="utf-8") as file, contextlib.suppress(ValueError):
                record = json.load(file)
                error = record["message"]
                place = (record["attempt"], record["rank"])
                errors[place] = Raised(error["message"], error["extraInfo"]["py_callstack"])
        return dict(sorted(errors.items()))

    @contextlib.contextmanager
    def holding(self, task: Task, *, is_inherited: bool, prints_errors: bool) -> Iterator[None]:
        """Keeps the task where the workers will find it."""
        home = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        with open(self.script, "w") as script:
            script.write(_SCRIPT.format(home=home, folder=self.path, prints_errors=prints_errors))
        if is_inherited:
            _inheritances[self.path] = _Inheritance(task, sys.modules["__main__"], sys.argv)
        else:
            self._pickle(task)
        try:
            yield
        finally:
            _inheritances.pop(self.path, None)

    def _pickle(self, task: Task) -> None:
        main = sys.modules["__main__"]
        cure = 'define it at the top level of a file, or pass start_method="fork"'
        if getattr(task.fn, "__module__", "") == "__main__" and not hasattr(main, "__file__"):
            raise JobError(f"a new interpreter cannot import {task.fn!r}; {cure}")
        with open(self._task, "wb") as file:
            pickle.dump(_describe_caller(main), file)
            try:
                pickle.dump(task, file, pickle.HIGHEST_PROTOCOL)
            except (AttributeError, TypeError, pickle.PicklingError) as error:
                message = f"cannot pickle the function or an argument ({error}); {cure}"
                raise JobError(message) from error

    def work(self, *, prints_errors: bool) -> None:
        """The life of one worker."""
        # Exit handlers run in reverse, so this follows those in which workers wait for one another.
        atexit.register(finish)
        try:
            fn, args, kwargs = self._receive()
            result = None
            try:
                result = fn(*args, **kwargs)
            except SystemExit as stop:
                if stop.code not in (None, 0):
                    raise
            _storage.run_pending_work()
            if local_rank() == 0:
                _storage.dump(result, self.result(attempt()))
        except BaseException as error:
            atexit.unregister(finish)
            if not isinstance(error, Exception):
                raise
            text = self._record(error)
            if prints_errors:
                sys.stderr.write(text)
            sys.exit(1)

    def _receive(self) -> Task:
        if self.path in _inheritances:
            task, sys.modules["__main__"], sys.argv = _inheritances[self.path]
            return task
        with open(self._task, "rb") as file:
            multiprocessing.spawn.prepare(pickle.load(file))
            task = Task(*pickle.load(file))
        if seeds.VARIABLE in os.environ:
            seeds.plant()
        return task

    def _record(self, error: Exception) -> str:
        """Leaves the exception for muster and the caller, and returns its traceback."""
        below_work = error.__traceback__ and error.__traceback__.tb_next
        text = _encodable("".join(traceback.format_exception(type(error), error, below_work)))
        # A SyntaxError's name comes after its place, which is indented.
        lines = "".join(traceback.format_exception_only(type(error), error)).splitlines()
        summary = _encodable(next((line for line in lines if not line.startswith(" ")), ""))
        message = {"message": summary, "extraInfo": {"py_callstack": text}}
        with open(self._error_file(attempt(), rank()), "w", encoding="utf-8") as file:
            json.dump({"attempt": attempt(), "rank": rank(), "message": message}, file)
        return text


def _encodable(text: str) -> str:
    """Escapes lone surrogates, as stderr would."""
    return text.encode("utf-8", "backslashreplace").decode("utf-8")


def _describe_caller(main: ModuleType) -> dict[str, Any]:
    """What multiprocessing needs to import the caller's script again, without its main block."""
    search_path = [os.path.abspath(entry) for entry in sys.path]
    description: dict[str, Any] = {"sys_path": search_path, "sys_argv": sys.argv}
    if main.__spec__ is not None:
        description["init_main_from_name"] = main.__spec__.name
    elif os.path.isfile(getattr(main, "__file__", "")):
        description["init_main_from_path"] = os.path.abspath(str(main.__file__))
    return description
