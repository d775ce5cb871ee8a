"""Finds the output that does not go to the log."""

import os
import time
from contextlib import suppress

TAIL = 64 << 10
MOST_REDIRECTS = 16


class Redirects:
    """The files to which the job sends its output, and in which an out-of-memory error would go unseen."""

    def __init__(self, named: list[tuple[str, bool]]) -> None:
        self.began = time.time()
        self.starts: dict[str, int] = {}  # where in each the job's own output begins
        for path, appends in named:
            self.add(path, appends)

    def add(self, path: str, appends: bool) -> None:
        if path not in self.starts and len(self.starts) < MOST_REDIRECTS:
            self.starts[path] = os.path.getsize(path) if appends and os.path.isfile(path) else 0

    def look(self, pids: list[int]) -> None:
        """Finds those that its command line does not show."""
        for pid in pids:
            with suppress(OSError):
                for stream in (1, 2):
                    if os.path.isfile(path := os.readlink(f"/proc/{pid}/fd/{stream}")):
                        with open(f"/proc/{pid}/fdinfo/{stream}", "rb") as info:
                            self.add(path, bool(int(info.read().split()[3], 8) & os.O_APPEND))

    def save_ends(self, folder: str) -> None:
        """The one written to last comes last."""
        found = []
        for path, start in self.starts.items():
            with suppress(OSError):
                if os.path.isfile(path) and (changed := os.path.getmtime(path)) >= self.began - 1:
                    with open(path, "rb") as file:
                        file.seek(max(start, os.path.getsize(path) - TAIL))
                        found.append((changed, file.read(TAIL)))
        if found:
            with suppress(OSError):
                os.mkdir(folder)
                with open(f"{folder}/log", "wb") as saved:
                    saved.writelines(end for _, end in sorted(found))
