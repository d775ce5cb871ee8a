"""Records a release's interface for later versions to keep: `python -m tests.promises.record COMMIT`.

From then on, the tests also upgrade from that commit.
"""

import sys
import tempfile
from pathlib import Path

from tests.harness import Queue
from tests.promises.installation import Installation, build_wheel, export
from tests.promises.interface import RELEASES, describe


def record(commit):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source = export(commit, folder / "source")
        installation = Installation(folder / "venv", build_wheel(source, folder / "wheel"))
        with installation.in_use(), Queue(folder) as queue:
            interface = describe(queue.start(), installation.python, source)
    interface.save(RELEASES / f"{commit}.json")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    record(sys.argv[1])
