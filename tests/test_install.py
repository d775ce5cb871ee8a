import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_wheel_runs_a_job_outside_the_checkout(make_queue, tmp_path, monkeypatch):
    def run(*command):
        subprocess.run(command, check=True, cwd=tmp_path)

    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    [wheel], python = tmp_path.glob("*.whl"), tmp_path / "venv/bin/python"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--quiet",
        "--no-deps",
        "--no-index",
        wheel,
    )
    # Lends it the dependencies, but not the checkout, which only a .pth file in that folder names.
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    monkeypatch.setattr("tests.harness.COMMAND", [str(python.with_name("gpuqueue"))])
    queue = make_queue(start=False)
    assert (
        queue.run("add", "--follow", "--", "tr '\\0' ' ' < /proc/$PPID/cmdline")
        .stdout.split()[-1]
        .startswith(str(packages))
    )
