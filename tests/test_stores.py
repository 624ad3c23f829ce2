"""Jobs whose record is in a real etcd, or in a Lease of a real Kubernetes API server."""

import json
import secrets
import shutil
import signal

import pytest
from conftest import wait_until
from pods import SWITCH_ADDRESS, built_switch, started_api_server, started_pods  # noqa: F401
from stores import Authority, Etcd

# It leaves the file ATTEMPT.HOST, which holds its rank, and works until the file `finish` exists.
WORKER = """
trap "exit 0" TERM
echo "$MUSTER_RANK" > "new.$(hostname)"; mv "new.$(hostname)" "$MUSTER_ATTEMPT.$(hostname)"
until [ -e finish ]; do sleep 0.05; done
"""
NAMES = ["ash", "birch", "cedar"]


class Job:
    """Subclasses say how its nodes reach the store, and read its record."""

    env, account = {}, None

    def __init__(self, pods, server):
        self.pods, self.server, self.directory = pods, server, pods.directory
        # A Lease cannot have this name as it is.
        self.id = f"Run_{secrets.token_hex(4)}"
        self.nodes = {}

    def start(self, name, flags, **conf):
        command = ["muster", "run", *self.flags(**conf), *flags.split(), "sh", "-c", WORKER]
        self.nodes[name] = self.pods.start(name, command, self.env, self.account)
        return self.nodes[name]

    def train(self, size, flags="", least=None):
        """Starts a new job, and gives each node's rank once all train."""
        for old in [*self.directory.glob("[0-9].*"), *self.directory.glob("finish")]:
            old.unlink()
        for name in NAMES[:size]:
            self.start(name, f"--nnodes {least or size}:{size} {flags}")
        return self.ranks(0, NAMES[:size])

    def ranks(self, attempt, names):
        files = {name: self.directory / f"{attempt}.{name}" for name in names}

        def have_started():
            assert all(self.nodes[name].process.poll() is None for name in names)
            return all(file.exists() for file in files.values())

        wait_until(have_started)
        return {name: int(file.read_text()) for name, file in files.items()}

    def finish(self, names):
        (self.directory / "finish").touch()
        for name in names:
            self.nodes[name].ends(0)

    def attempts(self):
        return {int(file.stem) for file in self.directory.glob("[0-9].*")}

    @property
    def coordinator(self):
        return self.nodes[self.record()["hostname"]]


class EtcdJob(Job):
    def flags(self, **conf):
        return self.server.flags(self.id, **conf)

    def record(self):
        return self.server.record(self.id)


class LeaseJob(Job):
    def __init__(self, pods, server, verbs="get,create,update"):
        super().__init__(pods, server)
        self.name = self.id.lower().replace("_", "-")
        self.env, self.account = server.variables, server.create_account(self.name, verbs)

    def flags(self):
        return ["--rdzv-backend=kubernetes", f"--rdzv-id={self.id}"]

    def lease(self):
        leases = self.server.get("leases", "--selector=app.kubernetes.io/managed-by=muster")
        (lease,) = [it for it in leases["items"] if self.name in it["metadata"]["name"]]
        return lease

    def record(self):
        return json.loads(self.lease()["metadata"]["annotations"]["muster/record"])["record"]


@pytest.fixture
def job(request, pods, switch):
    if request.param == "lease":
        yield LeaseJob(pods, request.getfixturevalue("api_server"))
        return
    is_tls = request.param == "etcd-tls"
    with Etcd(pods.directory / "etcd", SWITCH_ADDRESS, is_tls, switch.enter) as etcd:
        yield EtcdJob(pods, etcd)


def stores(*names):
    return pytest.mark.parametrize("job", names, indirect=True)


@stores("etcd-tls", "lease")
def test_a_job_outlives_its_coordinator_and_the_others_keep_their_ranks(job):
    before = job.train(3, "--replace-timeout 5m")
    lost = job.coordinator
    lost.kill()
    job.start("dogwood", "--nnodes 3 --replace-timeout 5m")
    before["dogwood"] = before.pop(lost.name)
    assert job.ranks(1, before) == before
    assert job.coordinator.name in before
    job.finish(before)
    assert job.record()["state"] == {"ended": 0}


@stores("etcd")
def test_a_coordinator_that_is_stopped_hands_the_job_on_and_is_not_called_lost(job):
    names = job.train(3, least=2)
    leaver = job.coordinator
    leaver.terminate()
    del names[leaver.name]
    assert sorted(job.ranks(1, names).values()) == [0, 1]
    (job.directory / "finish").touch()
    for name in names:
        job.nodes[name].says("has left the job on SIGTERM; trying to join the job again")
    job.finish(names)


@stores("etcd")
def test_a_store_that_is_killed_and_comes_back_does_not_touch_the_workers(job):
    names = job.train(2, "--heartbeat-timeout 20")
    coordinator = job.coordinator
    job.server.kill()
    coordinator.says("cannot renew the lease: etcd at")
    job.server.start()
    coordinator.says("the lease is renewed again")
    job.finish(names)
    assert job.attempts() == {0}


@stores("lease")
def test_an_api_server_that_stalls_does_not_touch_the_workers(job):
    names = job.train(2, "--heartbeat-timeout 20")
    coordinator = job.coordinator
    job.server.process.send_signal(signal.SIGSTOP)
    try:
        coordinator.says("did not answer in time")
    finally:
        job.server.process.send_signal(signal.SIGCONT)
    coordinator.says("the lease is renewed again")
    job.finish(names)
    assert job.attempts() == {0}


@stores("etcd", "lease")
def test_a_coordinator_that_cannot_renew_stops_before_its_successor_starts(job):
    flags = "--heartbeat-timeout 5"
    names = set(job.train(2, flags, least=1))
    coordinator = job.coordinator
    assert coordinator.runs("sh")
    coordinator.cut_off()
    (survivor,) = names - {coordinator.name}
    assert job.ranks(1, [survivor]) == {survivor: 0}
    assert not coordinator.runs("sh")
    coordinator.says("could not renew its lease")
    job.finish([survivor])


@stores("etcd", "lease")
@pytest.mark.parametrize("fate", ["finished", "killed"])
def test_a_new_job_with_an_old_id_starts_at_attempt_0(job, fate):
    flags = "--replace-timeout 5m --heartbeat-timeout 4"
    names = job.train(2, flags)
    (follower,) = set(names) - {job.coordinator.name}
    job.nodes[follower].kill()
    job.start(follower, f"--nnodes 2 {flags}")
    job.ranks(1, names)
    if fate == "finished":
        job.finish(names)
    for name in sorted(names, key=lambda name: name != follower):
        job.nodes[name].kill()
    founder = job.record()["term"]["founder"]

    job.finish(job.train(2, flags))
    assert job.attempts() == {0}
    assert job.record()["term"]["founder"] != founder


@stores("etcd")
def test_a_node_that_was_out_does_not_take_a_stopped_job_for_a_finished_one(job):
    names = set(job.train(2, "--heartbeat-timeout 4", least=1))
    coordinator = job.coordinator
    (outsider,) = [job.nodes[name] for name in names - {coordinator.name}]
    outsider.cut_off()
    job.ranks(1, [coordinator.name])
    coordinator.terminate()
    coordinator.ends(0)
    outsider.reconnect()
    outsider.ends(143, "while this node was out of it")


@stores("etcd")
def test_the_next_endpoint_is_asked_when_one_is_down(job):
    job.server.endpoint = f"{SWITCH_ADDRESS}:1,{job.server.endpoint}"
    job.finish(job.train(2))
    assert job.record()["state"] == {"ended": 0}


@stores("lease")
def test_kubectl_shows_who_holds_the_lease_and_that_nobody_does_at_the_end(job):
    names = job.train(2, "--heartbeat-timeout 9.5")
    spec = job.lease()["spec"]
    assert (spec["holderIdentity"], spec["leaseDurationSeconds"]) == (job.coordinator.name, 10)
    wait_until(lambda: job.lease()["spec"]["renewTime"] > spec["renewTime"])
    job.finish(names)
    assert "holderIdentity" not in job.lease()["spec"]


@stores("lease")
def test_a_new_token_is_read_and_a_deleted_lease_is_written_again(job):
    names = job.train(2, "--heartbeat-timeout 20")
    coordinator, old = job.coordinator, job.lease()["metadata"]
    (job.account / "token").write_text("expired-token")
    coordinator.says("401 Unauthorized")
    job.server.kubectl("delete", "lease", old["name"]).exited(0)
    job.server.mount_account(job.name)
    coordinator.says("the lease is renewed again")
    assert job.lease()["metadata"]["uid"] != old["uid"]
    job.finish(names)
    assert job.attempts() == {0}
    assert "expired-token" not in coordinator.read("stderr")


@stores("etcd-tls")
def test_etcd_is_refused_with_the_cure_for_each_wrong_certificate(job):
    other = Authority(job.directory / "other")
    cert, key = other.issue("stranger")
    for conf, *phrases in [
        ({"ca_cert": other.cert}, "is not trusted", "ca_cert=FILE"),
        ({"ssl_cert": None, "ssl_cert_key": None}, "wants a client certificate", "ssl_cert=FILE"),
        ({"ssl_cert": cert, "ssl_cert_key": key}, "wants a client certificate", "ssl_cert=FILE"),
        ({"ssl_cert": cert}, f"cannot be used with {cert}"),
    ]:
        job.start("ash", "--nnodes 2", **conf).ends(125, *phrases)
    assert job.record() is None


@stores("etcd-tls")
def test_without_a_ca_cert_the_systems_authorities_are_trusted(job):
    job.env = {"SSL_CERT_FILE": str(job.server.conf.pop("ca_cert"))}
    job.finish(job.train(2))
    assert job.record()["state"] == {"ended": 0}


@stores("lease")
def test_an_api_server_that_another_authority_signed_is_refused(job):
    shutil.copy(Authority(job.directory / "other").cert, job.account / "ca.crt")
    job.start("ash", "--nnodes 2").ends(125, "is not trusted")


@pytest.mark.parametrize("verbs", [None, "get"])
def test_a_missing_role_is_refused_with_the_verbs_to_grant(pods, api_server, verbs):
    job = LeaseJob(pods, api_server, verbs)
    said = job.start("ash", "--nnodes 2").ends(125, "403 Forbidden", "get, create and update")
    assert (job.account / "token").read_text().strip() not in said.stderr


@stores("etcd")
def test_another_programs_key_is_refused_and_left_alone(job):
    key = f"/muster/{job.id}"
    job.server.etcdctl("put", key, "theirs").exited(0)
    job.start("ash", "--nnodes 2").ends(125, f"the key {key}", "muster did not write")
    assert job.server.etcdctl("get", "--print-value-only", key).stdout == "theirs\n"


@stores("lease")
def test_another_programs_lease_is_refused_and_left_alone(job):
    job.id, name = job.name, f"muster-{job.name}"
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}}
    job.server.kubectl("create", "--filename=-", stdin=json.dumps(lease)).exited(0)
    before = job.server.get("lease", name)
    job.start("ash", "--nnodes 2").ends(125, "muster did not write", "kubectl delete lease")
    assert job.server.get("lease", name) == before
