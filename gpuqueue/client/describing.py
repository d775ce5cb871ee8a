"""A call as a command line, since that is how `gpu_mem="auto"` tells which jobs are alike."""

import hashlib
import inspect
import re
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from itertools import islice
from numbers import Number
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

_MOST_WORDS = 60
_DEEPEST = 3
_MOST_ITEMS = 8


class Description:
    """`train(0.1, {"seed": 3})` becomes `train-5e0c1a --lr=0.1 --seed=3`."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._signature = None
        with suppress(TypeError, ValueError):  # some built-ins have none
            self._signature = inspect.signature(function)
        self._bound: list[str] = []
        while isinstance(function, partial):
            self._bound += [*_words("bound", dict(enumerate(function.args))), *_words("", function.keywords)]
            function = function.func
        self.name = (
            re.sub(r"\W", "", str(getattr(function, "__name__", type(function).__name__)))[:100] or "call"
        )
        # Lambdas share a name, and a cell's function keeps its name when it is rewritten.
        code = getattr(inspect.unwrap(function), "__code__", None)
        body = code and (
            code.co_code,
            code.co_names,
            [c for c in code.co_consts if isinstance(c, Number | str)],
        )
        self._program = f"{self.name}-{_digest(repr(body))}"

    def of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        named = {f"arg{place}": value for place, value in enumerate(args)} | dict(kwargs)
        if self._signature:
            with suppress(TypeError):  # the job will raise it
                named = self._signature.bind(*args, **kwargs).arguments
        return " ".join([self._program, *islice(_words("", named), _MOST_WORDS), *self._bound[:_MOST_WORDS]])


def _words(name: str, value: object, depth: int = 0) -> Iterator[str]:
    if isinstance(value, Namespace | SimpleNamespace) or (is_dataclass(value) and hasattr(value, "__dict__")):
        value = vars(value)
    elif isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping) and depth < _DEEPEST:
        for key, item in islice(value.items(), _MOST_WORDS):
            # By the key alone: under `model`, even a seed would be taken for a size.
            yield from _words(
                re.sub(r"\W", "_", f"{name}_{key}" if isinstance(key, int) else str(key))[:40],
                item,
                depth + 1,
            )
    else:
        yield f"--{name}={_value(value)}"


def _value(value: object, depth: int = 0) -> str:
    """What is small by its value, and what is large by its size."""
    if value is None or isinstance(value, Number | str | PurePath | Enum):
        text = hex(value) if isinstance(value, int) and value.bit_length() > 64 else str(value)
        return text if re.fullmatch(r"[\w./+-]{1,80}", text) else _digest(text)
    if isinstance(value, list | tuple) and len(value) <= _MOST_ITEMS and depth < _DEEPEST:
        return ",".join(_value(item, depth + 1) for item in value)
    text = type(value).__name__
    with suppress(Exception):  # its attributes are the user's code
        size = len(value) if isinstance(value, list | tuple | set | bytes) else getattr(value, "shape", "")
        text = f"{getattr(value, '__name__', text)} {size}"
    return re.sub(r"\W+", "-", text)[:80].rstrip("-")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
