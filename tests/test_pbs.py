"""The manual's PBS job script, under a stand-in for pbsdsh that follows OpenPBS's source."""

import subprocess
import sys

import pytest
from conftest import DEADLINE, MUSTER, REPOSITORY, Finished, free_ports

SCRIPT = REPOSITORY / "examples/schedulers/train.pbs"

# A task starts at home, with what qsub submitted and none of the job script's variables.
PBSDSH = """#!/bin/sh
shift
cd "$HOME"
for node in 0 1; do
    env -i PATH=/usr/bin:/bin $SUBMITTED PBS_NODENUM=$node PBS_TASKNUM=4000000$node "$@" &
done
wait
exit 0
"""

TRAIN = """
import json, os, sys
rank = int(os.environ["RANK"])
print("RESULT", json.dumps({"rank": rank, "world": int(os.environ["WORLD_SIZE"])}))
sys.exit(rank == FAILING)
"""


@pytest.mark.parametrize("failing, status", [(None, 0), (1, 1)])
def test_the_example_forms_one_job_and_ends_as_it_does(muster, tmp_path, failing, status):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (tmp_path / "venv/bin/muster").symlink_to(MUSTER)
    (tmp_path / "train.py").write_text(TRAIN.replace("FAILING", str(failing)))
    (tmp_path / "nodes").write_text("127.0.0.1\n127.0.0.2\n")
    (tmp_path / "pbsdsh").write_text(PBSDSH)
    (tmp_path / "pbsdsh").chmod(0o755)
    submitted = {name: value for name, value in muster.env.items() if name != "PATH"}
    submitted.update(PBS_JOBID="812.server", PBS_O_WORKDIR=str(tmp_path))
    submitted.update(MASTER_PORT=str(*free_ports(1)))
    env = {
        **submitted,
        "SUBMITTED": " ".join(f"{name}={value}" for name, value in submitted.items()),
        "PATH": f"{tmp_path}:/usr/bin:/bin",
        "PBS_NODEFILE": str(tmp_path / "nodes"),
    }
    done = subprocess.run(
        ["bash", SCRIPT], env=env, capture_output=True, text=True, timeout=DEADLINE
    )

    job = Finished(done.returncode, done.stdout, done.stderr).exited(status)
    assert {"rank": 1, "world": 2} in job.results
