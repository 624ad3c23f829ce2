"""Slurm and mpirun start muster across real nodes, and the manual's examples work."""

import json
import random
import shutil

import pytest
from conftest import REPOSITORY, needs, wait_until
from slurm import (  # noqa: F401
    EXAMPLES,
    MPICH,
    OPEN_MPI,
    REPORT,
    assert_reduced,
    built_cuda_double,
    cluster,
)

RUN = "muster run report.py"


@pytest.mark.parametrize(
    "line, nodes",
    [
        ("srun -N3 muster run -n 2 report.py", "112233"),
        (f"srun -N2 -n9 {RUN}", "111111112"),
        (f"srun -N2 --ntasks-per-node=2 -m cyclic {RUN}", "1122"),
        (f"env SLURM_HOSTFILE=hosts srun -n3 -m arbitrary {RUN}", "122"),
        (f"srun -N1 -n2 -w node3 {RUN} : -N2 -w node[1-2] {RUN}", "1233"),
        (f"salloc -N3 --ntasks-per-node=4 srun --preserve-env -N2 -n2 -w node[2-3] {RUN}", "23"),
        (f"srun -N2 --mpi=pmi2 {RUN}", "12"),
        (f"salloc -N2 --ntasks-per-node=2 {OPEN_MPI} --map-by node {RUN}", "1212"),
        (f"salloc -N2 --ntasks-per-node=2 {OPEN_MPI} -n 3 {RUN}", "112"),
        (f"salloc -N3 {OPEN_MPI} -H node2,node3 -x MASTER_ADDR=node2 {RUN}", "23"),
        (f"salloc -N2 {MPICH} muster run -n 2 report.py", "1122"),
    ],
)
def test_each_rank_is_given_once_and_rank_0_is_where_the_others_look(slurm, line, nodes):
    (slurm.directory / "hosts").write_text("node2\nnode1\nnode2\n")
    rows = slurm(line).exited(0).results
    assert [(row["rank"], row["host"], row["local"]) for row in rows] == [
        (rank, f"node{node}", nodes[:rank].count(node)) for rank, node in enumerate(nodes)
    ]
    assert {(row["world"], row["master"], row["port"]) for row in rows} == {
        (len(nodes), rows[0]["host"], rows[0]["port"])
    }


@needs("torch")
@pytest.mark.parametrize(
    "launch",
    [
        pytest.param("srun -N2 muster run -n 2", id="srun-task-per-node"),
        pytest.param(
            "srun -N2 --ntasks-per-node=2 --gpus-per-task=1 muster run", id="srun-task-per-gpu"
        ),
        pytest.param(f"salloc -N2 {OPEN_MPI} muster run -n 2", id="open-mpi-rank-per-node"),
        pytest.param(
            f"salloc -N2 --ntasks-per-node=2 --gpus-per-node=2 {MPICH} muster run",
            id="mpich-rank-per-gpu",
        ),
    ],
)
def test_pytorch_reduces_across_nodes(slurm, launch):
    assert_reduced(slurm(f"{launch} workers/torch_sum.py"), 4)


@needs("jax")
@pytest.mark.parametrize("launcher", ["srun -N2", f"salloc -N2 {OPEN_MPI}"])
def test_jax_follows_muster_and_not_the_launchers_own_variables(slurm, launcher):
    assert_reduced(slurm(f"{launcher} muster run --framework jax -n 2 workers/jax_psum.py"), 4)


@needs("tensorflow")
def test_tensorflow_reduces_across_nodes(slurm):
    assert_reduced(slurm("srun -N2 muster run --framework tensorflow workers/tf_mwms.py"), 2)


@pytest.mark.parametrize(
    "shape, local_ranks",
    [
        ("--gpus-per-node=3", [0, 1, 2]),
        ("--ntasks-per-node=2 --gpus-per-node=2", [0, 1]),
        ("--ntasks-per-node=2 --gpus-per-task=1", [0, 0]),
        ("--ntasks-per-node=2 --gpus-per-task=2", [0, 0]),
    ],
)
def test_local_rank_picks_a_gpu_that_no_other_worker_has(slurm, cuda_double, shape, local_ranks):
    slurm.env.update(cuda_double)
    rows = slurm(f"srun -N2 {shape} {RUN}").exited(0).results
    assert [row["local"] for row in rows] == local_ranks * 2
    assert len({(row["host"], row["gpus"][row["local"]]) for row in rows}) == len(rows)


def test_concurrent_steps_meet_on_different_ports(slurm):
    step = f"srun --overlap {RUN}"
    rows = slurm(f"salloc -N2 sh -c '{step} & {step} && wait $!'").exited(0).results
    assert [row["rank"] for row in rows] == [0, 0, 1, 1]
    assert len({row["port"] for row in rows}) == 2


def test_a_batch_script_without_srun_runs_alone_and_says_so(slurm):
    job = slurm.finish(slurm.submit(f"-N2 --ntasks-per-node=4 --wrap '{RUN}'")).exited(0)
    assert [(row["rank"], row["world"]) for row in job.results] == [(0, 1)]
    assert "srun muster run" in job.stderr


def test_mpirun_on_other_hosts_than_the_first_is_refused_and_not_left_to_hang(slurm):
    job = slurm(f"salloc -N3 {OPEN_MPI} -H node2,node3 muster run sleep 1000").exited(125)
    assert "-x MASTER_ADDR" in job.stderr


@pytest.mark.parametrize(
    "launch, warns",
    [
        (f"{OPEN_MPI} muster run", True),
        (f"{OPEN_MPI} --mca odls_base_sigkill_timeout 10 muster run", False),
        (f"{OPEN_MPI} muster run --signals-to-handle SIGTERM,SIGUSR1", False),
        (f"{MPICH} muster run", False),
    ],
)
def test_open_mpis_early_kill_is_warned_of_until_it_is_cured(slurm, launch, warns):
    job = slurm(f"salloc -N2 {launch} report.py").exited(0)
    assert ("within a second of SIGTERM" in job.stderr) == warns


def test_a_capture_taken_in_a_step_plans_like_the_step(slurm, muster):
    script = "muster capture -o $SLURMD_NODENAME && muster plan --json >$SLURMD_NODENAME.plan"
    slurm(f"srun -N2 sh -c '{script}'").exited(0)
    live = json.loads((slurm.directory / "node2.plan").read_text())
    replayed = json.loads(muster("plan", "--json", "--snapshot", "node2").exited(0).stdout)
    assert (live["platform"], live["topology"]["node_rank"]) == ("slurm", 1)
    assert (replayed["topology"], replayed["workers"]) == (live["topology"], live["workers"])


def random_hostlist(rng):
    """No name comes twice, since a step could not have it."""

    def bracket():
        lows = rng.sample([0, 8, 97, 998], rng.randint(1, 2))
        ends = [rng.choice(["", f"-{low + rng.randint(0, 3)}"]) for low in lows]
        ranges = [f"{low:0{rng.randint(1, 4)}}{end}" for low, end in zip(lows, ends)]
        return f"[{','.join(ranges)}]"

    def entry(name):
        return name + "".join(f"{part}{bracket()}" for part in rng.sample("rcn", rng.randint(0, 3)))

    return ",".join(map(entry, rng.sample(["gpu-a100-", "b", "dgx2"], rng.randint(1, 3))))


def test_random_hostlists_expand_as_scontrol_expands_them(slurm, muster):
    for seed in range(25):
        text = random_hostlist(random.Random(seed))
        hosts = slurm(f"scontrol show hostnames {text}").exited(0).stdout.split()
        step = {
            "SLURM_STEP_ID": "0",
            "SLURM_STEP_NODELIST": text,
            "SLURM_STEP_TASKS_PER_NODE": f"1(x{len(hosts)})",
            "SLURMD_NODENAME": hosts[-1],
            "SLURM_LOCALID": "0",
        }
        plan = json.loads(muster("plan", "--json", env=step).exited(0).stdout)
        assert plan["topology"]["hosts"] == hosts, f"seed {seed}: {text}"


# Leaves a child in a session of its own, and neither of them heeds SIGTERM.
STUBBORN = """
trap '' TERM
(setsid sleep 1000 &)
touch "ready.$RANK"
exec sleep 1000
"""


def test_scancel_leaves_nothing(slurm):
    def processes_of_the_job():
        return slurm("sh -c 'grep -lsz ^SLURM_JOB_ID= /proc/[0-9]*/environ'").stdout.split()

    (slurm.directory / "stubborn.sh").write_text(STUBBORN)
    scratch = slurm.directory / "scratch"
    scratch.mkdir()
    run = f"TMPDIR={scratch} srun muster run -n 2 --shutdown-timeout 1 sh stubborn.sh"
    job = slurm.submit(f"-N2 --wrap '{run}'")
    wait_until(lambda: len(list(slurm.directory.glob("ready.*"))) == 4)
    assert len(processes_of_the_job()) > 8 and list(scratch.iterdir())

    slurm(f"scancel {job}").exited(0)
    slurm.finish(job)
    assert processes_of_the_job() == []
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(
    "example, page",
    [
        ("train.sbatch", "schedulers.md"),
        ("requeue.sbatch", "schedulers.md"),
        ("spare.sbatch", "schedulers.md"),
        ("train.pbs", "schedulers.md"),
        ("indexed-job.yaml", "kubernetes.md"),
    ],
)
def test_the_manual_shows_the_examples_as_they_are(example, page):
    assert (EXAMPLES / example).read_text() in (REPOSITORY / "docs" / page).read_text()


def test_the_example_batch_script_uses_every_gpu(slurm, cuda_double):
    slurm.env.update(cuda_double)
    shutil.copy(slurm.directory / "report.py", slurm.directory / "train.py")
    job = slurm.finish(slurm.submit(str(EXAMPLES / "train.sbatch"))).exited(0)
    assert [(row["rank"], row["host"]) for row in job.results] == list(
        enumerate(["node1"] * 4 + ["node2"] * 4)
    )
