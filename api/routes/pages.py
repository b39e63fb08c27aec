"""Serves the files of the dashboard and of `/docs`. They need no key, and use no CDN."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse

from api.dashboard.assets import FILES, HEADERS, MEDIA_TYPES

router = APIRouter(include_in_schema=False)


@router.api_route("/docs", methods=["GET", "HEAD"])
async def show_docs(request: Request) -> HTMLResponse:
    root = request.scope["root_path"].rstrip("/")
    return get_swagger_ui_html(
        openapi_url=f"{root}/openapi.json",
        title="Stoker's API",
        swagger_js_url=f"{root}/dashboard/swagger-ui-bundle.js",
        swagger_css_url=f"{root}/dashboard/swagger-ui.css",
        swagger_favicon_url=f"{root}/dashboard/icon.svg",
        swagger_ui_parameters={"validatorUrl": None},
    )


def _handler(file: Path) -> Callable[[], Awaitable[Response]]:
    content = file.read_bytes()

    async def serve() -> Response:
        return Response(content, headers=HEADERS, media_type=MEDIA_TYPES[file.suffix])

    return serve


for _path, _file in FILES.items():
    router.api_route(_path, methods=["GET", "HEAD"])(_handler(_file))
