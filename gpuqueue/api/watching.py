"""How routes are handed the daemon's events, log tails and history."""

from typing import Annotated

from fastapi import Depends, Request

from gpuqueue.daemon.watching.hub import Watching


async def _watching(request: Request) -> Watching:
    watching: Watching = request.app.state.watching
    return watching


TheWatching = Annotated[Watching, Depends(_watching)]
