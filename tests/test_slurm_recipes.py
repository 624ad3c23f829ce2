"""The manual's batch scripts under the real Slurm, as nodes are lost and jobs are pre-empted."""

import pytest
from conftest import needs, wait_until
from slurm import EXAMPLES, cluster  # noqa: F401

# It saves when it is stopped, and otherwise trains until the file `finish` gives it a status.
TRAINER = """
import os, pathlib, signal, socket, sys, time
rank, host = os.environ["RANK"], socket.gethostname()
checkpoint, finish = pathlib.Path(f"checkpoint.{rank}"), pathlib.Path("finish")
def save(*_):
    time.sleep(1)
    checkpoint.touch()
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
print(f"rank {rank} {'resumes' if checkpoint.exists() else 'starts'} on {host}", flush=True)
pathlib.Path(f"parent.{host}").write_text(str(os.getppid()))
while not (finish.exists() and finish.read_text()):
    time.sleep(0.05)
sys.exit(int(finish.read_text()))
"""

# A site's settings under which a job with a spare would end with its first lost task.
STRICT = "KillOnBadExit=1\nWaitTime=1"
PREEMPTION = """
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=urgent Nodes=ALL PriorityTier=2
PartitionName=graceful Nodes=ALL GraceTime=200
"""
QUICK_LOSS = ("muster run", "muster run --heartbeat-timeout 5")


def settings(lines):
    return pytest.mark.parametrize("slurm", [lines], indirect=True, ids=[""])


def submit(slurm, example, *changes, flags=""):
    """Submits an example, with these pairs of old and new text, and waits until it trains."""
    script = (EXAMPLES / example).read_text()
    for old, new in changes:
        assert old in script
        script = script.replace(old, new)
    (slurm.directory / example).write_text(script)
    (slurm.directory / "train.py").write_text(TRAINER)
    job = slurm.submit(f"{flags} {example}")
    wait_for_lines(slurm, "rank 0 starts on node1", "rank 1 starts on node2")
    return job


def wait_for_lines(slurm, *lines):
    out = slurm.directory / "out"
    wait_until(lambda: out.exists() and all(line in out.read_text() for line in lines))


def field(slurm, job, name):
    record = slurm(f"scontrol show job {job}").exited(0).stdout
    return record.partition(f" {name}=")[2].split()[0]


def assert_released(slurm, job, status, *nodes):
    """The job ends with this status, and frees these nodes while Slurm still waits for another."""
    states = f"sinfo --noheader --Node --format=%t --nodes={','.join(nodes)}"
    wait_until(lambda: set(slurm(states).exited(0).stdout.split()) == {"idle"})
    assert field(slurm, job, "ExitCode") == f"{status}:0", (slurm.directory / "err").read_text()
    # Otherwise it was SlurmdTimeout that ended the wait.
    assert not slurm("sinfo --noheader --states=down --format=%N").exited(0).stdout.strip()


@settings("KillWait=1")
def test_a_job_that_has_given_up_on_a_cut_off_node_frees_the_others(slurm):
    job = submit(slurm, "train.sbatch", QUICK_LOSS, ("--wait=60", "--wait=1"))
    slurm("ip link set to-node2 down").exited(0)
    assert_released(slurm, job, 125, "node1")


@settings(STRICT)
@pytest.mark.parametrize("status", [0, 3])
def test_a_spare_replaces_a_killed_muster_and_the_status_is_the_jobs(slurm, status):
    job = submit(slurm, "spare.sbatch")
    parent = slurm.directory / "parent.node2"
    wait_until(lambda: parent.exists() and parent.read_text())
    slurm(f"kill -KILL {parent.read_text()}").exited(0)
    wait_for_lines(slurm, "rank 0 resumes on node1", "on node3")
    (slurm.directory / "finish").write_text(str(status))
    slurm.finish(job).exited(status)


@settings(STRICT)
def test_a_spare_outlives_a_node_that_slurm_marks_down(slurm):
    job = submit(slurm, "spare.sbatch", QUICK_LOSS)
    slurm("ip link set to-node2 down").exited(0)
    slurm("scontrol update NodeName=node2 State=DOWN Reason=test").exited(0)
    wait_for_lines(slurm, "rank 0 resumes on node1", "on node3")
    (slurm.directory / "finish").write_text("0")
    assert "Node failure on node2" in slurm.finish(job).exited(0).stderr


@settings(STRICT)
def test_a_job_with_a_spare_ends_without_waiting_for_a_cut_off_node(slurm):
    job = submit(slurm, "spare.sbatch", QUICK_LOSS, ("timeout 10", "timeout 1"))
    slurm("ip link set to-node2 down").exited(0)
    wait_for_lines(slurm, "rank 0 resumes on node1", "on node3")
    (slurm.directory / "finish").write_text("0")
    assert_released(slurm, job, 0, "node1", "node3")


@settings(PREEMPTION)
@pytest.mark.parametrize("partition", ["graceful", "main"])
def test_a_preempted_job_saves_and_resumes(slurm, partition):
    job = submit(slurm, "requeue.sbatch", flags=f"--partition={partition}")
    slurm("srun --partition=urgent --nodes=3 --exclusive true").exited(0)
    assert_resumes(slurm, job)


@settings(PREEMPTION)
def test_so_does_one_with_a_spare(slurm):
    job = submit(slurm, "spare.sbatch", flags="--partition=graceful")
    slurm("srun --partition=urgent --nodes=3 --exclusive true").exited(0)
    assert_resumes(slurm, job)


def test_a_job_saves_before_its_time_limit_and_resumes(slurm):
    job = submit(slurm, "requeue.sbatch", flags="--time=60")
    # This is the signal that --signal sends, but Slurm looks at time limits only twice a minute.
    slurm(f"scancel --signal=TERM {job}").exited(0)
    assert_resumes(slurm, job)


def assert_resumes(slurm, job):
    wait_until(lambda: field(slurm, job, "JobState") == "PENDING")
    (slurm.directory / "finish").write_text("0")
    # Slurm would hold a requeued job for two minutes.
    slurm(f"scontrol update JobId={job} StartTime=now+2").exited(0)
    lines = slurm.finish(job).exited(0).stdout.splitlines()
    assert sorted(line.split()[-3] for line in lines) == ["resumes"] * 2 + ["starts"] * 2
    assert field(slurm, job, "Restarts") == "1"


# It knows nothing of muster, and trains until it has been requeued once.
LIGHTNING = """
import os, time, lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def on_train_start(self):
        print(f"rank {self.global_rank} {'resumes' if self.global_step else 'starts'}", flush=True)
    def training_step(self, batch):
        self.trainer.should_stop = "SLURM_RESTART_COUNT" in os.environ
        return self.layer(batch).sum()
    def on_train_batch_end(self, *_):
        if self.global_step == 3:
            print("under way", flush=True)
        time.sleep(0.5)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
trainer = lightning.Trainer(
    accelerator="cpu", strategy="ddp", num_nodes=2, devices=1, enable_progress_bar=False
)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(10_000, 1)))
"""


@needs("lightning")
@settings("KillWait=2")
def test_lightning_saves_and_requeues_by_itself(slurm):
    script = (EXAMPLES / "lightning.sbatch").read_text().replace("per-node=4", "per-node=1")
    (slurm.directory / "job.sbatch").write_text(script)
    (slurm.directory / "train.py").write_text(LIGHTNING)
    job = slurm.submit("job.sbatch")
    wait_for_lines(slurm, "rank 0 starts", "rank 1 starts", "under way")
    slurm(f"scancel --signal=USR1 {job}").exited(0)
    wait_until(lambda: field(slurm, job, "JobState") == "PENDING")
    assert list(slurm.directory.glob("hpc_ckpt_*.ckpt"))
    # Slurm would hold a requeued job back for two minutes.
    slurm(f"scontrol update job {job} StartTime=now").exited(0)
    output = slurm.finish(job).exited(0).stdout
    assert "rank 0 resumes" in output and "rank 1 resumes" in output
