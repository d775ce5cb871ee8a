"""Whether this installation is fit to be run by root and by the service's account."""

import os
import site
import stat
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import gpuqueue
from gpuqueue.model.errors import InputError

_PACKAGE = Path(gpuqueue.__file__).parent
_HIDDEN = ("/home", "/root", "/run/user")  # from the daemon, by ProtectHome
_WAY_OUT = (
    "Make one that only root can change, from a clone: `sudo sh -c 'umask 022; /usr/bin/python3 -m venv /opt/gpuqueue "
    "&& /opt/gpuqueue/bin/pip install .'`, then `sudo /opt/gpuqueue/bin/gpuqueue service install --system`."
)


def _fault(path: Path) -> str | None:
    found = path.lstat()
    needed = stat.S_IROTH | stat.S_IXOTH if stat.S_ISDIR(found.st_mode) else stat.S_IROTH
    if found.st_uid != 0 or (found.st_mode & 0o022 and not stat.S_ISLNK(found.st_mode)):
        return f"{path} can be changed by others than root, who could then run anything as root"
    if found.st_mode & needed != needed and "__pycache__" not in path.parts:
        return f"{path} cannot be read by other users"
    return f"{path} is hidden from the service" if str(path) in _HIDDEN else None


def _leading_to(path: Path, seen: set[Path]) -> Iterator[Path]:
    """Every folder and link on the way to it: whoever can change one decides what it is."""
    for step in [*reversed(path.parents), path]:
        if step not in seen and os.path.lexists(step):
            seen.add(step)
            yield step
            if step.is_symlink():
                yield from _leading_to(step.parent / step.readlink(), seen)


def _everything() -> Iterator[Path]:
    seen: set[Path] = set()
    for file in (sys.executable, f"{sys.prefix}/pyvenv.cfg", f"{sys.prefix}/bin/gpuqueue"):
        yield from _leading_to(Path(file), seen)
    for root in (str(_PACKAGE), sysconfig.get_path("stdlib"), *site.getsitepackages()):
        yield from _leading_to(Path(root), seen)
        for folder, folders, files in os.walk(root):
            # The base Python's own packages, which are a root of their own where they are used.
            folders[:] = [name for name in folders if name != "site-packages"]
            for path in (Path(folder, name) for name in folders + files):
                yield from _leading_to(path, seen) if path.is_symlink() else [path]


def require_sound_installation() -> None:
    fault = next(filter(None, map(_fault, _everything())), None)
    if fault is None:
        ask = [sys.executable, "-I", "-c", "import gpuqueue.api.server as s; print(s.__file__)"]
        found = subprocess.run(ask, env={}, cwd="/", capture_output=True, text=True).stdout
        if not found.startswith(f"{_PACKAGE}/"):
            fault = f"{sys.executable} does not find gpuqueue and its dependencies without your environment"
    if fault:
        raise InputError(f"this installation cannot serve the machine: {fault}. {_WAY_OUT}")
