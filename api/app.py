"""Puts the routes together."""

from importlib.metadata import version

from fastapi import FastAPI

from api import errors, openapi
from api.access.gate import Gate
from api.access.origins import OriginGuard
from api.desk import Desk
from api.routes import batches, dashboard, events, files, jobs, openai, runpod, socket, status


def create_app(desk: Desk) -> FastAPI:
    app = FastAPI(
        title="Stoker",
        version=version("vllm-stoker"),
        description=openapi.DESCRIPTION,
        responses=openapi.ERRORS,
        generate_unique_id_function=lambda route: route.name,
        redoc_url=None,
    )
    # The last one added is the first that a request meets.
    app.add_middleware(Gate, desk.keyring, desk.store.jobs)
    app.add_middleware(OriginGuard, desk.keyring, desk.settings)
    app.state.desk = desk
    errors.install(app)
    for routes in (jobs, events, openai, files, batches, socket, status, runpod, dashboard):
        app.include_router(routes.router)
    openapi.complete(app)
    return app
