import shlex
import shutil

import pytest

from tests.backends.slurm.cluster import Cluster, is_installed
from tests.harness import require


@pytest.fixture
def make_cluster(cleanup):
    require(is_installed(), "Slurm and munge (Debian's slurm-wlm)")
    return lambda *settings, **options: cleanup.enter_context(Cluster("\n".join(settings), **options))


@pytest.fixture
def make_login(make_queue):
    """A queue without GPUs that reaches the cluster. Its daemon has started without knowing of it."""

    def make(cluster, config='poll = "3s"', gpus="none"):
        queue = make_queue(gpus, f"[slurm]\n{config}\n")
        (folder := queue.work.parent / "bin").mkdir()
        queue.env |= cluster.env | {"PATH": f"{folder}:{queue.env['PATH']}"}
        return queue

    return make


@pytest.fixture
def cluster(make_cluster):
    return make_cluster()


@pytest.fixture
def login(make_login, cluster):
    return make_login(cluster)


@pytest.fixture
def intercept():
    """Puts shell text in place of one of Slurm's commands. `real` runs that, and `calls` gets a line for each."""

    def install(queue, program, text="real"):
        path, calls = queue.work.parent / "bin" / program, queue.work.parent / f"{program}.calls"
        calls.touch()
        path.with_suffix(".new").write_text(
            f'#!/bin/bash\nwords=("$@")\nreal() {{ {shutil.which(program)} "${{words[@]}}"; }}\n'
            f'[[ $1 != --test-only ]] || {{ real; exit; }}\necho "$*" >>{shlex.quote(str(calls))}\n{text}\n'
        )
        path.with_suffix(".new").chmod(0o755)
        path.with_suffix(".new").rename(path)
        return lambda: calls.read_text().splitlines()

    return install
