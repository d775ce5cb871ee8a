"""Sizes and times, read as people type them and written as people read them."""

import math
import re
from datetime import datetime, timedelta, timezone

from gpuqueue.model.errors import InputError
from gpuqueue.model.limits import MAX_NUMBER

MIB = 1 << 20
GIB = 1 << 30

_NUMBER = r"(\d+\.?\d*|\.\d+)"
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "w": 7 * 86400}
_TIME_UNIT = r"(weeks?|w|days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s)"
_LONGEST = 100 * 365 * 86400


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= MAX_NUMBER


def parse_size(value: object) -> int:
    """Bytes. A number is bytes already; text needs a unit, which is always binary."""
    size = 0.0
    if isinstance(value, int | float) and is_number(value):
        size = value
    elif match := re.fullmatch(rf"{_NUMBER} *(?:([kmgt])(?:ib?|b)?|b)", str(value).strip().lower()):
        size = float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")
    if not 1 <= size <= MAX_NUMBER:
        raise InputError(f"{value!r} is not a size. Write a positive number with a unit, such as 8G or 512M.")
    return math.ceil(size)


def parse_duration(value: object) -> float:
    """Seconds. A number is seconds already; text needs units, or the form [DAYS-]HH:MM:SS."""
    text = str(value).strip().lower()
    seconds = 0.0
    if isinstance(value, int | float) and is_number(value):
        seconds = value
    elif match := re.fullmatch(r"(?:(\d{1,6})-)?(\d{1,6}):([0-5]\d):([0-5]\d)", text):
        seconds = sum(int(n or 0) * _SECONDS[unit] for n, unit in zip(match.groups(), "dhms", strict=True))
    elif len(text) < 100 and re.fullmatch(rf"(?:{_NUMBER} *{_TIME_UNIT} *)+", text):
        seconds = sum(
            float(n) * _SECONDS[unit[0]] for n, unit in re.findall(rf"{_NUMBER} *{_TIME_UNIT}", text)
        )
    if not 0 < seconds <= _LONGEST:
        raise InputError(f"{value!r} is not a time. Write it with units, such as 90s, 1h30m, 2d or 01:30:00.")
    return float(seconds)


def parse_moment(value: object) -> float:
    """Seconds since the epoch, from that number, a delay, the next HH:MM on the clock, or an ISO date."""
    if isinstance(value, int | float) and 0 <= value <= 2 * _LONGEST and is_number(value):
        return float(value)
    text, now = str(value).strip(), datetime.now()
    try:
        if text == "now":
            return now.timestamp()
        if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", text):
            hour, minute, second, *_ = map(int, [*text.split(":"), "0"])
            moment = now.replace(hour=hour, minute=minute, second=second, microsecond=0)
            return (moment if moment > now else moment + timedelta(days=1)).timestamp()
        if re.match(r"\d{4}-\d\d-", text):
            return parse_moment(datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp())
        return now.timestamp() + parse_duration(text.removeprefix("now").removeprefix("+"))
    except (ValueError, OverflowError, InputError):
        raise InputError(
            f"{value!r} is not a moment. Write a delay (2h), a time of day (22:00) or a date (2030-01-31T22:00)."
        ) from None


def format_size(size: int) -> str:
    power = min(4, max(0, (abs(size).bit_length() - 1) // 10))
    return f"{size / 1024**power:.1f}".removesuffix(".0") + " " + ("B", "KiB", "MiB", "GiB", "TiB")[power]


def format_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{max(seconds, 0):.1f}".removesuffix(".0") + "s"
    whole = round(seconds)
    for large, small in ("dh", "hm", "ms"):
        count, rest = divmod(whole, _SECONDS[large])
        if count:
            return f"{count}{large}" + (f"{n:02}{small}" if (n := rest // _SECONDS[small]) else "")
    return f"{whole}s"


def format_moment(moment: float) -> str:
    """UTC to the millisecond, as the REST API writes it."""
    return datetime.fromtimestamp(moment, timezone.utc).isoformat(timespec="milliseconds")[:-6] + "Z"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("ch", "s")) else "s")
