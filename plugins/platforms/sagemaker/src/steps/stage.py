"""Fills an empty code directory: stage.py SOURCE DIRECTORY REGION.

SOURCE is an archive in S3, or a local archive, directory or file. This runs under the image's own
Python, which may be as old as 3.8.
"""

from __future__ import annotations

import importlib
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz")


class StagingError(Exception):
    """The code cannot be had, for the reason given."""


def download(uri: str, target: Path, job_region: str) -> None:
    region = os.environ.get("AWS_REGION") or job_region or None
    endpoint = os.environ.get("S3_ENDPOINT_URL") or None
    try:
        boto3 = importlib.import_module("boto3")
    except ImportError:
        download_with_cli(uri, target, region, endpoint)
        return
    bucket, _, key = uri[len("s3://") :].partition("/")
    client = boto3.client("s3", region_name=region, endpoint_url=endpoint)
    client.download_file(bucket, key.lstrip("/"), str(target))


def download_with_cli(uri: str, target: Path, region: str | None, endpoint: str | None) -> None:
    if shutil.which("aws") is None:
        raise StagingError("the image has neither boto3 nor the AWS CLI; install one of them")
    command = ["aws", "s3", "cp", "--only-show-errors", uri, str(target)]
    command += ["--region", region] if region else []
    command += ["--endpoint-url", endpoint] if endpoint else []
    if subprocess.run(command, check=False).returncode != 0:
        raise StagingError("`aws s3 cp` failed")


def warn(member: tarfile.TarInfo, text: str) -> None:
    print(f"warning: the archive's member {member.name!r} {text}", file=sys.stderr)


def confined_path(root: Path, member: tarfile.TarInfo) -> Path:
    parts = member.name.split("/")
    if ".." in parts or member.name.startswith("/"):
        warn(member, "names a place outside the code directory, and was put inside it")
    return root.joinpath(*(part for part in parts if part != ".."))


def extract(archive: Path, root: Path) -> None:
    """Unpacks below `root` and nowhere else, which old versions of tarfile do not promise."""
    links = []
    with tarfile.open(archive) as tar:
        for member in tar:
            path = confined_path(root, member)
            if member.isdir():
                path.mkdir(parents=True, exist_ok=True)
            elif member.issym():
                links.append((path, member))
            else:
                write_file(tar, member, path)
    # Links come last, so that nothing is written through one.
    make_links(root, links)


def write_file(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    try:
        content = tar.extractfile(member) if member.isfile() or member.islnk() else None
    except KeyError:  # A hard link to something that is not in the archive.
        content = None
    if content is None:
        warn(member, "is not a file of the archive's own, and was skipped")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with content, path.open("wb") as file:
        shutil.copyfileobj(content, file)
    path.chmod(member.mode & 0o755 | 0o600)


def make_links(root: Path, links: list[tuple[Path, tarfile.TarInfo]]) -> None:
    made = {}
    for path, member in links:
        if os.path.lexists(path) or os.path.realpath(path.parent) != str(path.parent):
            warn(member, "clashes with another member, and was skipped")
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(member.linkname)
        made[path] = member
    # Where one link leads depends on the others, so they are judged together, and again after
    # any has gone.
    while escaping := [path for path in made if leads_outside(root, path)]:
        for path in escaping:
            path.unlink()
            warn(made.pop(path), "links outside the code directory, and was skipped")


def leads_outside(root: Path, link: Path) -> bool:
    target = Path(os.path.realpath(link))
    return target != root and root not in target.parents


def gather(source: str, region: str, scratch: Path) -> Path:
    """Puts the code in a new directory below `scratch`."""
    code = scratch / "code"
    path = Path(source[len("file://") :] if source.startswith("file://") else source)
    if source.startswith("s3://"):
        path = scratch / "download.tar.gz"
        download(source, path, region)
    if path.is_dir():
        shutil.copytree(path, code)
        return code
    code.mkdir()
    if path.name.endswith(ARCHIVE_SUFFIXES) or tarfile.is_tarfile(path):
        extract(path, code)
    else:
        shutil.copy2(path, code)
    return code


def stage(source: str, directory: Path, region: str) -> None:
    # A directory that is not empty counts as staged, so it gets nothing until all is at hand.
    with tempfile.TemporaryDirectory() as scratch:
        entries = list(gather(source, region, Path(scratch).resolve()).iterdir())
        if not entries:
            raise StagingError("it holds no files")
        directory.mkdir(parents=True, exist_ok=True)
        for entry in entries:
            shutil.move(str(entry), directory / entry.name)


if __name__ == "__main__":
    try:
        stage(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
    except tarfile.ReadError:
        sys.exit(f"{sys.argv[1]}: it is not a whole tar archive")
    except Exception as error:  # boto3's errors have no common base, and a traceback helps no one.
        sys.exit(f"{sys.argv[1]}: {error}")
