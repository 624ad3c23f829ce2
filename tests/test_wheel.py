"""`pip install .` gives the package and the binary."""

import os
import subprocess
import sys
from pathlib import Path

from conftest import REPOSITORY, needs
from python_job import start_python

pytestmark = needs("maturin")


def test_one_install_gives_a_typed_package_that_finds_its_binary(muster, tmp_path):
    # The other tests' build of the binary, since a release build takes many minutes.
    build = {"MATURIN_PEP517_ARGS": "--profile dev --compression-method stored"}
    build["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    install = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-index"]
    subprocess.run([*install, "--target", tmp_path, REPOSITORY], env=os.environ | build, check=True)

    assert (tmp_path / "muster/py.typed").exists()
    source = """
import importlib.metadata, muster
assert importlib.metadata.requires("muster-launch") is None
print("muster", importlib.metadata.version("muster-launch"))
print(muster.spawn(lambda: muster.reduce(muster.rank() + 1), nprocs=2))
"""
    run = start_python(muster, "-c", source, env={"PYTHONPATH": str(tmp_path), "PATH": "/nowhere"})
    version = muster("--version").stdout.partition(" (")[0]
    assert run.finish().exited(0).stdout == f"{version}\n3\n"
