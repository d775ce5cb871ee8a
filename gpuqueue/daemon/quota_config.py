"""The config's `[quota.…]` tables."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gpuqueue.model import options
from gpuqueue.model.errors import InputError
from gpuqueue.model.quota import Quota, Quotas
from gpuqueue.model.units import parse_duration

_COUNT = options.whole_number(0, 10**9)
QUOTA_KEYS: dict[str, Callable[[object], object]] = {
    "gpus": _COUNT,
    "gpu_mem": options.memory,
    "gpu_cores": _COUNT,
    "cpus": _COUNT,
    "mem": options.memory,
    "running": _COUNT,
    "queued": _COUNT,
    "time": parse_duration,
}
_TABLES = "Write tables named [quota.default], [quota.user.NAME] or [quota.group.NAME]."


def parse_quotas(value: object) -> Quotas:
    tables = _table(value, "it")
    if unknown := tables.keys() - {"default", "user", "group"}:
        raise InputError(f"{min(unknown)!r} is not known. {_TABLES}")
    default = _quota(Quota(), tables.get("default", {}), "default")

    def each(kind: str, base: Quota) -> dict[str, Quota]:
        return {
            name: _quota(replace(base, holder=f"{kind} {name}"), table, f"{kind}.{name}")
            for name, table in _table(tables.get(kind, {}), kind).items()
        }

    return Quotas(default, each("user", default), each("group", Quota()))


def _table(value: object, where: str) -> dict[str, object]:
    if not isinstance(value, dict):
        raise InputError(f"{where} is not a table. {_TABLES}")
    return value


def _quota(base: Quota, table: object, where: str) -> Quota:
    limits: dict[str, Any] = {}
    for key, value in _table(table, where).items():
        if key not in QUOTA_KEYS:
            quoting = ' A name with a dot needs quotes: [quota.user."a.b"].' * isinstance(value, dict)
            raise InputError(f"{where}: unknown key {key!r}. The keys are {', '.join(QUOTA_KEYS)}.{quoting}")
        given = None if value == "unlimited" else str(value)
        limits[key] = options.parse_field(f"{where}.{key}", given, QUOTA_KEYS[key])
    return replace(base, **limits)
