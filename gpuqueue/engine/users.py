"""What the machine's accounts and the config say of a user: name, groups, rights and quotas."""

import grp
import os
import pwd
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from gpuqueue.model.caller import Caller
from gpuqueue.model.config import Config
from gpuqueue.model.quota import Quota

_KEPT_SECONDS = 30  # a lookup may go to a directory server


@dataclass(frozen=True)
class User:
    name: str
    home: str
    admin: bool
    quotas: tuple[Quota, ...]

    def limit(self, kind: Literal["time", "mem"]) -> Any:
        """The tightest of their quotas, which a job gets if it does not give that option. None if there is none."""
        return min(filter(None, (getattr(quota, kind) for quota in self.quotas)), default=None)


class Users:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._known: dict[int, tuple[User, float]] = {}

    def __getitem__(self, uid: int) -> User:
        if uid not in self._known or time.monotonic() > self._known[uid][1]:
            self._known[uid] = (self._look_up(uid), time.monotonic() + _KEPT_SECONDS)
        return self._known[uid][0]

    def caller(self, uid: int, limits: Mapping[str, int]) -> Caller:
        user = self[uid]
        return Caller(uid, user.name, user.home, user.admin, limits=limits)

    def strangers(self) -> list[str]:
        """Those in the config whom the machine does not know. No error: a directory server may just be down."""
        quotas, found = self._config.quota, []
        groups = filter(None, [*quotas.groups, self._config.admin_group])
        for kind, names, look_up in (("user", quotas.users, pwd.getpwnam), ("group", groups, grp.getgrnam)):
            for name in names:
                try:
                    look_up(name)
                except (KeyError, ValueError):
                    found.append(f"{kind} {name}")
        return found

    def _look_up(self, uid: int) -> User:
        name, home, gids = str(uid), "/", []
        with suppress(KeyError):  # as under `docker run --user`
            entry = pwd.getpwuid(uid)
            name, home, gids = entry.pw_name, entry.pw_dir, os.getgrouplist(entry.pw_name, entry.pw_gid)

        def is_in(group: str | None) -> bool:
            with suppress(KeyError, ValueError):
                return group is not None and grp.getgrnam(group).gr_gid in gids
            return False

        quotas = self._config.quota
        own = replace(quotas.users.get(name, quotas.default), holder=f"user {name}")
        shared = [quota for group, quota in quotas.groups.items() if is_in(group)]
        return User(name, home, uid in (0, os.getuid()) or is_in(self._config.admin_group), (own, *shared))
