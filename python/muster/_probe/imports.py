"""Learns which installed packages a worker imports, so that a standby can import them ahead.

A *step* is one import of an installed module by anything but another such import. It comes with
what the script had changed by then, since the module may have read that.
"""

from __future__ import annotations

import _thread
import os
import sys
from _frozen_importlib import _module_locks  # type: ignore[attr-defined]
from _frozen_importlib_external import PathFinder
from _weakref import ref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import FrameType

_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/accel", "/dev/vfio/", "/dev/neuron")
_MAX_STEPS = 2000


def is_installed(path: str) -> bool:
    """An editable install is not, since its files are the user's own."""
    return "/site-packages/" in path or "/dist-packages/" in path


def has_device() -> bool:
    """Whether this process has opened an accelerator."""
    for descriptor in os.listdir("/proc/self/fd"):
        try:
            if os.readlink(f"/proc/self/fd/{descriptor}").startswith(_DEVICES):
                return True
        except OSError:
            continue
    return False


def variables() -> dict[bytes, bytes]:
    """A copy of the environment, some ten times as fast as `os.environ.copy()`."""
    return dict(vars(os.environ)["_data"])


def changed_names(before: dict[bytes, bytes], after: dict[bytes, bytes]) -> set[str]:
    return {os.fsdecode(name) for name, _ in before.items() ^ after.items()}


class ImportRecorder:
    """A finder that finds nothing."""

    def __init__(self) -> None:
        self._thread = _thread.get_ident()
        self._steps: list[dict[str, object]] = []
        self._taken = 0
        # The import lock of the step that is under way. It dies as the import ends.
        self._lock: object = None
        # As the last step left them.
        self._variables = variables()
        self._changed: set[str] = set()
        self._path: list[str] = []
        self._added_paths: list[str] = []
        sys.meta_path.insert(0, self)

    def take(self) -> list[dict[str, object]]:
        """The steps that have ended since the last call."""
        steps = self._steps[self._taken :]
        self._taken += len(steps)
        return steps

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> None:
        try:
            if self._lock is None and _thread.get_ident() == self._thread:
                self._begin(name, path)
        except Exception:
            self._thread = 0

    def _begin(self, name: str, path: Sequence[str] | None) -> None:
        # Without a lock, the caller only asks whether the module exists.
        if name not in _module_locks or len(self._steps) == _MAX_STEPS:
            return
        spec = PathFinder.find_spec(name, path)
        if spec is None or not is_installed(spec.origin or ""):
            return
        self._changed |= changed_names(self._variables, variables())
        known = {*self._path, *self._added_paths}
        self._added_paths += [str(entry) for entry in sys.path if entry not in known]
        had_device = has_device()
        step = {
            "module": name,
            "is_direct": _is_in_users_statement(sys._getframe(2)),
            "changed_variables": sorted(self._changed),
            "paths": list(self._added_paths),
        }

        def end(_: object) -> None:
            self._lock, self._variables, self._path = None, variables(), list(sys.path)
            if name in sys.modules:
                self._steps.append({**step, "opens_device": not had_device and has_device()})

        self._lock = ref(_module_locks[name](), end)


def _is_in_users_statement(innermost: FrameType) -> bool:
    frame: FrameType | None = innermost
    while frame is not None and frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    file = frame.f_code.co_filename if frame is not None else ""
    return not is_installed(file) and not file.endswith("importlib/__init__.py")
