"""The scripts of docs/resuming.md go on from their last checkpoint after a restart."""

import pytest
from conftest import REPOSITORY, WORKERS, needs


@pytest.mark.parametrize(
    ("library", "framework"),
    [
        pytest.param("trainer", "torch", marks=needs("transformers")),
        pytest.param("lightning", "torch", marks=needs("lightning")),
        pytest.param("accelerate", "accelerate", marks=needs("accelerate")),
        pytest.param("deepspeed", "deepspeed", marks=needs("deepspeed")),
    ],
)
def test_only_the_steps_since_the_checkpoint_are_repeated(muster, library, framework):
    script = REPOSITORY / f"examples/resuming/with_{library}.py"
    run = ["run", "--framework", framework, "-n", 2, "--max-restarts", 1]
    job = muster(*run, WORKERS / "crash_once.py", script).exited(0)
    assert job.results == [{"rank": rank, "attempt": 1, "steps": 20} for rank in (0, 1)]
