"""Reads a pasted list for the daemon, in a process of its own: JSON in, JSON out.

The text is a stranger's and the grammar is written in C, so a crash or a hang must cost only this process.
"""

import json
import os
import resource
import sys
from dataclasses import asdict
from typing import Any

from gpuqueue.jobfiles.reader import Reading, read_sealed
from gpuqueue.model.errors import InputError

_MEMORY = 1 << 30


def _answer(
    text: str, options: dict[str, Any], env: dict[str, str], reading: dict[str, Any]
) -> dict[str, Any]:
    os.environ["HOME"] = env["HOME"]  # what `~` means in a `# gpuqueue:` comment
    try:
        read = read_sealed(text, options, env, Reading(**reading))
    except InputError as error:
        return {"refusal": str(error)}
    return {
        "commands": [entry.to_json() for entry in read.entries],
        "setups": [asdict(step) for step in read.setups],
        "notices": read.notices,
        "options": {"name": read.name, **read.options},
    }


if __name__ == "__main__":
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY if hard < 0 else min(_MEMORY, hard), hard))
    sys.stdout.write(json.dumps(_answer(**json.load(sys.stdin))))
