"""Runs a plugin's logic in an ordinary Python, without a build. Import this before the plugin.

The manifest is not enforced here. `muster plugin test`, which goes through the sandbox, does that.
"""

from __future__ import annotations

import fnmatch
import importlib
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_PROJECT = Path(__file__).parent
_bindings = tempfile.TemporaryDirectory()
_is_platform = re.search(r"""(?m)^kind *= *["']platform""", (_PROJECT / "plugin.toml").read_text())
_world = ["--world", "platform" if _is_platform else "framework"]
subprocess.run(
    [
        "componentize-py",
        "--quiet",
        "--wit-path",
        str(_PROJECT / "wit"),
        *_world,
        "bindings",
        _bindings.name,
    ],
    check=True,
)
sys.path.insert(0, _bindings.name)
_contract: Any = importlib.import_module("wit_world.imports")
for _name in ("surroundings", "types", "platform_types" if _is_platform else "framework_types"):
    importlib.import_module(f"wit_world.imports.{_name}")
_nodes: list[Node] = []


@dataclass
class Node:
    """A node that exists only as data."""

    hostname: str = "node"
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    addresses: list[str] = field(default_factory=list)
    cpus: int = 1
    gpus: int = 0

    def call(self, method: Any, *arguments: object) -> Any:
        """Calls `detect`, `prefer` or `plan` on this node. A refusal is raised as a Refusal."""
        _nodes.append(self)
        try:
            return method(*arguments)
        except importlib.import_module("componentize_py_types").Err as error:
            refusal = importlib.import_module("muster_sdk").Refusal
            raise refusal(error.value.location, error.value.cause, error.value.remedy) from None
        finally:
            _nodes.pop()


def request(options: dict[str, str] | None = None, settings: dict[str, str] | None = None) -> Any:
    """A request with these options and `--set` values, and no command."""
    pairs = [list((given or {}).items()) for given in (options, settings)]
    return _contract.types.Request(None, False, "python3", *pairs, extra=[])


def _list_directory(path: str) -> list[str] | None:
    prefix = path.rstrip("/") + "/"
    below = [file[len(prefix) :] for file in _nodes[-1].files if file.startswith(prefix)]
    return sorted({"".join(rest.partition("/")[:2]) for rest in below if rest}) if below else None


def _devices() -> Any:
    kinds, count = _contract.surroundings.DeviceKind, _nodes[-1].gpus
    return _contract.surroundings.Devices(kinds.CUDA if count else kinds.NONE, count, [], [])


_stderr = sys.stderr
vars(_contract.surroundings).update(
    variable=lambda name: _nodes[-1].env.get(name),
    variables=lambda pattern: sorted(
        pair for pair in _nodes[-1].env.items() if fnmatch.fnmatchcase(pair[0], pattern)
    ),
    read_file=lambda path: _nodes[-1].files.get(path),
    list_directory=_list_directory,
    metadata=lambda key: _nodes[-1].metadata.get(key),
    hostname=lambda: _nodes[-1].hostname,
    addresses=lambda: _nodes[-1].addresses,
    cpu_count=lambda: _nodes[-1].cpus,
    list_devices=_devices,
    log=lambda message: print(message, file=_stderr),
)
