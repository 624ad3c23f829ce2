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


@needs("transformers")
def test_a_signal_to_one_rank_makes_all_of_a_trainers_save_and_stop(muster):
    script = REPOSITORY / "examples/resuming/with_trainer.py"
    job = muster("run", "-n", 2, WORKERS / "crash_once.py", "--sigterm", script).exited(0)
    assert [row["steps"] for row in job.results] == [25, 25]
    assert (muster.directory / "checkpoints/checkpoint-25/trainer_state.json").exists()
