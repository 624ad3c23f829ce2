"""Follows the tutorial in docs/plugins.md as it is written, outside the checkout."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import MUSTER, REPOSITORY, WORKERS, Finished, free_ports, needs, other_python

LANGUAGES = ["rust", "python"]
# Only there to end a broken test. A debug build of muster compiles a Python plugin slowly.
DEADLINE = 1200


def rust_toolchain():
    script = 'source scripts/common.sh && wasm_toolchain && echo "$target"'
    found = subprocess.run(["bash", "-c", script], cwd=REPOSITORY, capture_output=True, text=True)
    if found.returncode or not shutil.which("rustc"):
        pytest.skip(f"needs a Rust toolchain for WebAssembly: {found.stderr}")
    tools, target = found.stdout.splitlines()
    host = subprocess.check_output(["rustc", "--print", "host-tuple"], text=True).strip()
    return tools, {
        "CARGO_HOME": os.environ.get("CARGO_HOME", str(Path.home() / ".cargo")),
        "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")),
        # The macros that scripts/build-plugins has compiled would take another minute.
        "CARGO_TARGET_DIR": f"{target}/plugins/wasm",
        f"CARGO_TARGET_{host.upper().replace('-', '_')}_LINKER": "cc",
    }


@pytest.fixture
def shell(muster, language):
    """Runs a script with muster and the language's toolchain on PATH."""
    if language == "rust":
        tools, variables = rust_toolchain()
        # However this machine reaches its registry.
        inherited = {
            k: v for k, v in os.environ.items() if re.search("(?i)^cargo_|proxy$|^ssl_", k)
        }
        variables = {**inherited, **variables}
    else:
        tools, variables = other_python("componentize").parent, {}
    path = os.pathsep.join([str(MUSTER.parent), str(tools), muster.env["PATH"]])

    def run(script):
        done = subprocess.run(
            ["bash", "-euc", script],
            env={**muster.env, **variables, "PATH": path},
            cwd=muster.directory,
            capture_output=True,
            text=True,
            timeout=DEADLINE,
        )
        return Finished(done.returncode, done.stdout, done.stderr).exited(0)

    return run


def tutorial(language):
    """The kind and text of each block that a reader of this language meets."""
    page = (REPOSITORY / "docs" / "plugins.md").read_text()
    section = page.partition("\n## Tutorial\n")[2].partition("\n## ")[0]
    blocks = re.findall(r"^```(\w+) ?(\w*)\n(.*?)^```$", section, re.MULTILINE | re.DOTALL)
    return [(kind, text) for kind, only, text in blocks if only in ("", language)]


def edit(directory, diff):
    header, *lines = diff.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] == sign) for sign in "-+")
    file = directory / header.split()[1]
    assert file.read_text().count(old) == 1
    file.write_text(file.read_text().replace(old, new))


@needs("torch")
@pytest.mark.parametrize("language", LANGUAGES)
def test_the_tutorial_makes_a_platform_that_launches_workers(muster, shell, language):
    first_port, second_port = free_ports(2)
    steps = []
    for kind, text in tutorial(language):
        if kind == "sh":
            steps.append(shell(text.replace("29517", str(first_port))))
        elif kind == "diff":
            edit(muster.directory, text)
        else:
            assert sorted(steps[-1].stdout.splitlines()) == text.splitlines()
    if language == "python":
        assert any("compiling platform acme" in step.stderr for step in steps)

    results = ElementTree.parse(muster.directory / "results.xml").find("testsuite").attrib
    assert [results[key] for key in ("tests", "failures", "skipped")] == ["14", "0", "0"]

    run = ["run", "--plugin", "acme/plugin.wasm", WORKERS / "torch_sum.py"]
    hosts = f"127.0.0.1:{second_port},127.0.0.1"
    nodes = [muster.start(*run, env={"ACME_HOSTS": hosts, "ACME_RANK": rank}) for rank in "01"]
    rows = [row for node in nodes for row in node.finish().exited(0).results]
    assert [(row["rank"], row["sum"]) for row in rows] == [(0, 3), (1, 3)]


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_new_framework_follows_its_readme_and_launches_workers(muster, shell, language):
    shell(f"muster plugin new trainer --kind framework --language {language}")
    readme = (muster.directory / "trainer" / "README.md").read_text()
    checked = shell("cd trainer\n" + readme.split("```sh\n")[1].partition("```")[0])
    assert "11 passed, 0 failed, 0 skipped" in checked.stdout

    if language == "python":
        shell("cd trainer && python3 -m unittest tests/test_plugin.py")

    options = ["--plugin", "trainer/plugin.wasm", "--framework", "trainer", "-n", 2]
    finished = muster("run", *options, "sh", "-c", "echo $RANK/$WORLD_SIZE").exited(0)
    assert sorted(finished.stdout.splitlines()) == ["[0] 0/2", "[1] 1/2"]


SLIPS = """
        slip = sdk.variable("SLIP")
        if slip == "print":
            print("hello from the plugin")
        elif slip == "import":
            import csv
        elif slip == "open":
            open("/etc/hosts")
        elif slip == "none":
            return None
        elif slip == "text":
            return sdk.found(sdk.topology_of_count("test", None, "1", 0))
        sdk.read_file(sdk.variable("SLIPS_FILE") or "/slips")
"""


@pytest.mark.parametrize("language", ["python"])
def test_a_python_authors_slip_is_told_with_its_line(muster, shell):
    shell("muster plugin new slips --language python")
    project, signature = muster.directory / "slips", "request: Request) -> Detection:"
    shell("cd slips && python3 -m unittest tests/test_plugin.py")
    source = (project / "plugin.py").read_text().replace(signature, signature + SLIPS)
    (project / "plugin.py").write_text(source)
    reads = '"SLIPS_RANK", "SLIP", "SLIPS_FILE"]\npaths = ["${SLIPS_FILE}", "/slips"]'
    manifest = (project / "plugin.toml").read_text().replace('"SLIPS_RANK"]', reads)
    (project / "plugin.toml").write_text(manifest)
    shell("muster plugin build slips")

    # The README's lines, for a plugin that reads a file.
    (project / "hosts").write_text("read")
    record = (project / "README.md").read_text().split("```sh\n")[2].partition("```")[0]
    shell(f"cd slips; export SLIPS_HOSTS=a SLIPS_RANK=0 SLIPS_FILE=$PWD/hosts\n{record}")
    assert '"read"' in next(project.glob("cases/nodes-*.json")).read_text()

    def plan(slip):
        env = {"SLIP": slip, "SLIPS_HOSTS": "a", "SLIPS_RANK": "0"}
        return muster("plan", "-v", "--plugin", "slips/plugin.wasm", env=env).stderr

    def line(text):
        return f"plugin.py:{source[: source.index(text)].count(chr(10)) + 1}"

    assert "slips: hello from the plugin" in plan("print")
    assert f"{line('import csv')}: csv is not in the plugin" in plan("import")
    assert f"{line('open(')}: a plugin has no files" in plan("open")
    assert f"detect at {line('@sdk.export')}: its answer is None" in plan("none")
    assert "topology.member_count is '1', but must be a whole number" in plan("text")


@pytest.mark.parametrize("language", ["python"])
def test_the_javascript_example_is_built_as_the_manual_says(muster, shell):
    tools = os.environ.get("MUSTER_TEST_NPM")
    if not tools:
        pytest.skip("needs tests/requirements/npm.txt, which scripts/test installs")
    for folder in ("examples/javascript-plugin", "wit"):
        shutil.copytree(REPOSITORY / folder, muster.directory / folder)
    section = (REPOSITORY / "docs/plugins.md").read_text().partition("## Other languages")[2]
    script = section.split("```sh\n")[1].partition("```")[0]
    assert "8 passed, 0 failed, 0 skipped" in shell(f"PATH={tools}:$PATH\n{script}").stdout
