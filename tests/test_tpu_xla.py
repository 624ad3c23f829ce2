"""The xla framework with real torch_xla, on the CPU."""

import re
import sys
from pathlib import Path

import pytest
from conftest import REPOSITORY, other_python

XLA_SUM = Path(__file__).parent / "tpu" / "xla_sum.py"

AWAIT_BOTH = """
import glob, os, time

open(f"joined.{os.environ['RANK']}", "w").close()
while len(glob.glob("joined.*")) < 2:
    time.sleep(0.05)
"""


def test_two_workers_know_their_ordinals_and_reduce_over_gloo(muster, tmp_path):
    run = muster(
        *("run", "--framework", "xla", "-n", 2, "--python", other_python("xla")),
        *("--set", "precision=bf16", "--set", "debug=true", "--log-dir", tmp_path, XLA_SUM),
        env={"PJRT_LOCAL_PROCESS_RANK": "7", "PJRT_LOCAL_PROCESS_COUNT": "8"},
    ).exited(0)
    assert run.results == [
        {"rank": n, "index": n, "local_ordinal": n, "local_count": 2, "sum": 3, "rounded": 256}
        for n in range(2)
    ]
    assert "local ordinal 1, global ordinal 1" in run.stderr
    assert "Compilation Cause" in run.stdout + run.stderr
    assert "CompileTime" in (tmp_path / "xla-metrics-0.txt").read_text()


def test_the_manuals_snippet_runs_in_two_workers(muster, tmp_path):
    [snippet] = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/tpu.md").read_text(), re.S)
    script = tmp_path / "train.py"
    # A worker that left early would free the store's port for the other.
    script.write_text(f"from torch.nn import Identity as Model\n{snippet}{AWAIT_BOTH}")
    line = ("run", "--framework", "xla", "-n", 2, "--python", other_python("xla"), script)
    muster(*line, cwd=tmp_path).exited(0)
    assert len(list(tmp_path.glob("joined.*"))) == 2


@pytest.mark.parametrize(
    "name, value", [("XLA_USE_DUMMY_STORE", "0"), ("TORCH_DIST_INIT_BARRIER", "1")]
)
def test_a_store_that_the_user_asks_for_is_warned_of(muster, name, value):
    plan = muster("plan", "--framework", "xla", "-n", 2, "train.py", env={name: value}).exited(0)
    assert f"{name} makes xla:// open a store" in plan.stdout + plan.stderr


@pytest.mark.parametrize("framework", ["xla", "xrt"])
@pytest.mark.parametrize("command", [["train.py"], ["-m", "train"], [sys.executable, "train.py"]])
def test_nothing_starts_without_torch_xla(muster, tmp_path, framework, command):
    (tmp_path / "train.py").write_text("print('started')")
    run = muster("run", "--framework", framework, *command, cwd=tmp_path).exited(125)
    assert "torch_xla is not installed" in run.stderr
    assert run.stdout == ""
