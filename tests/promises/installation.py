"""A Python environment of its own, in which pip installs a release and later upgrades it."""

import subprocess
import sys
import sysconfig
import venv
from contextlib import contextmanager
from pathlib import Path

from tests.harness import COMMAND

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, **options)
    assert done.returncode == 0, (command, done.stdout, done.stderr)
    return done.stdout


def has_commit(commit):
    try:
        run("git", "-C", ROOT, "cat-file", "-e", f"{commit}^{{commit}}")
    except (AssertionError, FileNotFoundError):
        return False
    return True


def export(commit, folder):
    """Writes the files of that commit into a new folder."""
    folder.mkdir()
    run("tar", "-x", "-C", folder, input=run("git", "-C", ROOT, "archive", commit))
    return folder


def build_wheel(source, folder):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=source)
    [wheel] = folder.glob("*.whl")
    return wheel


class Installation:
    """It borrows the tests' own packages, so pip fetches only those that a release needs in another version."""

    def __init__(self, folder, wheel):
        self.folder, self.python = folder, folder / "bin/python"
        venv.create(folder, symlinks=True)
        [self.packages] = folder.glob("lib/*/site-packages")
        # The checkout stays out of reach: only a .pth file inside the borrowed folder names it.
        (self.packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        self._pip_install(wheel)
        assert (self.packages / "gpuqueue").is_dir(), "pip took the checkout for the release"

    def upgrade(self, wheel):
        """pip removes the old files and writes the new ones, even if both have the same version number."""
        self._pip_install("--force-reinstall", "--no-deps", wheel)

    def _pip_install(self, *arguments):
        pip = [self.python, "-I", "-m", "pip", "--disable-pip-version-check"]
        run(*pip, "install", "--quiet", *arguments, umask=0o022)

    @contextmanager
    def in_use(self):
        """The harness runs this installation's `gpuqueue` meanwhile."""
        usual = COMMAND.copy()
        COMMAND[:] = [str(self.python.with_name("gpuqueue"))]
        try:
            yield self
        finally:
            COMMAND[:] = usual
