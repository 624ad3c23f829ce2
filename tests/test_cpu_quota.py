"""The CPUs that muster counts under a cgroup's quota, shown by made-up cgroup files."""

import json
import os
import subprocess

import pytest
from conftest import MUSTER


def can_mount():
    probe = subprocess.run(["unshare", "--mount", "true"], capture_output=True)
    return probe.returncode == 0


pytestmark = [
    pytest.mark.skipif(not can_mount(), reason="needs a mount namespace"),
    pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs"),
]

# The shell's files in /proc are muster's after the exec, since they are the same process.
IN_CGROUP = 'mount --bind tree /sys/fs/cgroup && mount --bind cgroup /proc/$$/cgroup && exec "$@"'


def v1(quotas):
    files = {}
    for group, quota in quotas.items():
        files[f"cpu/{group}/cpu.cfs_quota_us"] = str(quota or -1)
        files[f"cpu/{group}/cpu.cfs_period_us"] = "100000"
    return "3:cpu,cpuacct:/pod/container\n", files


def v2(quotas):
    files = {"pod/container/cgroup.controllers": "cpu"}
    for group, quota in quotas.items():
        files[f"{group}/cpu.max"] = f"{quota or 'max'} 100000"
    return "0::/pod/container\n", files


@pytest.mark.parametrize("version", [v1, v2])
@pytest.mark.parametrize(
    ("pod", "container", "cpus"),
    [
        (None, 100_000, 1),
        (100_000, None, 1),
        (100_000, 200_000, 1),
        (None, 200_000, 2),
        (None, 150_000, 1),
        (None, 25_000, 1),
        (None, 10**9, len(os.sched_getaffinity(0))),
        (None, None, len(os.sched_getaffinity(0))),
    ],
)
def test_auto_counts_the_cpus_within_the_quota(muster, tmp_path, version, pod, container, cpus):
    membership, files = version({"pod": pod, "pod/container": container})
    (tmp_path / "cgroup").write_text(membership)
    for name, text in files.items():
        path = tmp_path / "tree" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")

    plan = [MUSTER, "plan", "--json", "--devices", "none", "-n", "auto", "true"]
    command = ["unshare", "--mount", "sh", "-c", IN_CGROUP, "sh", *plan]
    output = subprocess.check_output(command, cwd=tmp_path, env=muster.env)
    assert len(json.loads(output)["workers"]) == cpus
