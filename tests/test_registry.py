"""Ships plugins through a real registry, beside the real oras and cosign."""

import base64
import hashlib
import json
import shutil
import socket
import subprocess
import time

import pytest
from conftest import DEADLINE, REPOSITORY, Finished, free_ports
from stores import tool

PLUGIN = (REPOSITORY / "plugins/dist/buggy-roster.fixture").read_bytes()
NEWER = PLUGIN.replace(b'version = "0.1.0"', b'version = "0.2.0"')
GREEDY = (
    (REPOSITORY / "plugins/dist/buggy-slots.fixture")
    .read_bytes()
    .replace(b'name = "slots"\nversion = "0.1.0"', b'name ="roster"\nversion = "0.3.0"')
)
# The password is "secret".
USERS = "team:$2b$04$vIjBnm6lAdLubJ7t.bmZVOe.RLQHFvnIVy5NxZxEddg3P6.ANjTUa"
SIGN = ["sign", "--yes", "--use-signing-config=false", "--tlog-upload=false"]


class Registry:
    def __init__(self, muster, port):
        self.muster, self.directory = muster, muster.directory
        self.repository = f"localhost:{port}/team/roster"

    def tool(self, name, *arguments):
        done = subprocess.run(
            [tool(name), *arguments],
            env={**self.muster.env, "COSIGN_PASSWORD": ""},
            cwd=self.directory,
            capture_output=True,
            text=True,
            timeout=DEADLINE,
        )
        return Finished(done.returncode, done.stdout, done.stderr).exited(0)

    def push(self, tag, content):
        """Gives the reference with its digest."""
        (self.directory / "pushed.wasm").write_bytes(content)
        pushed = self.muster("plugin", "push", "pushed.wasm", f"oci://{self.repository}:{tag}")
        return pushed.exited(0).stdout.strip()

    def install(self, suffix, *flags):
        return self.muster("plugin", "install", f"oci://{self.repository}{suffix}", *flags)

    def installed(self):
        plugins = json.loads(self.muster("plugin", "list", "--json").exited(0).stdout)["plugins"]
        return [plugin["version"] for plugin in plugins if plugin["path"]]

    def stored(self, digest):
        return next((self.directory / "blobs").glob(f"**/blobs/sha256/*/{digest}/data"))


@pytest.fixture
def registry(muster):
    if not shutil.which("docker-registry"):
        pytest.skip("needs docker-registry")
    (port,), home = free_ports(1), muster.directory
    (home / "users").write_text(USERS)
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(home / "blobs")}},
        "http": {"addr": f"127.0.0.1:{port}"},
        "auth": {"htpasswd": {"realm": "test", "path": str(home / "users")}},
    }
    (home / "registry.yml").write_text(json.dumps(settings))
    (home / ".docker").mkdir()
    login = {f"localhost:{port}": {"auth": base64.b64encode(b"team:secret").decode()}}
    (home / ".docker/config.json").write_text(json.dumps({"auths": login}))
    with open(home / "registry.log", "w") as log:
        server = subprocess.Popen(
            ["docker-registry", "serve", home / "registry.yml"], stdout=log, stderr=log
        )
    while server.poll() is None:
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                break
        time.sleep(0.05)
    yield Registry(muster, port)
    server.kill()
    server.wait()


def test_a_pushed_plugin_is_installed_warm_and_runs_a_job(muster, registry):
    digest = registry.push("1", PLUGIN).partition("@")[2]
    registry.install(f"@{digest}").exited(0)
    env = {"ROSTER_HOSTS": socket.gethostname()}
    finished = muster("run", "-v", "--report", "report.json", "true", env=env).exited(0)
    assert "on roster" in finished.stderr and "compiling" not in finished.stderr
    platform = json.loads((muster.directory / "report.json").read_text())["plan"]["plugins"][0]
    assert (platform["version"], platform["sha256"]) == (
        "0.1.0",
        hashlib.sha256(PLUGIN).hexdigest(),
    )

    (muster.directory / ".docker/config.json").unlink()
    assert "docker login" in registry.install(":1").exited(125).stderr


def test_oras_and_muster_read_what_the_other_has_pushed(muster, registry):
    registry.push("1", PLUGIN)
    registry.tool("oras", "pull", f"{registry.repository}:1")
    assert (muster.directory / "roster.wasm").read_bytes() == PLUGIN
    (muster.directory / "roster.wasm").write_bytes(NEWER)
    registry.tool("oras", "push", f"{registry.repository}:2", "roster.wasm:application/wasm")
    registry.install(":2").exited(0)
    assert registry.installed() == ["0.2.0"]


@pytest.mark.parametrize("form", [[], ["--new-bundle-format=false"]], ids=["bundle", "tag"])
def test_only_what_the_key_has_signed_is_installed(registry, form):
    for name in ("ours", "theirs"):
        registry.tool("cosign", "generate-key-pair", "--output-key-prefix", name)
    first, second = registry.push("1", PLUGIN), registry.push("2", NEWER)
    registry.tool("cosign", *SIGN, *form, "--key", "ours.key", first)
    registry.install(":1", "--key", "ours.pub").exited(0)

    assert "is not signed" in registry.install(":2", "--key", "ours.pub").exited(125).stderr
    # The first version's signature, put where the second's belongs.
    suffix = ".sig" if form else ""
    old, new = (it.partition("@")[2].replace(":", "-") + suffix for it in (first, second))
    registry.tool("oras", "tag", f"{registry.repository}:{old}", new)
    assert "none of its" in registry.install(":2", "--key", "ours.pub").exited(125).stderr
    registry.tool("cosign", *SIGN, *form, "--key", "theirs.key", second)
    assert "none of its" in registry.install(":2", "--key", "ours.pub").exited(125).stderr
    assert registry.installed() == ["0.1.0"]
    registry.install(":2", "--key", "theirs.pub").exited(0)
    assert registry.installed() == ["0.2.0"]


def test_a_bad_download_leaves_the_installed_version(muster, registry):
    first = registry.push("1", PLUGIN).rpartition(":")[2]
    registry.install(":1").exited(0)
    second = registry.push("2", NEWER).rpartition(":")[2]
    blob = registry.stored(hashlib.sha256(NEWER).hexdigest())
    for content, phrase in [(NEWER[:5000], "cut short"), (PLUGIN, "damaged"), (NEWER * 2, "more")]:
        blob.write_bytes(content)
        assert phrase in registry.install(":2").exited(125).stderr
    registry.stored(second).write_bytes(registry.stored(first).read_bytes())
    assert "digest" in registry.install(f"@sha256:{second}").exited(125).stderr.lower()

    (muster.directory / "huge").write_bytes(bytes(65 << 20))
    registry.tool("oras", "push", f"{registry.repository}:huge", "huge:application/wasm")
    assert "limit of 64 MiB" in registry.install(":huge").exited(125).stderr
    registry.push("3", GREEDY)
    assert "--grant reads.paths" in registry.install(":3").exited(125).stderr
    assert registry.installed() == ["0.1.0"]


def test_a_reference_without_its_registry_is_refused(muster):
    finished = muster("plugin", "install", "oci://roster:1").exited(125)
    assert "expected oci://REGISTRY/REPOSITORY" in finished.stderr
