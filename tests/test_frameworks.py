"""Real frameworks run a collective under the real binary."""

import json
import subprocess
import sys

import pytest
import tomllib
from conftest import REPOSITORY, WORKERS, free_ports, needs

TORCH = pytest.param("torch", "torch_sum.py", marks=needs("torch"), id="torch")
JAX = pytest.param("jax", "jax_psum.py", marks=needs("jax"), id="jax")
TENSORFLOW = pytest.param("tensorflow", "tf_mwms.py", marks=needs("tensorflow"), id="tensorflow")
DTENSOR = pytest.param("dtensor", "dtensor_sum.py", marks=needs("tensorflow"), id="dtensor")

# What a shell inside an allocation holds. JAX by itself would make every process rank 0 of 1.
STALE_SLURM = {
    "SLURM_JOB_ID": "7",
    "SLURM_STEP_NODELIST": "localhost",
    "SLURM_NTASKS": "1",
    "SLURM_PROCID": "0",
    "SLURM_LOCALID": "3",
}


def sums(*runs):
    return [(row["rank"], row["world"], row["sum"]) for run in runs for row in run.results]


BOTH_RANKS_GOT_3 = [(0, 2, 3), (1, 2, 3)]


def two_tasks(muster, chief_job, *arguments):
    """A chief and a worker, each under its own muster. The worker starts first."""
    chief, worker = (f"127.0.0.1:{port}" for port in free_ports(2))
    cluster = {"worker": [worker], chief_job: [chief]}

    def start(job):
        config = {"cluster": cluster, "task": {"type": job, "index": 0}}
        return muster.start("run", *arguments, env={"TF_CONFIG": json.dumps(config)})

    second, first = start("worker"), start(chief_job)
    return first.finish().exited(0), second.finish().exited(0)


def test_the_readme_example_needs_only_python(muster):
    run = muster("run", "-n", 4, REPOSITORY / "examples/hello.py").exited(0)
    assert sorted(run.stdout.splitlines()) == [
        f"[{rank}] rank {rank} of 4 gave {rank + 1}, and the sum is 10" for rank in range(4)
    ]


def test_runs_at_the_same_time_keep_to_themselves(muster):
    hello = REPOSITORY / "examples/hello.py"
    runs = {workers: muster.start("run", "-n", workers, hello) for workers in (2, 3, 4)}
    for workers, run in runs.items():
        total = workers * (workers + 1) // 2
        assert run.finish().exited(0).stdout.count(f"the sum is {total}\n") == workers


@needs("torch")
def test_ddp_learns_and_its_replicas_end_equal(muster):
    first, second = muster("run", "-n", 2, REPOSITORY / "examples/ddp.py").exited(0).results
    assert (first["world"], second["rank"]) == (2, 1)
    assert first["first_loss"] != second["first_loss"], "the ranks should see different data"
    assert first["weights"] == second["weights"]
    for replica in (first, second):
        assert replica["last_loss"] < replica["first_loss"] / 10


@pytest.mark.parametrize(("framework", "worker"), [JAX, TENSORFLOW, DTENSOR])
def test_two_workers_on_one_node(muster, framework, worker):
    run = muster("run", "--framework", framework, "-n", 2, WORKERS / worker).exited(0)
    assert sums(run) == BOTH_RANKS_GOT_3


@pytest.mark.parametrize(("framework", "worker"), [TORCH, JAX, TENSORFLOW, DTENSOR])
def test_two_musters_given_tf_config(muster, framework, worker):
    runs = two_tasks(muster, "chief", "--framework", framework, WORKERS / worker)
    assert sums(*runs) == BOTH_RANKS_GOT_3


@needs("tensorflow")
def test_a_master_can_be_renamed_for_the_mirrored_strategy(muster):
    rename = ("--framework", "tensorflow", "--set", "tensorflow.master-as-chief=true")
    assert sums(*two_tasks(muster, "master", *rename, WORKERS / "tf_mwms.py")) == BOTH_RANKS_GOT_3


@needs("torch")
def test_static_nodes_from_the_flags(muster):
    (port,) = free_ports(1)
    job = ("--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", port)
    nodes = [
        muster.start("run", *job, "--node-rank", rank, WORKERS / "torch_sum.py") for rank in (0, 1)
    ]
    assert sums(*(node.finish().exited(0) for node in nodes)) == BOTH_RANKS_GOT_3


@needs("jax")
def test_jax_ignores_stale_slurm_variables_and_a_dead_proxy(muster):
    (closed_port,) = free_ports(1)
    env = {**STALE_SLURM, "http_proxy": f"http://127.0.0.1:{closed_port}"}
    run = muster("run", "--framework", "jax", "-n", 2, WORKERS / "jax_psum.py", env=env).exited(0)
    assert sums(run) == BOTH_RANKS_GOT_3
    assert [row["visible"] for row in run.results] == ["all", "all"]


@pytest.mark.parametrize(("framework", "worker"), [TORCH, JAX, TENSORFLOW, DTENSOR])
def test_what_doctor_runs_fits_the_real_framework(muster, framework, worker):
    report = json.loads(muster("doctor", "--json", "--framework", framework).exited(0).stdout)
    (finding,) = [finding for finding in report["findings"] if finding["check"] == "framework"]
    assert finding["status"] == "ok", finding

    # doctor counts GPUs only where it has found some, so the count is tried by itself.
    manifest = REPOSITORY / "plugins" / "frameworks" / framework / "plugin.toml"
    doctor = tomllib.loads(manifest.read_text())["doctor"]
    script = REPOSITORY / "host" / "src" / "cli" / "doctor" / "framework.py"
    count = [sys.executable, script, doctor["module"], doctor["count-devices"]["cuda"]]
    assert json.loads(subprocess.check_output(count, env=muster.env))["devices"] == 0


def test_the_jax_hook_runs_the_sitecustomize_that_it_hides(muster, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine ran')")
    command = ("--framework", "jax", "python3", "-c", "pass")
    run = muster("run", *command, env={"PYTHONPATH": str(tmp_path)}).exited(0)
    assert run.stdout == "mine ran\n"
