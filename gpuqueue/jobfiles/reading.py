"""What the caller says about how a file is read, besides the options of its jobs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuqueue.model.errors import InputError


@dataclass(frozen=True)
class Reading:
    settings: Mapping[str, str] = field(default_factory=dict)  # of `--set`
    snapshot: bool = False
    containers: bool = True
    local: bool = True  # the reader has the files that the jobs will have

    def __post_init__(self) -> None:
        for key, value in self.settings.items():
            if re.search("[\0\ud800-\udfff]", key + value):
                raise InputError(f"--set: {key!a} holds a NUL or bytes that are not UTF-8. Remove them.")

    def require_local(self, asker: str) -> None:
        if not self.local:
            raise InputError(f"{asker} needs your files. Run `gpuqueue add` on the queue's own machine.")

    def require_no_settings(self, what: str) -> None:
        if self.settings:
            raise InputError(f"--set is for YAML job files, and {what} is none. Use --env.")
