"""The doctor's kernel must assemble, with NVIDIA's own ptxas, for every generation of GPU."""

import subprocess
from importlib import metadata
from pathlib import Path

import pytest

KERNEL = Path(__file__).parents[1] / "engine/src/devices/cuda/churn.ptx"
ARCHITECTURES = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_89", "sm_90", "sm_100", "sm_120"]


@pytest.fixture(scope="module")
def ptxas():
    try:
        package = metadata.distribution("nvidia-cuda-nvcc-cu12")
    except metadata.PackageNotFoundError:
        pytest.skip("nvidia-cuda-nvcc-cu12 is not installed")
    return package.locate_file("nvidia/cuda_nvcc/bin/ptxas")


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_kernel_assembles(ptxas, architecture, tmp_path):
    cubin = tmp_path / "churn.cubin"
    command = [ptxas, "--warning-as-error", "--gpu-name", architecture, "-o", cubin, KERNEL]
    subprocess.run(command, check=True)
    assert b".text.churn" in cubin.read_bytes()
