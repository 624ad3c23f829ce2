"""Pods without a container runtime, on a switch that leads only to a real Kubernetes API server.

A pod is a command that runs as process 1, with an address and a host name of its own. A module's
tests share the switch and the API server, because the server takes seconds to start.
"""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import MUSTER
from network import PATH, Member
from stores import ApiServer

SWITCH_ADDRESS = "192.0.2.254"
SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


class Namespaces:
    """New namespaces that `script` sets up. A process holds them until `close`."""

    def __init__(self, script):
        command = ["unshare", "--net", "--uts", "--mount", "sh", "-ec", f"{script}\necho; exec cat"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.holder = subprocess.Popen(command, env={"PATH": PATH}, **pipes)
        assert self.holder.stdout.readline(), "the namespaces could not be set up"
        self.enter = ["nsenter", f"--target={self.holder.pid}", "--net", "--uts", "--mount"]

    def close(self):
        if self.holder.returncode is None:
            self.holder.communicate()


class Switch(Namespaces):
    """Servers run in its namespaces, at SWITCH_ADDRESS."""

    def __init__(self):
        super().__init__(f"""
            ip link set lo up
            ip link add lan up address 02:00:00:00:00:01 type bridge
            ip addr add {SWITCH_ADDRESS}/24 dev lan
        """)
        self.numbers = itertools.count(1)

    def ip(self, words):
        subprocess.run([*self.enter, "ip", *words.split()], env={"PATH": PATH}, check=True)


class Pod(Member):
    def __init__(self, switch, directory, name, command, env, account):
        self.switch, self.name, self.number = switch, name, next(switch.numbers)
        address, logs = f"192.0.2.{self.number}", directory / f"pod.{self.number}"
        logs.mkdir()
        (logs / "hosts").write_text(f"127.0.0.1 localhost\n{address} {name}\n")
        mount = f"""
            mount -t tmpfs -o size=1m tmpfs /var/run
            mkdir -p {SERVICE_ACCOUNT}
            mount --bind {account} {SERVICE_ACCOUNT}
        """
        self.sandbox = Namespaces(f"""
            hostname {name}
            mount --bind {logs}/hosts /etc/hosts
            {mount if account else ""}
            ip link add eth0 type veth peer name pod{self.number} netns {switch.holder.pid}
            ip addr add {address}/24 dev eth0
            ip link set eth0 up
            ip link set lo up
        """)
        switch.ip(f"link set pod{self.number} up master lan")
        contain = [f"--wd={directory}", "unshare", "--pid", "--mount-proc", "--kill-child"]
        with open(logs / "stdout", "wb") as stdout, open(logs / "stderr", "wb") as stderr:
            streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
            words = [*self.sandbox.enter, *contain, *map(str, command)]
            super().__init__(subprocess.Popen(words, env=env, **streams), logs)

    def first_process(self):
        pid = self.process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())

    def runs(self, program):
        """Whether any of its processes has this name."""
        names = []
        for file in Path(f"/proc/{self.first_process()}/root/proc").glob("[0-9]*/comm"):
            with contextlib.suppress(OSError):
                names.append(file.read_text().strip())
        return program in names

    def terminate(self):
        os.kill(self.first_process(), signal.SIGTERM)

    def kill(self):
        """Ends every process at once. The address stays, and refuses connections."""
        self.process.kill()
        self.process.wait()

    def cut_off(self):
        self.switch.ip(f"link set pod{self.number} nomaster")

    def reconnect(self):
        self.switch.ip(f"link set pod{self.number} master lan")

    def remove(self):
        self.kill()
        self.sandbox.close()


class Pods:
    """Starts pods in one directory, with muster on their PATH."""

    def __init__(self, switch, muster):
        self.switch, self.directory, self.started = switch, muster.directory, []
        self.env = {**muster.env, "PATH": f"{MUSTER.parent}:{muster.env['PATH']}"}
        del self.env["GLOO_SOCKET_IFNAME"]

    def start(self, name, command, env=None, account=None):
        """`account` is the directory of a service account's files."""
        env = {**self.env, **(env or {})}
        self.started.append(Pod(self.switch, self.directory, name, command, env, account))
        return self.started[-1]


@pytest.fixture(name="switch", scope="module")
def built_switch():
    tools = ["ip", "nsenter", "unshare"]
    if os.geteuid() != 0 or not all(shutil.which(tool, path=PATH) for tool in tools):
        pytest.skip("needs root and the packages in tests/requirements/debian.txt")
    with contextlib.closing(Switch()) as built:
        yield built


@pytest.fixture(name="api_server", scope="module")
def started_api_server(switch, tmp_path_factory):
    directory = tmp_path_factory.mktemp("kubernetes") / "server"
    with ApiServer(directory, SWITCH_ADDRESS, switch.enter) as server:
        yield server


@pytest.fixture(name="pods")
def started_pods(switch, muster):
    started = Pods(switch, muster)
    yield started
    for pod in started.started:
        pod.remove()
        # pytest shows this if the test has failed.
        print(f"--- {pod.name}, status {pod.process.returncode}\n{pod.read('stderr')}")
