"""A SageMaker job's base directory, and the tools that the SageMaker tests share."""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

from conftest import DEADLINE, Finished, other_python

# Nothing may reach AWS, a package index, or the settings of whoever runs the tests.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "PIP_CONFIG_FILE": os.devnull,
    "PIP_INDEX_URL": "http://127.0.0.1:1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_CACHE_DIR": "1",
    # Keeps the toolkit from looking the hosts up.
    "SM_STUDIO_LOCAL_MODE": "true",
}


def venv(name):
    """The virtual environment that holds tests/requirements/NAME.txt."""
    return other_python(name).parent.parent


def image(directory, *parents):
    """A Python of its own, which sees the packages of these environments and no others."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory], check=True)
    packages = [next(Path(prefix).glob("lib/*/site-packages")) for prefix in (directory, *parents)]
    (packages[0] / "parents.pth").write_text("".join(f"{path}\n" for path in packages[1:]))
    return directory


def archive(path, members):
    """Writes a tarball. A member is a file's text, or the fields of a TarInfo."""
    with tarfile.open(path, "w:gz") as tar:
        for name, member in members.items():
            info = tarfile.TarInfo(name)
            content = member.encode() if isinstance(member, str) else b""
            info.size = len(content)
            for field, value in member.items() if isinstance(member, dict) else ():
                setattr(info, field, value)
            tar.addfile(info, io.BytesIO(content))
    return path


class Job:
    """One host's /opt/ml, in an image whose Python is that of `prefix`."""

    def __init__(self, base, hyperparameters, *, resources=None, channels=None, prefix=sys.prefix):
        self.base = base
        self.env = {
            **OFFLINE,
            "PATH": f"{prefix}/bin:/usr/bin:/bin",
            "HOME": str(base),
            "SAGEMAKER_BASE_DIR": str(base),
            "TRAINING_JOB_NAME": "test-job",
        }
        resources = resources or {"current_host": "algo-1", "hosts": ["algo-1"]}
        self.write("input/config/resourceconfig.json", json.dumps(resources))
        self.write("input/config/hyperparameters.json", json.dumps(hyperparameters))
        self.write("input/config/inputdataconfig.json", json.dumps(channels or {}))

    def write(self, relative, text):
        path = self.base / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def run(self, *argv):
        """Runs a program other than muster in the job's container."""
        done = subprocess.run(argv, env=self.env, capture_output=True, text=True, timeout=DEADLINE)
        return Finished(done.returncode, done.stdout, done.stderr)

    @property
    def failure(self):
        return (self.base / "output/failure").read_text()
