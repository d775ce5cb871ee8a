import os

import pytest

from tests.backends.kubernetes.control_plane import control_plane, is_installed
from tests.backends.kubernetes.namespace import Namespace
from tests.backends.kubernetes.relay import Relay
from tests.harness import require


@pytest.fixture(scope="package")
def api(tmp_path_factory):
    """One cluster for all of pytest-xdist's workers."""
    require(is_installed(), "Kubernetes' servers, which `make kubernetes` installs")
    base = tmp_path_factory.getbasetemp()
    shared = "PYTEST_XDIST_WORKER" in os.environ
    with control_plane((base.parent if shared else base) / "kubernetes", shared=shared) as api:
        yield api


@pytest.fixture
def cluster(api, tmp_path, cleanup):
    """A namespace, without a node so far."""
    return cleanup.enter_context(Namespace(api, tmp_path / "cluster"))


@pytest.fixture
def node(cluster):
    return cluster.add_node()


@pytest.fixture
def relay(cluster, cleanup):
    relay = cleanup.enter_context(Relay(cluster.api))
    cluster.log_in({"token": "user"}, relay.url)
    return relay


@pytest.fixture
def make_desk(make_queue, tmp_path):
    """A queue without GPUs. Its jobs' folder is a volume, unless the config says otherwise."""

    def make(cluster=None, config=None):
        volumes = f'volumes = {{ "{tmp_path}/q0/work" = "host:{tmp_path}/q0/work" }}'
        config = f'image = "debian"\n{volumes}' if config is None else config.replace("VOLUMES", volumes)
        queue = make_queue("none", f"[kubernetes]\n{config}\n")
        # So that no test can come upon a kubeconfig of whoever runs it.
        queue.env["KUBECONFIG"] = str(cluster.kubeconfig if cluster else tmp_path / "no-kubeconfig")
        queue.env["HOME"] = str(tmp_path)
        return queue

    return make


@pytest.fixture
def desk(make_desk, cluster):
    return make_desk(cluster)
