"""A user's home folder on this computer, and on the queue's machine."""

import os
from collections.abc import Sequence
from typing import NamedTuple


def own_home() -> list[str]:
    """As a shell spells it, and as the current folder does if it is reached through a link."""
    home = os.path.expanduser("~")
    return [home, os.path.realpath(home)]


class Homes(NamedTuple):
    here: Sequence[str]  # each way to spell it
    there: str

    def translate(self, word: str) -> str:
        """A path, or `NAME=PATH`. The shell has already replaced its `~` with the home here."""
        name, equals, value = word.partition("=")
        if equals and "/" not in name:
            return f"{name}={self.translate(value)}"
        for here in (each.rstrip("/") for each in self.here):
            if here and (word == here or word.startswith(f"{here}/")):
                return self.there + word.removeprefix(here)
        return word
