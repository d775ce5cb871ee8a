"""A real etcd, API server, scheduler and controller manager on loopback, which several test processes can share.

`python -m tests.backends.kubernetes.control_plane FOLDER` runs them for as long as anybody holds the lock `users`.
"""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import requests

from tests.harness import free_port, until

ROOT = Path(__file__).parents[3]
PROGRAMS = (
    "etcd",
    "kube-apiserver",
    "kube-scheduler",
    "kube-controller-manager",
    "kubectl",
    "bwrap",
    "openssl",
)
CONTROLLERS = (
    "job-controller,garbage-collector-controller,pod-garbage-collector-controller,resourcequota-controller,"
    "taint-eviction-controller,persistentvolume-binder-controller,ttl-after-finished-controller,"
    "node-lifecycle-controller"
)
# So that a test, and not a slow machine, decides when a node is lost.
PATIENT = "--node-monitor-period=24h --node-monitor-grace-period=48h"


def program(name):
    return shutil.which(name, path=f"{ROOT}/.cache/kubernetes/bin:{os.environ['PATH']}")


def is_installed():
    return all(map(program, PROGRAMS))


class Api:
    """The administrator's way to the API server."""

    def __init__(self, folder):
        self.folder, self.url = folder, (folder / "url").read_text()
        self.certificate = str(folder / "server.crt")

    def send(self, method, path, body=None, **options):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        with requests.Session() as session:
            session.trust_env = False
            headers = {"Authorization": "Bearer admin", "Content-Type": kind}
            options = {"verify": self.certificate, "timeout": 60, "headers": headers} | options
            return session.request(method, self.url + path, json=body, **options)

    def __call__(self, method, path, body=None, **query):
        answer = self.send(method, path, body, params=query)
        assert answer.ok, answer.text
        return answer.json()


def kubeconfig(url, certificate, user, **namespaces):
    """A context for each of `namespaces`. The first is the current one."""
    cluster = {"server": url, "certificate-authority": str(certificate)}
    contexts = [
        {"name": name, "context": {"cluster": "test", "user": "test", "namespace": namespace}}
        for name, namespace in namespaces.items()
    ]
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": contexts,
            "current-context": contexts[0]["name"],
        }
    )


@contextmanager
def control_plane(folder, *, shared=False):
    """Starts it, unless another process has done so in that folder."""
    folder.mkdir(exist_ok=True)
    state, host = folder / "state", None
    with open(folder / "users", "w") as users:
        with open(folder / "starting", "w") as starting:
            fcntl.flock(starting, fcntl.LOCK_EX)
            fcntl.flock(users, fcntl.LOCK_SH)
            if not (state / "ready").exists():
                host = subprocess.Popen([sys.executable, "-m", __name__, folder], cwd=ROOT)
                until(
                    lambda: (state / "ready").exists() or host.poll() is not None, "Kubernetes to start", 150
                )
                assert host.poll() is None
        yield Api(state)
    if host and shared:
        threading.Thread(target=host.wait).start()  # this process ends only after it has
    elif host:
        host.wait()


def _make_keys(state):
    def openssl(words):
        subprocess.run([program("openssl"), *words.split()], cwd=state, check=True, capture_output=True)

    new = "req -x509 -newkey rsa:2048 -nodes -days 2"
    openssl(f"{new} -keyout server.key -out server.crt -subj /CN=server -addext subjectAltName=IP:127.0.0.1")
    openssl(f"{new} -keyout user.key -out user.crt -subj /CN=user")
    (state / "tokens").write_text("admin,admin,1,system:masters\nuser,user,2\nguest,guest,3\n")


def _start(state, stack):
    def start(name, flags):
        with open(state / f"{name}.log", "w") as log:
            process = subprocess.Popen(
                [program(name), *flags.split()], cwd=state, stdout=log, stderr=log, env={}
            )
        stack.callback(process.wait)
        stack.callback(process.kill)
        return process

    _make_keys(state)
    etcd, peers, url = (f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port())
    start(
        "etcd",
        f"""--data-dir=etcd --unsafe-no-fsync --listen-client-urls={etcd} --advertise-client-urls={etcd}
        --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}""",
    )
    server = start(
        "kube-apiserver",
        f"""--etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={url}
        --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24
        --kubelet-preferred-address-types=InternalIP
        --tls-cert-file=server.crt --tls-private-key-file=server.key --client-ca-file=user.crt --token-auth-file=tokens
        --service-account-key-file=server.key --service-account-signing-key-file=server.key
        --service-account-issuer=test --authorization-mode=RBAC --enable-admission-plugins=PodNodeSelector
        --disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection
        --default-unreachable-toleration-seconds=0""",
    )
    (state / "url").write_text(f"https://127.0.0.1:{url}")
    api = Api(state)

    def is_ready():
        assert server.poll() is None, (state / "kube-apiserver.log").read_text()
        with suppress(requests.ConnectionError):
            return api.send("GET", "/readyz").ok

    until(is_ready, "the API server", 120)
    (state / "admin").write_text(kubeconfig(api.url, api.certificate, {"token": "admin"}, admin="default"))
    common = "--kubeconfig=admin --leader-elect=false --secure-port=0"
    start("kube-scheduler", common)
    start(
        "kube-controller-manager",
        f"{common} --controllers={CONTROLLERS} {PATIENT} --kube-api-qps=200 --kube-api-burst=200",
    )


if __name__ == "__main__":
    shared = Path(sys.argv[1])
    with open(shared / "users") as lock, ExitStack() as parts:
        (shared / "state").mkdir()
        parts.callback(shutil.rmtree, shared / "state")
        _start(shared / "state", parts)
        (shared / "state" / "ready").touch()
        fcntl.flock(lock, fcntl.LOCK_EX)
