"""What the caller says about how a file is read, besides the options of its jobs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuqueue.model.errors import InputError
from gpuqueue.model.homes import Homes


class CodeNotSentError(InputError):
    """A job file asks for a snapshot of code that is still on the caller's computer."""


@dataclass(frozen=True)
class Reading:
    settings: Mapping[str, str] = field(default_factory=dict)  # of `--set`
    snapshot: bool = False
    containers: bool = True
    local: bool = True  # the reader has the files that the jobs will have
    arguments: Sequence[str] = ()  # the file's `$1`, `$2`, and so on
    sweep: bool = False  # as `gpuqueue sweep` reads
    homes: Homes | None = None  # if the jobs will run on another machine
    has_code: bool = True  # the caller's; false for a file that came over SSH without it

    def __post_init__(self) -> None:
        for key, value in self.settings.items():
            if re.search("[\0\ud800-\udfff]", key + value):
                raise InputError(f"--set: {key!a} holds a NUL or bytes that are not UTF-8. Remove them.")
        if re.search("[\0\ud800-\udc7f\udd00-\udfff]", "".join(self.arguments)):
            raise InputError("args: an argument holds a NUL, or is not text. Remove it.")

    def require_no_arguments(self, what: str) -> None:
        if self.arguments:
            raise InputError(f"{what} is no script, so it takes no arguments. Use --set or --env.")

    def require_local(self, asker: str) -> None:
        if not self.local:
            raise InputError(
                f"{asker} needs your files. Run `gpuqueue add` on the queue's own machine, or use --host."
            )

    def require_code(self, asker: str) -> None:
        self.require_local(asker)
        if not self.has_code:
            raise CodeNotSentError(f"{asker} needs your code. Give --snapshot to send it.")

    def require_no_settings(self, what: str) -> None:
        if self.settings:
            raise InputError(f"--set is for YAML job files, and {what} is none. Use --env.")


PLAINLY = Reading()
