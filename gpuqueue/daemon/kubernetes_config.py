"""The values under [kubernetes] in the config that are more than a word or a number."""

import json
import os
import re
from typing import Any

from gpuqueue.model.errors import InputError

_SOURCE = re.compile(r"pvc:[a-z0-9][a-z0-9.-]*|host:/.*|nfs:[^/\s]+:/.*")


def parse_volumes(value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        raise InputError('it is a table. Write one such as { "/data" = "pvc:datasets" }.')
    for path, source in value.items():
        if not path.startswith("/") or not path.strip("/"):
            raise InputError(f"{path!r} is no place for a volume. Give an absolute path below /.")
        if not (isinstance(source, str) and _SOURCE.fullmatch(source)):
            raise InputError(f"{source!r} is not a volume. Write pvc:CLAIM, nfs:SERVER:/PATH or host:/PATH.")
    return {os.path.normpath(path): source for path, source in value.items()}


def parse_resource(value: object) -> str:
    if not (isinstance(value, str) and re.fullmatch(r"[a-z0-9.-]+/[\w.-]+", value, re.ASCII)):
        raise InputError(f'{value!r} is not the name of a resource. Write one such as "amd.com/gpu".')
    return value


def parse_fields(value: object) -> dict[str, Any]:
    """Fields of a manifest. The API server checks them."""
    if not isinstance(value, dict):
        raise InputError("it is a table. Write the fields of the manifest below its heading.")
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        raise InputError("a manifest cannot hold a date, a time, inf or nan. Put it in quotes.") from None
    return value
