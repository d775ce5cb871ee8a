"""Builds the stand-in libraries with gcc, once for each state of their sources."""

import fcntl
import hashlib
import importlib.util
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
CACHE = SOURCES.parents[1] / ".pytest_cache" / "standins"


@cache
def libraries() -> Path:
    """The folder for LD_LIBRARY_PATH. A library there finds no driver unless the cards are its vendor's."""
    stubs = _amdsmi_stubs()
    sources = b"".join(path.read_bytes() for path in [*sorted(SOURCES.glob("*.[ch]")), Path(__file__)])
    folder = CACHE / hashlib.sha256(sources + stubs.encode()).hexdigest()[:16]
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                _build(Path(scratch, "lib"), stubs).rename(folder)
    return folder


def _build(folder: Path, stubs: str) -> Path:
    folder.mkdir()
    (folder / "stubs.c").write_text(stubs)
    for name, *sources in [
        ("libnvidia-ml.so.1", SOURCES / "nvml.c"),
        ("libamd_smi.so", SOURCES / "amdsmi.c", folder / "stubs.c"),
        ("libcuda.so.1", SOURCES / "runtime.c"),
    ]:
        command = ["gcc", "-shared", "-fPIC", "-O1", "-Wall", "-pthread", "-o", folder / name]
        subprocess.run([*command, SOURCES / "cards.c", *sources], check=True)
    (folder / "libnvidia-ml.so").symlink_to("libnvidia-ml.so.1")
    (folder / "libamdhip64.so").symlink_to("libcuda.so.1")
    return folder


def _amdsmi_stubs() -> str:
    """The binding looks up every function at import. Those not written answer "not supported"."""
    spec = importlib.util.find_spec("amdsmi")
    wrapper = Path(spec.origin).with_name("amdsmi_wrapper.py").read_text() if spec else ""
    names = sorted(set(re.findall(r"_libraries\['libamd_smi\.so'\]\.(\w+)", wrapper)))
    return "".join(f"__attribute__((weak)) int {name}(void) {{ return 2; }}\n" for name in names)
