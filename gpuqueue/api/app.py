"""The application: its routes, and the OpenAPI document that describes them."""

from typing import Any

from fastapi import FastAPI

from gpuqueue import __version__
from gpuqueue.api import adding, changing, logs, looking, machine, problems
from gpuqueue.api.answers import Problem
from gpuqueue.api.parameters import owner
from gpuqueue.daemon.machine import Machine


def create_app(served: Machine) -> FastAPI:
    failure: dict[str, Any] = {"content": {problems.MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}
    app = FastAPI(
        title="gpuqueue",
        version=__version__,
        summary="Sizes are bytes, durations are seconds, times are UTC, and what is unknown is null.",
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        responses={
            "4XX": failure | {"description": "The request was refused, and nothing was changed"},
            "5XX": failure | {"description": "The daemon cannot do it now"},
        },
    )
    app.state.machine, app.state.owner = served, owner()
    problems.install(app)
    for routes in (adding, looking, logs, changing, machine):
        app.include_router(routes.router)
    return app
