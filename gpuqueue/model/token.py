"""A token as it is stored, which is without its secret."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Token:
    id: int
    uid: int
    user: str
    name: str | None
    read_only: bool
    limits: Mapping[str, int]  # its maker's hard ulimits, for the jobs that it adds
    created_at: float
    expires_at: float | None
