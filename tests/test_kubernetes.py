"""The manual's manifest under Kubernetes' real API server and Job controller.

There is no kubelet. `Kubelet` starts and stops the pods that the controller makes, and reports
their statuses, so that the controller counts and replaces them as it would in a cluster.
"""

import json
import re
import time

import pytest
from conftest import DEADLINE, REPOSITORY
from pods import built_switch, started_api_server, started_pods  # noqa: F401
from stores import Daemon, tool

MANIFEST = REPOSITORY / "examples" / "schedulers" / "indexed-job.yaml"

# When it is stopped it saves and exits 0, which a controller could take for the end of training.
TRAINER = """
import os, pathlib, signal, socket, sys, time
rank, finish = os.environ["RANK"], pathlib.Path("finish")
def save(*_):
    pathlib.Path(f"saved.{rank}").touch()
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
pathlib.Path(f"started.{os.environ['MUSTER_ATTEMPT']}.{socket.gethostname()}.{rank}").touch()
while not (finish.exists() and finish.read_text()):
    time.sleep(0.05)
sys.exit(int(finish.read_text()))
"""


class Controllers(Daemon):
    def __init__(self, directory, server):
        super().__init__(directory, server.enter)
        self.command = [
            *(tool("kube-controller-manager"), f"--kubeconfig={server.kubeconfig}"),
            *("--controllers=job,garbagecollector", "--leader-elect=false", "--secure-port=0"),
            f"--flex-volume-plugin-dir={directory}/volumes",
        ]

    def is_ready(self):
        """Nothing need wait for it, since it acts on whatever it finds."""
        return True


class Kubelet:
    def __init__(self, server, pods):
        self.server, self.pods, self.directory = server, pods, pods.directory
        self.running, self.statuses, self.stopping = {}, {}, set()
        self.job = {}

    def kubectl(self, *words):
        self.server.kubectl(*words).exited(0)

    def run_until(self, condition):
        deadline = time.monotonic() + DEADLINE
        while not condition():
            assert self.ending() is None and time.monotonic() < deadline, self.job
            time.sleep(0.3)
            self.sync()

    def sync(self):
        for item in self.server.get("jobs,pods")["items"]:
            name = item["metadata"]["name"]
            is_deleted = "deletionTimestamp" in item["metadata"]
            if item["kind"] == "Job":
                self.job = item["status"]
            elif name not in self.running:
                if item["status"]["phase"] == "Pending" and not is_deleted:
                    self.start(item)
            elif self.running[name].process.poll() is not None:
                self.report_exit(item)
            elif is_deleted and name not in self.stopping:
                self.stopping.add(name)
                self.running[name].terminate()

    def start(self, pod):
        name, spec = pod["metadata"]["name"], pod["spec"]
        (container,) = spec["containers"]
        env = {variable["name"]: value_of(variable, pod) for variable in container["env"]}
        command = [re.sub(r"\$\((\w+)\)", lambda it: env[it[1]], it) for it in container["command"]]
        account = self.server.mount_account(spec["serviceAccountName"])
        env.update(self.server.variables)
        self.running[name] = self.pods.start(spec["hostname"], command, env, account)
        self.report(name, phase="Running")

    def report_exit(self, pod):
        name, (container,) = pod["metadata"]["name"], pod["spec"]["containers"]
        ended = self.running.pop(name)
        ended.remove()
        status = ended.process.returncode
        self.statuses[name] = status = status if status >= 0 else 128 - status
        state = dict(name=container["name"], image=container["image"], imageID="", ready=False)
        state.update(restartCount=0, state={"terminated": {"exitCode": status}})
        self.report(name, phase="Failed" if status else "Succeeded", containerStatuses=[state])

    def report(self, name, **status):
        self.kubectl(
            "patch", "pod", name, "--subresource=status", "-p", json.dumps({"status": status})
        )

    def ending(self):
        types = {it["type"] for it in self.job.get("conditions", []) if it["status"] == "True"}
        return next(iter(types & {"Complete", "Failed"}), None)

    def ranks(self, attempt):
        """Each host's rank in this attempt, once both train."""

        def started():
            return [file.name.split(".") for file in self.directory.glob(f"started.{attempt}.*")]

        self.run_until(lambda: len(started()) == 2)
        return {host: int(rank) for *_, host, rank in started()}

    def finish(self, status):
        """Lets the trainers exit with this status, and gives the Job's ending."""
        assert not self.job.get("succeeded"), self.job
        (self.directory / "finish").write_text(str(status))
        self.run_until(self.ending)
        return self.ending()


def value_of(variable, pod):
    if "valueFrom" not in variable:
        return variable["value"]
    path = variable["valueFrom"]["fieldRef"]["fieldPath"]
    field, key = re.fullmatch(r"metadata\.(\w+)\['(.+)'\]", path).groups()
    return pod["metadata"][field][key]


@pytest.fixture(scope="module")
def controllers(api_server, tmp_path_factory):
    with Controllers(tmp_path_factory.mktemp("kubernetes") / "controllers", api_server):
        yield


@pytest.fixture
def kubelet(api_server, controllers, pods):
    (pods.directory / "train.py").write_text(TRAINER)
    kubelet = Kubelet(api_server, pods)
    kubelet.kubectl("apply", "--validate=strict", f"--filename={MANIFEST}")
    yield kubelet
    kubelet.kubectl("delete", "job", "train", "--cascade=foreground")


@pytest.mark.parametrize("index", [0, 1])
def test_the_job_survives_the_deletion_of_a_pod(kubelet, index):
    before = kubelet.ranks(0)
    names = {pod.name: name for name, pod in kubelet.running.items()}
    deleted, other = names[f"train-{index}"], names[f"train-{1 - index}"]
    kubelet.kubectl("delete", "pod", deleted, "--wait=false")
    assert kubelet.ranks(1) == before
    assert kubelet.statuses == {deleted: 75} and other in kubelet.running
    assert sorted(file.name for file in kubelet.directory.glob("saved.*")) == ["saved.0", "saved.1"]
    assert kubelet.finish(0) == "Complete"


def test_a_fault_in_the_script_fails_the_job_and_no_pod_is_replaced(kubelet):
    kubelet.ranks(0)
    assert kubelet.finish(1) == "Failed"
    assert len(kubelet.pods.started) == 2
    assert list(kubelet.directory.glob("started.3.*"))
