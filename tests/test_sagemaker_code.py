"""Fetching and installing a SageMaker job's code."""

import base64
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from sagemaker_job import Job, archive, image, venv

HELLO = "print('hello')"


def job_from(tmp_path, source, program="train.py", **options):
    hyperparameters = {"sagemaker_program": program, "sagemaker_submit_directory": str(source)}
    return Job(tmp_path / "ml", hyperparameters, **options)


@pytest.mark.parametrize("source", ["src", "src/train.py", "code.tar.gz"])
def test_local_code_is_staged(muster, tmp_path, source):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/train.py").write_text(HELLO)
    archive(tmp_path / "code.tar.gz", {".": {"type": tarfile.DIRTYPE}, "./train.py": HELLO})
    job = job_from(tmp_path, tmp_path / source)
    assert muster("train", env=job.env).exited(0).stdout == "hello\n"


def test_no_member_leaves_the_code_directory(muster, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "private").write_text("private")

    def link(target, kind=tarfile.SYMTYPE):
        return {"type": kind, "linkname": str(target)}

    members = {
        "train.py": HELLO,
        "../../outside/climbed": "x",
        f"{outside}/absolute": "x",
        "door": link(outside),
        "door/through": "x",
        "gate": link(outside),
        "gate/link": link("private"),
        "hard": link(outside / "private", tarfile.LNKTYPE),
        # This one leads outside only once the next exists.
        "up": link("here/.."),
        "here": link("."),
        "pipe": {"type": tarfile.FIFOTYPE},
        "lib/alias.py": link("../train.py"),
        "copy.py": link("train.py", tarfile.LNKTYPE),
    }
    job = job_from(tmp_path, archive(tmp_path / "code.tar.gz", members))
    job.env["TMPDIR"] = str(tmp_path)
    log = muster("train", env=job.env).exited(0).stderr

    code = job.base / "code"
    assert [path.name for path in outside.iterdir()] == ["private"]
    assert all(path.resolve().is_relative_to(code) for path in code.rglob("*"))
    for name in ("gate", "hard", "up", "pipe"):
        assert f"'{name}'" in log
        assert not (code / name).exists()
    assert (code / "lib/alias.py").read_text() == (code / "copy.py").read_text() == HELLO


@pytest.mark.parametrize("fault", ["cut off", "not an archive", "empty", "missing"])
def test_a_bad_archive_stages_nothing(muster, tmp_path, fault):
    path = tmp_path / "code.tar.gz"
    whole = archive(path, {"train.py": HELLO, "data": str(list(range(99_999)))}).read_bytes()
    {
        "cut off": lambda: path.write_bytes(whole[: len(whole) // 2]),
        "not an archive": lambda: path.write_text("<html>"),
        "empty": lambda: archive(path, {}),
        "missing": path.unlink,
    }[fault]()
    job = job_from(tmp_path, path)

    muster("train", env=job.env).exited(125)
    assert f"the code could not be fetched from {path}" in job.failure.splitlines()[0]
    assert "Traceback" not in job.failure
    assert not list(job.base.glob("code/*"))


def wheel(directory):
    path = directory / "greeting-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("greeting.py", "TEXT = 'installed'")
        info = "greeting-1.0.dist-info"
        file.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
        file.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        file.writestr(f"{info}/RECORD", "")
    return path


@pytest.fixture
def job(tmp_path):
    """A job whose script needs the wheel, in an image that pip may change."""
    prefix = image(tmp_path / "image", venv("sagemaker"))
    job = Job(tmp_path / "ml", {"sagemaker_program": "train.py"}, prefix=prefix)
    job.write("code/train.py", "import greeting; print('says', greeting.TEXT, __package__)")
    job.write("code/requirements.txt", str(wheel(tmp_path)))
    return job


def test_requirements_are_installed(muster, job):
    assert "says installed None" in muster("train", env=job.env).exited(0).stdout


def test_a_package_is_installed_and_run_as_a_module(muster, job):
    job.write(
        "code/setup.py", "import setuptools; setuptools.setup(name='job', py_modules=['train'])"
    )
    # To pip, 0 means that the option is given: the package is built with the image's setuptools.
    job.env["PIP_NO_BUILD_ISOLATION"] = "0"
    assert "says installed \n" in muster("train", env=job.env).exited(0).stdout
    assert (
        "site-packages" in job.run("python3", "-c", "import train; print(train)").exited(0).stdout
    )


def test_a_failed_installation_is_the_jobs_failure(muster, job):
    job.write("code/requirements.txt", "--no-index\nnowhere-to-be-found\n")
    result = muster("train", env=job.env)
    result.exited(125)
    assert "pip could not install requirements.txt" in job.failure.splitlines()[0]
    assert "nowhere-to-be-found" in job.failure
    assert "says" not in result.stdout


def test_pip_logs_in_to_codeartifact_without_showing_the_token(muster, job, tmp_path):
    package, token = wheel(tmp_path), "t0ken/of+this=test"

    class CodeArtifact(BaseHTTPRequestHandler):
        def do_POST(self):
            self.reply(json.dumps({"authorizationToken": token}).encode())

        def do_GET(self):
            login = base64.b64encode(f"aws:{token}".encode()).decode()
            if self.path.startswith("/v1/repository/endpoint"):
                self.reply(json.dumps({"repositoryEndpoint": f"{url}/pypi/repo/"}).encode())
            elif self.headers["Authorization"] != f"Basic {login}":
                self.send_error(401)
            elif self.path == "/pypi/repo/simple/greeting/":
                self.reply(f'<a href="{package.name}">wheel</a>'.encode())
            else:
                self.reply(package.read_bytes())

        def reply(self, body):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), CodeArtifact) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        job.write("code/requirements.txt", "greeting")
        job.env["AWS_ENDPOINT_URL"] = url
        job.env["CA_REPOSITORY_ARN"] = (
            "arn:aws:codeartifact:us-west-2:111122223333:repository/dom/repo"
        )
        result = muster("train", env=job.env)
        server.shutdown()
    assert "says installed" in result.stdout, result.stderr
    assert "t0ken" not in result.stdout + result.stderr
