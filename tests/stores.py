"""A real etcd and a real Kubernetes API server, which a test can stop, kill and start again.

Each is a context manager, and listens only on its `address`. To run one in a network namespace,
give `enter` the command that leads there, such as `network.enter(0)`.
"""

import json
import os
import secrets
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from conftest import DEADLINE, Finished, free_ports


def tool(name):
    """The path of a program from tests/requirements/conda.txt, or a skip."""
    prefix = os.environ.get("MUSTER_TEST_CONDA")
    if not prefix:
        pytest.skip("needs tests/requirements/conda.txt, which scripts/test installs by micromamba")
    return Path(prefix) / "bin" / name


class Authority:
    """A certificate authority. Its certificate is the file `cert`."""

    def __init__(self, directory):
        if not shutil.which("openssl"):
            pytest.skip("needs openssl")
        directory.mkdir(parents=True)
        self.directory = directory
        self.cert, self.key = self.make("ca")

    def make(self, name, *flags):
        cert, key = self.directory / f"{name}.crt", self.directory / f"{name}.key"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        files = ["-subj", f"/CN={name}", "-out", cert, "-keyout", key]
        subprocess.run([*command.split(), *files, *flags], check=True, capture_output=True)
        return cert, key

    def issue(self, name, address="127.0.0.1"):
        """A certificate for a client, or for a server at `address`, and its key."""
        return self.make(
            name,
            *("-CA", self.cert, "-CAkey", self.key),
            *("-addext", "basicConstraints=critical,CA:FALSE"),
            *("-addext", "extendedKeyUsage=serverAuth,clientAuth"),
            *("-addext", f"subjectAltName=IP:{address}"),
        )


class Daemon:
    """A server's process. Subclasses give `command` and `is_ready`."""

    def __init__(self, directory, enter):
        directory.mkdir(parents=True)
        self.directory, self.enter, self.process = directory, list(enter), None
        # No proxy, and none of the user's own settings for these programs.
        self.env = {"PATH": os.environ["PATH"], "HOME": str(directory)}

    def run(self, *command, stdin=""):
        done = subprocess.run(
            [*self.enter, *map(str, command)],
            env=self.env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=DEADLINE,
        )
        return Finished(done.returncode, done.stdout, done.stderr)

    def start(self):
        """Starts it with the data that it had, and waits until it serves."""
        log = self.directory / "log"
        with open(log, "ab") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            command = [*self.enter, *map(str, self.command)]
            self.process = subprocess.Popen(command, env=self.env, **streams)
        deadline = time.monotonic() + DEADLINE
        while not self.is_ready():
            is_hopeful = self.process.poll() is None and time.monotonic() < deadline
            assert is_hopeful, log.read_text()[-4000:]
            time.sleep(0.1)

    def stop(self):
        self.process.terminate()
        self.process.wait(DEADLINE)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()


class Etcd(Daemon):
    """One member. With TLS it also demands a client certificate."""

    def __init__(self, directory, address="127.0.0.1", is_tls=False, enter=()):
        super().__init__(directory, enter)
        port, peer_port = free_ports(2)
        self.endpoint = f"{address}:{port}"
        self.url = f"{'https' if is_tls else 'http'}://{self.endpoint}"
        peer = f"http://127.0.0.1:{peer_port}"
        self.command = [
            *(tool("etcd"), f"--data-dir={directory}/data"),
            *(f"--listen-client-urls={self.url}", f"--advertise-client-urls={self.url}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
            *(f"--initial-cluster=default={peer}", "--quota-backend-bytes=134217728"),
            # A lone member still holds an election at each start.
            *("--heartbeat-interval=20", "--election-timeout=100"),
        ]
        self.client = [tool("etcdctl"), f"--endpoints={self.url}"]
        self.conf = {}
        if is_tls:
            authority = Authority(directory / "tls")
            cert, key = authority.issue("etcd", address)
            self.command += [f"--cert-file={cert}", f"--key-file={key}", "--client-cert-auth"]
            self.command += [f"--trusted-ca-file={authority.cert}"]
            cert, key = authority.issue("client")
            self.client += [f"--cacert={authority.cert}", f"--cert={cert}", f"--key={key}"]
            self.conf = dict(
                protocol="https", ca_cert=authority.cert, ssl_cert=cert, ssl_cert_key=key
            )

    def is_ready(self):
        return self.etcdctl("--command-timeout=300ms", "endpoint", "health").status == 0

    def etcdctl(self, *words):
        return self.run(*self.client, *words)

    def flags(self, job, **conf):
        """muster's flags for a job in this store. A setting of None is left out."""
        flags = ["--rdzv-backend=etcd", f"--rdzv-endpoint={self.endpoint}", f"--rdzv-id={job}"]
        pairs = [f"{key}={value}" for key, value in {**self.conf, **conf}.items() if value]
        return flags + [f"--rdzv-conf={','.join(pairs)}"] * bool(pairs)

    def record(self, job):
        """The job's record, or None."""
        text = self.etcdctl("get", "--print-value-only", f"/muster/{job}").exited(0).stdout
        return json.loads(text)["record"] if text.strip() else None


class ApiServer(Daemon):
    """Kubernetes' API server with RBAC, over an etcd of its own. It has no nodes."""

    def __init__(self, directory, address="127.0.0.1", enter=()):
        super().__init__(directory, enter)
        self.etcd = Etcd(directory / "etcd", enter=enter)
        self.address, (self.port,) = address, free_ports(1)
        self.authority = Authority(directory / "tls")
        cert, key = self.authority.issue("kubernetes", address)
        accounts, self.accounts_key = self.authority.issue("accounts")
        token = secrets.token_hex(16)
        (directory / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        self.command = [
            *(tool("kube-apiserver"), f"--etcd-servers={self.etcd.url}"),
            *(f"--bind-address={address}", f"--advertise-address={address}"),
            *(f"--secure-port={self.port}", "--endpoint-reconciler-type=none"),
            *(f"--tls-cert-file={cert}", f"--tls-private-key-file={key}"),
            *(f"--token-auth-file={directory}/tokens", "--authorization-mode=RBAC"),
            "--service-cluster-ip-range=198.51.100.0/24",
            "--service-account-issuer=https://kubernetes.invalid",
            f"--service-account-key-file={accounts}",
            f"--service-account-signing-key-file={self.accounts_key}",
        ]
        server = f"https://{address}:{self.port}"
        cluster = {"server": server, "certificate-authority": str(self.authority.cert)}
        kubeconfig = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        self.kubeconfig = directory / "kubeconfig"
        self.kubeconfig.write_text(json.dumps(kubeconfig))

    def __enter__(self):
        self.etcd.__enter__()
        try:
            return super().__enter__()
        except BaseException:
            self.etcd.kill()
            raise

    def __exit__(self, *_):
        self.kill()
        self.etcd.kill()

    def is_ready(self):
        return self.kubectl("get", "--raw=/readyz").status == 0

    def kubectl(self, *words, stdin=""):
        return self.run(tool("kubectl"), f"--kubeconfig={self.kubeconfig}", *words, stdin=stdin)

    def get(self, *words):
        return json.loads(self.kubectl("get", "--output=json", *words).exited(0).stdout)

    def create_account(self, name, verbs="get,create,update"):
        """Makes a service account with these verbs on Leases, and gives its files' directory."""
        self.kubectl("create", "serviceaccount", name).exited(0)
        if verbs:
            self.kubectl("create", "role", name, f"--verb={verbs}", "--resource=leases").exited(0)
            binding = [f"--role={name}", f"--serviceaccount=default:{name}"]
            self.kubectl("create", "rolebinding", name, *binding).exited(0)
        return self.mount_account(name)

    def mount_account(self, name):
        """A directory with what the kubelet would give a pod of this service account."""
        directory = self.directory / "accounts" / name
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "new").write_text(self.kubectl("create", "token", name).exited(0).stdout)
        (directory / "new").replace(directory / "token")
        (directory / "namespace").write_text("default")
        shutil.copy(self.authority.cert, directory / "ca.crt")
        return directory

    @property
    def variables(self):
        """Those by which a pod finds this server."""
        return {"KUBERNETES_SERVICE_HOST": self.address, "KUBERNETES_SERVICE_PORT": str(self.port)}
