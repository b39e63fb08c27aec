"""Turns every failure of a route into an error response, in OpenAI's shape or Anthropic's."""

import logging
from collections.abc import Mapping
from typing import Any, TypeVar
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match

from shared import Json
from shared.endpoints import ADAPTERS
from shared.endpoints.anthropic_errors import as_anthropic_error
from shared.errors import RetryLaterError, StokerError, StoreError, invalid, invalid_field
from stoker.wire.endpoint import Endpoint
from stoker.wire.error import JobError

log = logging.getLogger(__name__)

Model = TypeVar("Model", bound=BaseModel)

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "5"},
    503: {"Retry-After": "1"},
}
_ANTHROPIC_PATHS = tuple(each for each in Endpoint if ADAPTERS[each].has_anthropic_errors)


class ProxyFailedError(StokerError):
    """A proxied request has ended without an answer, and Stoker has done all its retries."""

    def __init__(self, error: JobError) -> None:
        super().__init__(error.status, error.code, error.message)
        self.error = error


def install(app: FastAPI) -> None:
    for kind in (StokerError, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _handle)


def stopping() -> StokerError:
    return StokerError(503, "api_stopping", "The API is stopping. Send the request again.")


def no_worker(model: str, seconds: float, load_error: str | None) -> StokerError:
    message = f"No worker has been ready to serve `{model}` for {seconds:g} s (--worker-wait). "
    message += load_error or "Start one, or check its engine, and try again."
    return StokerError(503, "no_worker", message)


def parse_model(model: type[Model], fields: object, hint: str = "") -> Model:
    """Validate fields that FastAPI does not read, such as those of a WebSocket message.

    `hint` ends the error for a missing field, or for a body that is not an object.
    """
    try:
        return model.model_validate(fields)
    except ValidationError as failure:
        problem = failure.errors(include_url=False, include_input=False)[0]
        has_input = "input" in model.model_fields
        raise _explain(problem, problem["loc"], has_input=has_input, hint=hint) from failure


def as_response(failure: StokerError, path: str) -> Response:
    if isinstance(failure, StoreError):
        log.error("%s", failure)
    body, status = to_json(as_body(failure, path)), failure.error.status
    response = Response(body, status, _HEADERS.get(status), media_type="application/json")
    if isinstance(failure, RetryLaterError):
        response.headers["Retry-After"] = str(failure.seconds)
    if isinstance(failure, ProxyFailedError):
        response.headers["x-should-retry"] = "false"  # Or the SDKs would triple the attempts.
    return response


def as_body(failure: StokerError, path: str) -> Json:
    """The error in the shape of the route at `path`. vLLM's refusals look as they do from vLLM."""
    error = failure.error
    is_vllm_refusal = isinstance(failure, ProxyFailedError) and error.code == "invalid_request"
    if path.endswith(_ANTHROPIC_PATHS):
        return as_anthropic_error(error, is_vllm_refusal=is_vllm_refusal)
    fields = error.model_dump(exclude={"status"})
    return {"error": fields | {"code": error.status} if is_vllm_refusal else fields}


async def _handle(request: Request, failure: Exception) -> Response:
    response = as_response(_as_stoker_error(failure, request), request.scope["path"])
    if isinstance(failure, HTTPException):
        response.headers.update(failure.headers or {})
    return response


def _as_stoker_error(failure: Exception, request: Request) -> StokerError:
    match failure:
        case StokerError():
            return failure
        case RequestValidationError():
            problem = failure.errors()[0]
            part, *path = problem["loc"]  # such as ("query", "limit")
            return _explain(problem, path if part == "body" else path[-1:], has_input=True)
        case HTTPException(status_code=405):
            message = "This route does not take that method. See /docs."
            return StokerError(405, "method_not_allowed", message)
        case HTTPException(status_code=404):
            return _route_not_found(request)
        case ClientDisconnect():
            return invalid("The connection closed before the body was complete.")
    return StokerError(500, "internal_error", "Stoker failed on this request. See the API's log.")


def _route_not_found(request: Request) -> StokerError:
    """Name the path, and point to the base URL if the path has one /v1 too few or too many."""
    path, advice = request.scope["path"], "See /docs."
    if _has_route(request, f"/v1{path}"):
        advice = "The path lacks /v1: add /v1 to the client's base URL."
    elif _has_route(request, path.removeprefix("/v1")):
        advice = "The path has an extra /v1: remove /v1 from the client's base URL."
    return StokerError(404, "route_not_found", f"There is no route `{quote(path)[:200]}`. {advice}")


def _has_route(request: Request, path: str) -> bool:
    """Whether a route takes the request's method at `path`."""
    scope = {"type": "http", "method": request.method, "path": path, "headers": []}
    return any(route.matches(scope)[0] is Match.FULL for route in request.app.routes)


def _explain(
    problem: Mapping[str, Any], path: Any, *, has_input: bool, hint: str = ""
) -> StokerError:
    """Word one of pydantic's errors. `has_input` says whether the body has the field `input`."""
    field = ".".join(map(str, path))[:200]
    match problem["type"]:
        case _ if not field:
            return invalid(f"The body must be a JSON object.{hint}")
        case "missing" if field == "input":
            example = '{"input": {"messages": [...]}}'
            return invalid_field(field, f"is required. It holds the request, as in {example}.")
        case "missing":
            return invalid_field(field, f"is required.{hint}")
        case "extra_forbidden" if field == "idempotency_key":
            return invalid(f"Unknown field `{field}`. Use the Idempotency-Key header.", field)
        case "extra_forbidden":
            advice = "; if it is an option for vLLM, it goes inside `input`" if has_input else ""
            return invalid(f"Unknown field `{field}`. Check its spelling{advice}.", field)
        case "dict_type" | "model_type" | "model_attributes_type":
            return invalid_field(field, "must be a JSON object.")
    cause = problem["ctx"]["error"] if problem["type"] == "value_error" else problem["msg"]
    return invalid(f"`{field}`: {cause}.", field)
