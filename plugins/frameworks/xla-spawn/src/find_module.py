"""Exits 0 if the module named by the first argument is installed.

It imports nothing: importing torch_xla takes seconds and may start its runtime.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec


def is_installed(module: str) -> bool:
    package, *submodules = module.split(".")
    spec = find_spec(package)
    for name in submodules:
        if spec is None:
            break
        spec = PathFinder.find_spec(name, list(spec.submodule_search_locations or []))
    return spec is not None


if __name__ == "__main__":
    sys.exit(0 if is_installed(sys.argv[1]) else 1)
