"""Reads a request's JSON body, up to a limit."""

from typing import TypeVar

from fastapi import Request
from pydantic import BaseModel, ValidationError

from shared.errors import StokerError, explain

Model = TypeVar("Model", bound=BaseModel)


async def read_body(request: Request, shape: type[Model], limit: int) -> Model:
    """Whatever the Content-Type says, since `curl -d` calls everything a form."""
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large(limit)
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > limit:
            raise too_large(limit)
    try:
        return shape.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as failure:
        raise explain(failure) from failure


def too_large(limit: int) -> StokerError:
    message = f"The body is over the limit of {limit:,} bytes. Send less, or raise --max-body."
    return StokerError(413, "body_too_large", message)
