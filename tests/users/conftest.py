import os
import shutil
import subprocess

import pytest

from tests.harness import require
from tests.users.lab import Lab


def require_lab():
    can = os.geteuid() == 0 and subprocess.run(["unshare", "-m", "true"]).returncode == 0
    require(can and shutil.which("systemd-socket-activate"), "root, mount namespaces and systemd's tools")


@pytest.fixture
def make_lab(tmp_path, cleanup):
    require_lab()
    return lambda config="", gpus="sim:2x24G": cleanup.enter_context(Lab()).open(tmp_path, gpus, config)


@pytest.fixture
def lab(make_lab):
    return make_lab()
