"""The suite for real cards, run against the stand-ins so that its own logic is known to work."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuqueue.model.units import GIB
from tests.standins.rig import Card, Rig

SUITE = Path(__file__).parents[1] / "real_gpu"


def run_suite(rig):
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider", "--noconftest"]
    command += ["-p", "pytest_timeout", f"--basetemp={rig.folder}/tmp", SUITE]
    env = os.environ | rig.driver_env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(("maker", "second"), [("nvidia", Card(slices=[5 * GIB] * 2)), ("amd", Card())])
def test_it_passes_on_sound_cards(maker, second, tmp_path):
    with Rig(tmp_path, maker, [Card(reserved=GIB // 2), second]) as rig:
        result = run_suite(rig)
    assert result.returncode == 0, result.stdout
    assert " passed" in result.stdout
    assert "skipped" not in result.stdout


def test_it_fails_with_the_cause_where_there_is_no_gpu(tmp_path):
    with Rig(tmp_path, cards=0) as rig:
        result = run_suite(rig)
    assert result.returncode == 1
    assert "This suite needs a real GPU. The NVIDIA driver sees no GPU." in result.stdout
