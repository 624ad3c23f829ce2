"""The manual's examples and links. docs/developing.md says how a block is marked."""

import os
import re
import shlex
import subprocess
from dataclasses import dataclass

import pytest
from conftest import DEADLINE, MUSTER, REPOSITORY, Finished, needs

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
FENCE = re.compile(r"^```([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

# What the Python fragments take for granted.
PRELUDE = """
import os, muster, torch
loss, target, model, make_name = torch.tensor(0.5), 1.0, torch.nn.Linear(1, 1), lambda: "run"
"""


@dataclass
class Block:
    name: str
    kind: str
    text: str
    stdout: "str | None"


def blocks(*kinds):
    found = []
    for page in PAGES:
        fenced = FENCE.findall(page.read_text())
        for number, ((kind, text), after) in enumerate(zip(fenced, [*fenced[1:], ("", "")]), 1):
            stdout = after[1] if after[0] == "text stdout" else None
            found.append(Block(f"{page.stem}-{number}", kind, text, stdout))
    chosen = [block for block in found if block.kind in kinds]
    assert chosen, f"the manual has no block of the kind {kinds}"
    return chosen


def each(chosen):
    return pytest.mark.parametrize("block", chosen, ids=lambda block: block.name)


def run_shell(block, directory, env):
    done = subprocess.run(
        ["bash", "-euc", block.text],
        cwd=directory,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=DEADLINE,
    )
    lines = Finished(done.returncode, done.stdout, done.stderr).exited(0).stdout.splitlines()
    if block.stdout is not None:
        assert sorted(lines) == sorted(block.stdout.splitlines())


@pytest.fixture
def reader(muster):
    """A muster with the directory and PATH that the manual's reader has."""
    (muster.directory / "examples").symlink_to(REPOSITORY / "examples")
    (muster.directory / "train.py").write_text("print('loss 0.25')\n")
    (muster.directory / "download-data").write_text("#!/bin/sh\n")
    (muster.directory / "download-data").chmod(0o755)
    muster.env["PATH"] = f"{MUSTER.parent}{os.pathsep}{muster.env['PATH']}"
    return muster


@each(blocks("sh checkout"))
def test_a_fresh_clone_runs_it(block):
    run_shell(block, REPOSITORY, {**os.environ, "CUDA_VISIBLE_DEVICES": ""})


@needs("torch")
@each(blocks("sh runs"))
def test_it_runs(reader, block):
    run_shell(block, reader.directory, reader.env)


@each(blocks("sh worker"))
def test_two_shell_workers_run_it(reader, block):
    reader("run", "-n", 2, "bash", "-euc", block.text).exited(0)


@needs("torch")
def test_two_python_workers_run_the_fragments(reader):
    source = PRELUDE + "".join(block.text for block in blocks("python worker"))
    package = {"PYTHONPATH": str(REPOSITORY / "python")}
    reader("run", "-n", 2, "python3", "-c", source, env=package).exited(0)


def launch_lines():
    """The arguments of each `muster run` that may need other nodes. They are only planned."""
    for block in blocks("sh", "bash"):
        for line in block.text.replace("\\\n", "").splitlines():
            match = re.search(r"muster run ([^'\n]*)", line)
            # tests/test_tutorial.py has the plugins that those lines load, and
            # tests/test_slurm_recipes.py the nodes that this one leaves to Slurm.
            needs_slurm = "--spare-nodes" in line and "--nnodes" not in line
            if match and "--plugin" not in line and not needs_slurm:
                yield pytest.param(shlex.split(match[1], comments=True), id=block.name)


@pytest.mark.parametrize("arguments", list(launch_lines()))
def test_a_launch_line_gives_a_plan(reader, arguments):
    assert "train.py" in reader("plan", *arguments).exited(0).stdout


def test_the_dockerfile_is_quoted_whole():
    (block,) = [block for block in blocks("dockerfile") if block.name.startswith("sagemaker")]
    assert (REPOSITORY / "examples/sagemaker/Dockerfile").read_text().endswith(block.text)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https:)([^)]+)\)", FENCE.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
