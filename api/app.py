"""Builds the FastAPI app from the routes and the middleware."""

from fastapi import FastAPI

from api import errors, openapi
from api.app_context import AppContext
from api.auth.middleware import AuthMiddleware
from api.auth.origins import OriginGuard
from api.http.tracing_middleware import TracingMiddleware
from api.routes import (
    batches,
    dashboard,
    events,
    files,
    jobs,
    openai,
    pages,
    runpod,
    status,
    usage,
    websocket,
    workers,
)
from shared.spans import Tracer
from shared.version import VERSION

# Built on import, so that the tests' forked processes need not each spend 0.25 s on it.
_app = FastAPI(
    title="Stoker",
    version=VERSION,
    description=openapi.DESCRIPTION,
    responses=openapi.ERRORS,
    generate_unique_id_function=lambda route: route.name,
    docs_url=None,
    redoc_url=None,
)
errors.install(_app)
for _routes in (
    *(jobs, events, openai, files, batches, websocket),
    *(status, usage, workers, runpod, dashboard, pages),
):
    _app.include_router(_routes.router)
openapi.complete(_app)


def app_for(context: AppContext, tracer: Tracer | None) -> FastAPI:
    """Attach the process's services to its one app."""
    # The middleware that is added last sees a request first.
    _app.add_middleware(AuthMiddleware, context.api_keys, context.partitions)
    _app.add_middleware(OriginGuard, context.api_keys, context.settings)
    _app.add_middleware(TracingMiddleware, tracer)
    _app.state.context, _app.state.settings = context, context.settings
    return _app
