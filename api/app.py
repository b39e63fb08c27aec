"""Puts the routes together."""

from importlib.metadata import version

from fastapi import FastAPI

from api import errors, openapi
from api.desk import Desk
from api.routes import events, jobs, socket, status


def create_app(desk: Desk) -> FastAPI:
    app = FastAPI(
        title="Stoker",
        version=version("vllm-stoker"),
        description=openapi.DESCRIPTION,
        responses=openapi.ERRORS,
        generate_unique_id_function=lambda route: route.name,
        redoc_url=None,
    )
    app.state.desk = desk
    errors.install(app)
    for routes in (jobs, events, socket, status):
        app.include_router(routes.router)
    openapi.complete(app)
    return app
