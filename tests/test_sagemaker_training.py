"""Whole SageMaker jobs: code from S3, real PyTorch and real torch_xla."""

import re
import shutil
import subprocess
import sys
import urllib.request

import pytest
from conftest import REPOSITORY, free_ports
from sagemaker_job import OFFLINE, Job, archive, image, venv

SERVE_S3 = """
import sys
from moto.server import ThreadedMotoServer

server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
"""

ONE_XLA_STEP = """
import torch, torch_xla

(torch.ones(2, device=torch_xla.device()) * 2).sum().item()
torch_xla.sync()
"""


class S3:
    def __init__(self, url):
        self.url = url
        self.put("code", b"")

    def put(self, path, content):
        headers = {"Content-Type": "application/octet-stream", "x-amz-acl": "public-read"}
        request = urllib.request.Request(f"{self.url}/{path}", content, headers, method="PUT")
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()

    def upload(self, directory, script):
        """Gives the hyperparameters with which an estimator would submit this script."""
        key = f"code/{directory.name}/sourcedir.tar.gz"
        self.put(key, archive(directory / "source.tar.gz", {"train.py": script}).read_bytes())
        return {
            "sagemaker_program": '"train.py"',
            "sagemaker_submit_directory": f'"s3://{key}"',
            "sagemaker_region": '"us-east-1"',
        }


@pytest.fixture(scope="module")
def s3():
    argv = [venv("sagemaker") / "bin/python", "-c", SERVE_S3]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, env=OFFLINE, **pipes) as server:
        yield S3(f"http://127.0.0.1:{int(server.stdout.readline())}")


def train_on_two_hosts(muster, s3, tmp_path, script, hyperparameters):
    prefix = image(tmp_path / "image", sys.prefix, venv("sagemaker"))
    hyperparameters = {**hyperparameters, **s3.upload(tmp_path, script)}
    hyperparameters["sagemaker_torch_distributed_enabled"] = "true"
    hosts, jobs = ["127.0.0.1", "127.0.0.2"], []
    for host in hosts:
        resources = {"current_host": host, "hosts": hosts, "network_interface_name": "lo"}
        job = Job(
            tmp_path / host,
            hyperparameters,
            resources=resources,
            channels={"train": {}},
            prefix=prefix,
        )
        # Each rank gets one point, so only together do they find the line.
        job.write("input/data/train/points.csv", "-1,-1\n1,3\n")
        job.env["S3_ENDPOINT_URL"] = s3.url
        jobs.append(job)
    [port] = free_ports(1)
    running = [muster.start("train", "--master-port", port, env=job.env) for job in jobs]
    return jobs, [host.finish() for host in running]


def test_two_hosts_fetch_the_example_and_train_one_model(muster, s3, tmp_path):
    torch = pytest.importorskip("torch")
    script = (REPOSITORY / "examples/sagemaker/train.py").read_text()
    hyperparameters = {"epochs": "50", "learning-rate": "2e-1"}
    jobs, results = train_on_two_hosts(muster, s3, tmp_path, script, hyperparameters)

    for job, result in zip(jobs, results, strict=True):
        assert "2 ranks" in result.exited(0).stderr
        assert (job.base / "output/success").exists()
    assert re.findall(r"^loss=([0-9.]+)", results[0].stdout, re.MULTILINE) == ["0.000000"]
    model = torch.load(jobs[0].base / "model/model.pt")
    assert (model["weight"].item(), model["bias"].item()) == pytest.approx((2, 1), abs=1e-3)


def test_the_example_does_not_train_on_the_cpus_of_a_gpu_instance(muster, tmp_path):
    torch = pytest.importorskip("torch")
    job = Job(tmp_path, {"sagemaker_program": "train.py"})
    job.write("code/train.py", (REPOSITORY / "examples/sagemaker/train.py").read_text())
    muster("train", "--env", "SM_NUM_GPUS=1", env=job.env).exited(1)
    assert f"torch {torch.__version__} sees none of this instance's GPUs" in job.failure


def test_the_script_is_told_torchs_version(muster, tmp_path):
    torch = pytest.importorskip("torch")
    job = Job(tmp_path, {"sagemaker_program": "train.py"})
    job.write("code/train.py", "import os; print(os.environ['SM_DLC_TORCH_VERSION'])")
    assert muster("train", env=job.env).exited(0).stdout == f"{torch.__version__}\n"


def test_a_failing_script_leaves_its_exception_as_the_reason(muster, s3, tmp_path):
    script = "import os\nif os.environ['RANK'] == '1':\n    raise ValueError('no such column')"
    jobs, results = train_on_two_hosts(muster, s3, tmp_path, script, {})

    for job, result in zip(jobs, results, strict=True):
        result.exited(1)
        assert "ValueError: no such column" in job.failure.splitlines()[0]
        assert not (job.base / "output/success").exists()


def test_without_boto3_the_aws_cli_fetches_the_code(muster, s3, tmp_path):
    prefix = image(tmp_path / "image")
    job = Job(tmp_path / "ml", s3.upload(tmp_path, "print('hello')"), prefix=prefix)
    job.env.update(S3_ENDPOINT_URL=s3.url, PATH=f"{prefix}/bin")

    muster("train", env=job.env).exited(125)
    assert "neither boto3 nor the AWS CLI" in job.failure
    (prefix / "bin/aws").symlink_to(venv("sagemaker") / "bin/aws")
    assert muster("train", env=job.env).exited(0).stdout == "hello\n"


def test_a_missing_object_is_named(muster, s3, tmp_path):
    hyperparameters = {**s3.upload(tmp_path, ""), "sagemaker_submit_directory": "s3://code/absent"}
    job = Job(tmp_path / "ml", hyperparameters, prefix=venv("sagemaker"))
    job.env["S3_ENDPOINT_URL"] = s3.url
    muster("train", env=job.env).exited(125)
    assert "the code could not be fetched from s3://code/absent" in job.failure.splitlines()[0]
    assert "404" in job.failure


def test_debug_mode_makes_torch_xla_write_its_metrics(muster, tmp_path):
    hyperparameters = {
        "sagemaker_program": "train.py",
        "sagemaker_training_compiler_enabled": "true",
        "sagemaker_training_compiler_debug_mode": "true",
    }
    job = Job(tmp_path, hyperparameters, prefix=venv("xla"))
    job.write("code/train.py", ONE_XLA_STEP)
    job.env["PJRT_DEVICE"] = "CPU"
    log = muster("train", env=job.env).exited(0).stderr

    assert "Found configuration for Training Compiler" in log
    assert "Configuring SM Training Compiler" in log
    assert "Training Compiler set to debug mode" in log
    assert "PT-XLA" not in log
    files = job.base / "output/data/compiler"
    assert "CompileTime" in (files / "XLA_METRICS_FILE.txt").read_text()
    assert "HloModule" in next(files.glob("XLA_SAVE_TENSORS_FILE.hlo*")).read_text()


@pytest.fixture(scope="module")
def two_gpus(tmp_path_factory):
    """Variables under which muster finds a stand-in CUDA driver."""
    if shutil.which("rustc") is None:
        pytest.skip("needs rustc")
    directory = tmp_path_factory.mktemp("driver")
    source = REPOSITORY / "host/tests/gpus/driver/mod.rs"
    flags = ["--edition=2024", "--crate-type=cdylib", "--crate-name=cuda"]
    subprocess.run(["rustc", *flags, source, "-o", directory / "libcuda.so.1"], check=True)
    return {"LD_LIBRARY_PATH": str(directory), "FAKE_CUDA": "gpus=2", "CUDA_VISIBLE_DEVICES": "0,1"}


def xla_job(base, prefix, gpus):
    hyperparameters = {"sagemaker_program": "train.py", "steps": "3"}
    hyperparameters["sagemaker_pytorch_xla_multi_worker_enabled"] = "true"
    job = Job(base, hyperparameters, prefix=prefix)
    job.write("code/train.py", "")
    job.env.update(gpus)
    return job


def test_xla_spawn_says_what_the_image_lacks(muster, tmp_path, two_gpus):
    for name, prefix, words in [
        ("bare", image(tmp_path / "image"), "torch_xla is not installed"),
        ("open-source", venv("xla"), "has no torch_xla.distributed.xla_spawn"),
    ]:
        job = xla_job(tmp_path / name, prefix, two_gpus)
        muster("train", env=job.env).exited(125)
        assert words in job.failure.splitlines()[0]


def test_xla_spawn_starts_one_spawner_for_all_the_gpus(muster, tmp_path, two_gpus):
    job = xla_job(tmp_path / "ml", image(tmp_path / "image"), two_gpus)
    job.write("code/torch_xla/__init__.py", "")
    job.write("code/torch_xla/distributed/__init__.py", "")
    stand_in = "import os, sys; print(*sys.argv[1:], os.environ['XRT_WORKERS'])"
    job.write("code/torch_xla/distributed/xla_spawn.py", stand_in)
    result = muster("train", env=job.env).exited(0)

    assert result.stdout == "--num_gpus 2 train.py --steps 3 localservice:0;algo-1:43857\n"
    for words in (
        "Invoking PT-XLA Runner",
        "distributed training through PT-XLA Runtime",
        "2 ranks",
    ):
        assert words in result.stderr
