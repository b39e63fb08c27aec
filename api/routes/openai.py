"""vLLM's own routes, such as /v1/chat/completions and /v1/messages, answered as vLLM does."""

from base64 import b64encode
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Annotated

from fastapi import APIRouter, Body, Header, Request, Response

from api import openapi
from api.app_context import AppContext, ContextDep
from api.auth.caller import Caller
from api.auth.middleware import CallerDep
from api.http.body import JsonRoute, media_type, read_limited
from api.http.multipart import MAX_FIELD_BYTES, Multipart
from api.proxy.request import ProxiedRequest
from api.proxy.response import DeferredResponse, StreamedResponse, WholeResponse
from api.request_coercion import coerce_types
from api.routes.parameters import AfterResponse
from api.validation import audio_too_large
from shared import Json
from shared.endpoints import ADAPTERS
from shared.errors import invalid
from shared.settings import ApiSettings
from stoker.wire.endpoint import Endpoint
from stoker.wire.job import Priority

PriorityHeader = Annotated[
    Priority | None, Header(description="By default `interactive`, or `normal` for a long list.")
]


async def proxy(
    context: AppContext,
    caller: Caller,
    after_response: AsyncExitStack,
    endpoint: Endpoint,
    body: Json,
    priority: Priority | None,
) -> Response:
    """Submit the request as a job, then subscribe to that job and relay its answer."""
    if not ADAPTERS[endpoint].needs_slot:
        after_response.enter_context(context.limiter.hold(caller, "max_transfers"))
        return DeferredResponse(lambda: context.tokenizer.answer(caller, endpoint, body))
    request = ProxiedRequest(context.jobs, caller, endpoint, coerce_types(body), priority)
    after_response.push_async_callback(request.cancel_and_release)  # also after a disconnect
    await request.submit()
    if request.is_streamed:
        return StreamedResponse(request, context.jobs.subscribe_to_events)
    return WholeResponse(request, context.jobs.subscribe_to_end)


class ProxyRoute(JsonRoute):
    async def read_body(self, request: Request, settings: ApiSettings) -> object:
        """Require JSON's media type, as vLLM does."""
        if media_type(request) != "application/json":
            raise invalid("Unsupported Media Type: send `Content-Type: application/json`.")
        return await super().read_body(request, settings)


class AudioRoute(JsonRoute):
    async def read_body(self, request: Request, settings: ApiSettings) -> object:
        """Convert the form to JSON, with the file as base64. A JSON body is accepted too."""
        if media_type(request) == "application/json":
            return await super().read_body(request, settings)
        limit = settings.max_audio + 2 * MAX_FIELD_BYTES
        size_error = audio_too_large(settings.max_audio)
        chunks = read_limited(request, limit, size_error, settings.upload_timeout)
        form = Multipart(request.headers.get("content-type", ""), chunks)
        audio = b"".join([chunk async for chunk in form.file()])
        # To vLLM, an empty field is an absent field.
        fields = {name: value for name, value in form.fields.items() if value}
        return fields | {"file": b64encode(audio).decode()}


def route_class_for(endpoint: Endpoint) -> type[JsonRoute]:
    return AudioRoute if ADAPTERS[endpoint].file_field else ProxyRoute


def _handler(endpoint: Endpoint) -> Callable[..., Awaitable[Response]]:
    async def handle(
        context: ContextDep,
        caller: CallerDep,
        after_response: AfterResponse,
        body: Annotated[Json, Body(examples=[ADAPTERS[endpoint].example])],
        x_stoker_priority: PriorityHeader = None,
    ) -> Response:
        """Answers as vLLM does. Disconnecting cancels the request."""
        return await proxy(context, caller, after_response, endpoint, body, x_stoker_priority)

    return handle


# One POST route for each adapter: /v1/chat/completions, /v1/completions, /v1/embeddings and so on.
router = APIRouter(tags=["OpenAI"])
for _endpoint in Endpoint:
    for _path in (_endpoint.value, *ADAPTERS[_endpoint].other_paths):
        router.add_api_route(
            _path,
            _handler(_endpoint),
            methods=["POST"],
            name=_endpoint.name.lower(),
            include_in_schema=_path == _endpoint,
            responses=openapi.proxy_responses(_endpoint),
            openapi_extra=openapi.AUDIO_FORM if ADAPTERS[_endpoint].file_field else None,
            route_class_override=route_class_for(_endpoint),
        )
