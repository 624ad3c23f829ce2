"""Imports a framework and counts its devices, for `muster doctor`.

The arguments are the module's name and, if there are devices to count, an expression that counts
them. The answer is one JSON object on stdout, and all else goes to stderr.
"""

import sys

# `python -c` searches the working directory first, which a worker's script does not.
if sys.path[:1] == [""]:
    del sys.path[0]

import importlib  # noqa: E402
import json  # noqa: E402
import os  # noqa: E402


def examine(name: str, count_devices: str = "None") -> "dict[str, object]":
    package = name.partition(".")[0]
    try:
        module = importlib.import_module(name)
        version = str(getattr(module, "__version__", ""))
        devices = eval(count_devices, {package: sys.modules[package]})
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name in (name, package):
            return {"outcome": "missing"}
        return {"outcome": "raised", "error": f"{type(error).__name__}: {error}"}
    return {"outcome": "imported", "version": version, "devices": devices}


with os.fdopen(os.dup(1), "w") as answer:
    os.dup2(2, 1)
    json.dump(examine(*sys.argv[1:]), answer)
