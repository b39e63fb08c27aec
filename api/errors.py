"""Gives every failure of a route the one shape of an error."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from shared.errors import ErrorReply, StokerError, invalid


def install(app: FastAPI) -> None:
    for kind in (StokerError, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _reply)


def as_stoker_error(failure: Exception) -> StokerError:
    match failure:
        case StokerError():
            return failure
        case RequestValidationError():
            problem = failure.errors()[0]
            name = str(problem["loc"][-1])
            return invalid(f"`{name}`: {problem['msg']}.", name)
        case HTTPException(status_code=405):
            return StokerError(405, "method_not_allowed", "Not with this method. See /docs.")
        case HTTPException(status_code=404):
            return StokerError(404, "route_not_found", "There is no such route. See /docs.")
        case ClientDisconnect():
            return invalid("The connection closed before the body was whole.")
    return StokerError(500, "internal_error", "Stoker failed on this request. See the API's log.")


async def _reply(request: Request, failure: Exception) -> Response:
    error = as_stoker_error(failure).error
    headers = dict(failure.headers or {}) if isinstance(failure, HTTPException) else {}
    if error.status == 503:
        headers["Retry-After"] = "1"
    body = ErrorReply(error=error).model_dump_json()
    return Response(body, error.status, headers, media_type="application/json")
