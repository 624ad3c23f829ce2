"""Real frameworks give the same result from a warm start as from a cold one."""

import json

import pytest
from conftest import WORKERS, needs
from python_job import program, touched
from watching import says

# Runs the script to its end in each attempt. The first, which is cold, then fails on request.
TWICE = """
    import runpy
    script = sys.argv.pop()
    print("AHEAD", json.dumps([name for name in {heavy!r} if name in sys.modules]))
    runpy.run_path(script, run_name="__main__")
    if os.environ["MUSTER_ATTEMPT"] == "0":
        time.sleep(1)
        touch("up." + os.environ["MUSTER_RANK"])
        wait_for("fail")
        os._exit(1)
"""


@pytest.mark.parametrize(
    ("script", "flags", "heavy"),
    [
        pytest.param("ddp_resume.py", [], ["torch", "torch._dynamo"], marks=needs("torch")),
        pytest.param(
            "trainer_fit.py",
            [],
            ["torch._dynamo", "transformers.trainer"],
            marks=needs("transformers", "accelerate"),
        ),
        pytest.param("lightning_fit.py", [], ["torch", "lightning"], marks=needs("lightning")),
        pytest.param("jax_psum.py", ["--framework", "jax"], ["jax"], marks=needs("jax")),
    ],
    ids=["ddp", "trainer", "lightning", "jax"],
)
def test_warm_against_cold(muster, script, flags, heavy):
    driver = program(muster, TWICE.format(heavy=heavy))
    env = {"HF_HUB_OFFLINE": "1"}
    job = muster.start(
        "run", "-v", "-n", 2, "--max-restarts", 1, *flags, driver, WORKERS / script, env=env
    )
    touched(muster, "up.0", "up.1")
    says(job, "is warm", 2)
    (muster.directory / "checkpoint.pt").unlink(missing_ok=True)
    (muster.directory / "fail").touch()
    job = job.finish().exited(0)
    ahead = [
        json.loads(line.partition("AHEAD")[2])
        for line in job.stdout.splitlines()
        if "AHEAD" in line
    ]
    assert ahead == [[], [], heavy, heavy], job.stderr
    first_cold, first_warm, second_cold, second_warm = job.results
    assert (first_warm, second_warm) == (first_cold, second_cold)
