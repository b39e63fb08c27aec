"""Parses the engine's errors, in all their shapes. worker/blame.py decides whose fault each is."""

import orjson
from pydantic_core import from_json

from shared import Json
from shared.endpoints import adapter
from shared.endpoints.anthropic_errors import STATUSES_BY_TYPE
from shared.models.job import Request
from shared.models.outcome import Outcome, RetryableError
from stoker.wire.error import JobError
from worker import blame

# vLLM can quote a whole request in an error, and the error is saved in the job's record.
MAX_MESSAGE_CHARS = 4_000


def bad_answer(cause: str) -> RetryableError:
    """The outcome of an answer that is broken or incomplete."""
    return RetryableError(JobError.of(502, "engine_error", cause), cause)


ABORTED = bad_answer(adapter.ABORTED)
MALFORMED = bad_answer(adapter.MALFORMED)


def error_reply(request: Request, status: int, body: bytes) -> Outcome:
    """The provisional outcome of a reply whose status is not 200."""
    try:
        reply = orjson.loads(body)
    except orjson.JSONDecodeError:
        reply = None
    if reply == {"detail": "Not Found"}:  # FastAPI's whole reply for an unknown route
        model = from_json(request.body).get("model")
        advice = "Name another model; /v1/models lists them."
        reply = {"error": f"The model `{model}` does not serve {request.endpoint}. {advice}"}
    elif not isinstance(reply, dict):
        reply = {"error": body[:MAX_MESSAGE_CHARS].decode(errors="replace")}
    return reported_error(reply, status)


def is_error(chunk: Json) -> bool:
    return bool(chunk.get("error")) or "error" in (chunk.get("object"), chunk.get("type"))


def reported_error(reply: Json, status: int | None = None) -> Outcome:
    """The provisional outcome of an error. In a stream, its `code` or `type` gives the status."""
    error = reply.get("error") or reply  # Older versions of vLLM do not nest the error.
    if not isinstance(error, dict):
        error = {"message": error}
    if status is None:
        code = error.get("code")
        status = (
            code if isinstance(code, int) else STATUSES_BY_TYPE.get(str(error.get("type")), 500)
        )
    message = error.get("message") or error.get("detail") or f"The engine answered {status}."
    details = {field: str(error[field]) for field in ("type", "param") if error.get(field)}
    return blame.classify_status(status, str(message)[:MAX_MESSAGE_CHARS], details)
