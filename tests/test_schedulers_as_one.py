"""What a job on many nodes can do only because its members talk to each other."""

import pytest
from conftest import needs, other_python
from slurm import MPICH, OPEN_MPI, assert_reduced, built_cuda_double, cluster  # noqa: F401

# The last rank is killed in the first attempt, while the others wait for it in a collective.
KILLED_ONCE = """
import os, runpy, signal
import torch.distributed as dist

print("attempt", os.environ["MUSTER_ATTEMPT"], flush=True)
if os.environ["MUSTER_ATTEMPT"] == "0":
    dist.init_process_group("gloo")
    if dist.get_rank() == dist.get_world_size() - 1:
        os.kill(os.getpid(), signal.SIGKILL)
    dist.barrier()
runpy.run_path("workers/torch_sum.py")
"""


@needs("torch")
@pytest.mark.parametrize("launcher", ["srun -N2", f"salloc -N2 {OPEN_MPI}"])
def test_a_killed_rank_restarts_the_whole_job_which_finishes(slurm, launcher):
    (slurm.directory / "killed_once.py").write_text(KILLED_ONCE)
    job = slurm(f"{launcher} muster run --max-restarts 1 killed_once.py")
    assert_reduced(job, 2)
    assert [job.stdout.count(f"attempt {attempt}") for attempt in range(3)] == [2, 2, 0]


@needs("tensorflow")
def test_tensorflow_reduces_although_mpirun_lists_no_hosts(slurm):
    job = slurm(f"salloc -N2 {OPEN_MPI} muster run --framework tensorflow workers/tf_mwms.py")
    assert_reduced(job, 2)


def test_nodes_with_unequal_gpus_get_every_rank_once(slurm, cuda_double):
    slurm.env.update(cuda_double)
    rows = slurm("srun -N2 --gpus=5 muster run report.py").exited(0).results
    assert [(row["rank"], row["world"]) for row in rows] == [(rank, 5) for rank in range(5)]


def test_a_rank_alone_on_its_node_learns_that_mpich_has_shared_another(slurm, cuda_double):
    slurm.env.update(cuda_double)
    line = f"salloc -N2 --ntasks-per-node=2 {MPICH} -n 3 muster run report.py"
    rows = slurm(line).exited(0).results
    assert [(row["host"], row["local"], row["world"]) for row in rows] == [
        ("node1", 0, 3),
        ("node1", 1, 3),
        ("node2", 0, 3),
    ]


def test_a_task_with_a_bad_gpu_ends_the_other_tasks(slurm, cuda_double):
    slurm.env.update(cuda_double, FAKE_CUDA="gpus=4 miscompute=1")
    job = slurm("srun -N1 -n2 --gpus-per-task=1 muster run --check-devices report.py")
    assert "task 1 (node1) cannot take part" in job.exited(125).stderr


def test_a_failure_under_mpich_ends_the_other_node_with_the_same_status(slurm):
    (slurm.directory / "fail.sh").write_text('[ "$RANK" = 1 ] && exit 7; exec sleep 1000')
    script = "muster run sh fail.sh; echo status $?"
    job = slurm(f"salloc -N2 {MPICH} sh -c '{script}'").exited(0)
    assert job.stdout.splitlines() == ["status 7", "status 7"]


def test_a_task_that_never_starts_muster_is_named_with_the_likely_cause(slurm):
    script = "[ $SLURM_PROCID = 1 ] || exec muster run --join-timeout 1 report.py"
    job = slurm(f"srun -N2 sh -c '{script}'").exited(125)
    assert "node2" in job.stderr
    assert "srun --pty bash" in job.stderr


def test_the_framework_mpirun_runs_an_mpi_program_in_a_step(slurm):
    run = f"muster run --framework mpirun --python {other_python('sagemaker')}"
    assert_reduced(slurm(f"srun -N2 {run} --set mpirun.ranks-per-node=2 workers/mpi_sum.py"), 4)
