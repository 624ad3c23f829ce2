"""A real Slurm of three nodes, made anew for each test. See tests/slurm-cluster."""

import os
import shlex
import shutil
import subprocess
import tempfile

import pytest
from conftest import DEADLINE, MUSTER, REPOSITORY, Finished, wait_until

SCRIPT = REPOSITORY / "tests" / "slurm-cluster"
EXAMPLES = REPOSITORY / "examples" / "schedulers"
TOOLS = ["slurmctld", "slurmd", "srun", "munged", "ip", "mpirun.openmpi", "mpiexec.mpich"]

OPEN_MPI = "mpirun.openmpi --allow-run-as-root --bind-to none"
MPICH = "mpiexec.mpich"

# A worker that needs no framework, and reports what PyTorch would be told.
REPORT = """
import json, os, socket
numbers = {"rank": "RANK", "world": "WORLD_SIZE", "local": "LOCAL_RANK", "port": "MASTER_PORT"}
row = {key: int(os.environ[name]) for key, name in numbers.items()}
row.update(host=socket.gethostname(), master=os.environ["MASTER_ADDR"])
row.update(gpus=os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))
print("RESULT", json.dumps(row))
"""


def assert_reduced(job, world):
    """Every rank of the job saw the sum of 1 to `world`."""
    rows = [(row["rank"], row["world"], row["sum"]) for row in job.exited(0).results]
    assert rows == [(rank, world, world * (world + 1) // 2) for rank in range(world)]


class Cluster:
    """Runs commands on the login host, in a directory that has `report.py` and `workers/`."""

    def __init__(self, state, muster):
        self.state = state
        self.directory = muster.directory
        self.env = {**muster.env, "PATH": f"{MUSTER.parent}{os.pathsep}{muster.env['PATH']}"}
        # The nodes have a network between them, and Slurm says which GPUs a task sees.
        del self.env["GLOO_SOCKET_IFNAME"], self.env["CUDA_VISIBLE_DEVICES"]
        (self.directory / "report.py").write_text(REPORT)
        (self.directory / "workers").symlink_to(REPOSITORY / "tests" / "workers")

    def control(self, verb, *words):
        done = subprocess.run(
            [SCRIPT, verb, self.state, *words],
            env=self.env,
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=DEADLINE,
        )
        return Finished(done.returncode, done.stdout, done.stderr)

    def __call__(self, line):
        return self.control("run", *shlex.split(line))

    def submit(self, arguments):
        return (
            self(f"sbatch --parsable --output=out --error=err {arguments}").exited(0).stdout.strip()
        )

    def finish(self, job):
        """Waits for a submitted job, with its script's exit status."""
        wait_until(lambda: not self("squeue --noheader").exited(0).stdout)
        record = self(f"scontrol show job {job}").exited(0).stdout
        status, signal = map(int, record.partition(" ExitCode=")[2].split()[0].split(":"))
        logs = ((self.directory / name).read_text() for name in ("out", "err"))
        return Finished(128 + signal if signal else status, *logs)


@pytest.fixture(name="slurm")
def cluster(muster, request):
    """An indirect parameter gives it further lines for slurm.conf."""
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    if os.geteuid() != 0 or not all(shutil.which(tool, path=path) for tool in TOOLS):
        pytest.skip("needs root and the packages in tests/requirements/debian.txt")
    # The state includes sockets, for whose names pytest's directories are too long.
    with tempfile.TemporaryDirectory(prefix="muster-slurm-", dir="/tmp") as state:
        slurm = Cluster(state, muster)
        slurm.env["SETTINGS"] = getattr(request, "param", "")
        try:
            slurm.control("up").exited(0)
            yield slurm
        finally:
            slurm.control("down").exited(0)


@pytest.fixture(name="cuda_double", scope="session")
def built_cuda_double(tmp_path_factory):
    """Variables under which muster finds those of four GPUs that CUDA_VISIBLE_DEVICES allows."""
    if not shutil.which("rustc"):
        pytest.skip("needs rustc")
    directory = tmp_path_factory.mktemp("cuda")
    source = REPOSITORY / "host" / "tests" / "gpus" / "driver" / "mod.rs"
    flags = ["--edition=2024", "--crate-type=cdylib", "-o", directory / "libcuda.so.1"]
    subprocess.run(["rustc", *flags, source], check=True)
    return {"LD_LIBRARY_PATH": str(directory), "FAKE_CUDA": "gpus=4"}
