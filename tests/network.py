"""Nodes with a network namespace and a host name each, on a switch that leads nowhere else."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from conftest import DEADLINE, MUSTER, Finished, wait_until

PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
NAMES = ["ash", "birch", "cedar"]
PORT = 29500

# Every worker's script may use these.
PRELUDE = """
ready() { : > "ready.$MUSTER_RANK"; }
await() { for file; do until [ -e "$file" ]; do sleep 0.02; done; done; }
idle() { ready; while :; do sleep 1000 & wait $!; done; }
"""
SAY_RANK = 'echo "$MUSTER_RANK of $MUSTER_WORLD_SIZE"'


class Member:
    """One muster."""

    def __init__(self, process, logs):
        self.process, self.logs = process, logs

    def read(self, stream):
        return (self.logs / stream).read_text(errors="replace")

    def says(self, words):
        """Waits until it has."""
        deadline = time.monotonic() + DEADLINE
        while True:
            has_ended = self.process.poll() is not None
            if words in self.read("stderr"):
                return
            assert not has_ended and time.monotonic() < deadline, self.read("stderr")
            time.sleep(0.02)

    def ends(self, status, *phrases):
        self.process.wait(DEADLINE)
        job = Finished(self.process.returncode, self.read("stdout"), self.read("stderr"))
        job.exited(status)
        for phrase in phrases:
            assert phrase in job.stderr, job.stderr
        return job

    @property
    def report(self):
        return json.loads(self.read("report.json"))

    @property
    def supervisor(self):
        pid = self.process.pid
        with open(f"/proc/{pid}/task/{pid}/children") as children:
            return int(children.read())

    def crash(self):
        """Kills both of its processes, so that neither can tell the others."""
        supervisor = self.supervisor
        self.process.send_signal(signal.SIGSTOP)
        os.kill(supervisor, signal.SIGKILL)
        self.process.kill()
        self.process.wait()


class Network:
    """Node N is called NAMES[N], and has the addresses 192.0.2.N+1 and 2001:db8::N+1."""

    def __init__(self, muster):
        self.directory, self.env = muster.directory, {**muster.env}
        self.env["PATH"] += f":{MUSTER.parent}:{PATH}"
        del self.env["GLOO_SOCKET_IFNAME"]
        self.processes, self.nodes, self.names = [], [], []

    def build(self):
        self.switch = self.hold("ip link add lan up type bridge")
        for name in NAMES:
            self.add_node(name)

    def add_node(self, name):
        """Gives its number."""
        self.names.append(name)
        self.name_hosts(self.names)
        number = len(self.names)
        node = f"""
            hostname {name}
            mount --bind {self.directory}/hosts /etc/hosts
            ip link add eth0 type veth peer name to-{name} netns {self.switch}
            nsenter -t {self.switch} --net ip link set to-{name} master lan up
            ip addr add 192.0.2.{number}/24 dev eth0
            ip addr add 2001:db8::{number}/64 dev eth0 nodad
            ip link set eth0 up
            ip link set lo up
        """
        self.nodes.append(self.hold(node))
        return number - 1

    def hold(self, script):
        """Runs `script` in new namespaces, which last as long as the process that it gives."""
        command = ["unshare", "--net", "--uts", "--mount", "sh", "-ec", f"{script}\necho; exec cat"]
        holder = self.spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert holder.stdout.readline(), "the namespaces could not be set up"
        return holder.pid

    def spawn(self, command, env=None, **streams):
        env = {**self.env, **(env or {})}
        self.processes.append(subprocess.Popen(list(map(str, command)), env=env, **streams))
        return self.processes[-1]

    def enter(self, node):
        target = f"--target={self.nodes[node]}"
        return ["nsenter", target, "--net", "--uts", "--mount", f"--wd={self.directory}"]

    def serve(self, node, script, env=None):
        """Runs a shell script in a PID namespace, so that closing the network ends its daemons."""
        contained = ["unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-ec", script]
        with open(self.directory / f"daemons.{node}", "ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return self.spawn([*self.enter(node), *contained], env, **streams)

    def call(self, node, *command, env=None):
        done = subprocess.run(
            [*self.enter(node), *map(str, command)],
            env={**self.env, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=DEADLINE,
        )
        return Finished(done.returncode, done.stdout, done.stderr)

    def name_hosts(self, names):
        """Makes these names resolve, and no others."""
        lines = [f"192.0.2.{self.names.index(name) + 1} {name}\n" for name in names]
        (self.directory / "hosts").write_text("127.0.0.1 localhost\n" + "".join(lines))

    def muster(self, node, *arguments, env=None, action="run"):
        logs = self.directory / f"logs.{len(self.processes)}"
        logs.mkdir()
        command = [*self.enter(node), MUSTER, action, "--report", logs / "report.json", *arguments]
        with open(logs / "stdout", "wb") as stdout, open(logs / "stderr", "wb") as stderr:
            streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
            return Member(self.spawn(command, env, **streams), logs)

    def start(self, node, script, flags="", size=3, env=None):
        """Starts a node of a job that meets on the first. `flags` may override that."""
        shape = f"--nnodes {size} --node-rank {node} --master-addr ash {flags}"
        return self.muster(node, *shape.split(), "sh", "-c", PRELUDE + script, env=env)

    def job(self, script, flags="", size=3):
        return [self.start(node, script, flags, size) for node in range(size)]

    def running_job(self, script, flags="", size=3):
        """A job of one worker a node, once each has called `ready`."""
        members = self.job(script, flags, size)
        self.wait_for(*(f"ready.{rank}" for rank in range(size)))
        return members

    def wait_for(self, *files):
        wait_until(lambda: all((self.directory / file).exists() for file in files))

    def touch(self, file):
        (self.directory / file).touch()

    def run(self, node, *command):
        self.call(node, *command).exited(0)

    def python(self, node, program):
        self.run(node, sys.executable, "-c", program)

    def cut_off(self, node):
        """Drops the node's packets without a word, as a failed switch does."""
        chain = "chain {0} {{ type filter hook {0} priority 0; policy drop; }};"
        self.run(
            node, "nft", f"table inet cut {{ {chain.format('input')} {chain.format('output')} }}"
        )

    def filter(self, node, rule):
        """Applies an nftables rule to what the node receives, until `reconnect`."""
        chain = f"chain input {{ type filter hook input priority 0; {rule}; }};"
        self.run(node, "nft", f"table inet cut {{ {chain} }}")

    def reconnect(self, node):
        self.run(node, "nft", "delete table inet cut")

    def close(self):
        for process in reversed(self.processes):
            process.kill()
            process.communicate()


@pytest.fixture(name="network")
def built_network(muster):
    tools = ["ip", "nft", "nsenter", "unshare"]
    if os.geteuid() != 0 or not all(shutil.which(tool, path=PATH) for tool in tools):
        pytest.skip("needs root and the packages in tests/requirements/debian.txt")
    network = Network(muster)
    try:
        network.build()
        yield network
    finally:
        network.close()
