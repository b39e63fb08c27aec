"""OpenAI's Batch API, plus a batch from the body, streamed results, pause, change and retry."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic_core import from_json

from api import openapi
from api.app_context import ContextDep
from api.auth.middleware import CallerDep
from api.errors import parse_model
from api.files.upload import read_upload
from api.http.body import media_type, read_json
from api.http.download import Download
from api.routes.parameters import (
    KNOWN_FILTERS_ONLY,
    AfterResponse,
    IdempotencyKey,
    TryNumber,
    query_of,
)
from shared.errors import invalid
from shared.models.batch import BatchChange, BatchOptions, BatchRequest
from shared.models.event import Seq
from shared.models.page import Page
from stoker.wire import ndjson
from stoker.wire.batch import Batch

router = APIRouter(prefix="/v1/batches", tags=["Batches"])

_JSONL = (ndjson.MEDIA_TYPE, "application/ndjson", "application/jsonl", "application/x-jsonlines")
# For the errors that JSON lines cause when they are sent with another media type.
_JSONL_HINT = f" To send JSON lines in the body, set `Content-Type: {ndjson.MEDIA_TYPE}`."


@router.post("", openapi_extra=openapi.BATCH_BODY)
async def create_batch(
    context: ContextDep,
    caller: CallerDep,
    after_response: AfterResponse,
    request: Request,
    idempotency_key: IdempotencyKey = None,
    try_number: TryNumber = None,
) -> Batch:
    """Create a batch from an uploaded file, or from JSON lines in the body.

    With JSON lines, the options go in the query string: `name`, `priority`, `completion_window`,
    `model`, `endpoint`, `webhook`, and `metadata` as JSON.
    """
    if media_type(request) in _JSONL:
        after_response.enter_context(context.limiter.hold(caller, "max_transfers"))
        options, lines = _options_in_query(request), read_upload(request, context.settings)
        caller.check_priority(options.priority)
        return await context.batches.create_from_upload(
            caller.owner, lines, options, idempotency_key, try_number
        )
    fields = await read_json(request, context.settings, _JSONL_HINT)
    body = parse_model(BatchRequest, fields, _JSONL_HINT)
    return await context.batches.create_from_file(caller, body.input_file_id, body, idempotency_key)


@router.get("", dependencies=[KNOWN_FILTERS_ONLY])
async def list_batches(
    context: ContextDep,
    caller: CallerDep,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
    after: Annotated[str | None, openapi.cursor("batch_")] = None,
) -> Page[Batch]:
    """List batches, newest first."""
    return await context.partitions.lists.batches(context.api_keys.seen_by(caller), limit, after)


@router.get("/{id}")
async def get_batch(context: ContextDep, caller: CallerDep, id: str) -> Batch:
    return (await context.batches.get(caller, id)).as_batch()


@router.post("/{id}/cancel")
async def cancel_batch(context: ContextDep, caller: CallerDep, id: str) -> Batch:
    """Cancel a batch. Finished results are kept, and the other lines go to the error file."""
    return await context.batches.cancel(caller, id)


@router.post("/{id}", openapi_extra=openapi.BATCH_CHANGE_BODY)
async def change_batch(context: ContextDep, caller: CallerDep, request: Request, id: str) -> Batch:
    """Change a batch's `priority`, or extend its `completion_window`."""
    batch = await context.batches.get(caller, id)
    change = parse_model(BatchChange, await read_json(request, context.settings))
    return await context.batches.change(caller, batch, change)


@router.post("/{id}/pause")
async def pause_batch(context: ContextDep, caller: CallerDep, id: str) -> Batch:
    """Pause a batch. Its running lines finish, and no more start. Its deadline does not move."""
    return await context.batches.set_paused(caller, id, is_paused=True)


@router.post("/{id}/resume")
async def resume_batch(context: ContextDep, caller: CallerDep, id: str) -> Batch:
    return await context.batches.set_paused(caller, id, is_paused=False)


@router.post("/{id}/retry")
async def retry_batch(
    context: ContextDep, caller: CallerDep, id: str, idempotency_key: IdempotencyKey = None
) -> Batch:
    """Create a new batch from the lines that did not succeed. They keep their line numbers."""
    with context.limiter.hold(caller, "max_transfers"):
        return await context.batches.retry(caller, id, idempotency_key)


@router.get(
    "/{id}/results",
    response_class=Response,
    responses=openapi.LINES,
    dependencies=[KNOWN_FILTERS_ONLY],
)
async def get_results(
    context: ContextDep,
    caller: CallerDep,
    after_response: AfterResponse,
    id: str,
    after: Annotated[Seq, Query(description="The last `seq` that you received.")] = 0,
    follow: Annotated[bool, Query(description="Stream until the batch ends.")] = False,
) -> Response:
    """Get the results so far, in the order they finished. Empty lines are keep-alives."""
    batch = await context.batches.get(caller, id)
    await context.results.require_files(batch)
    after_response.enter_context(context.limiter.hold(caller, "max_transfers"))
    if follow:
        after_response.enter_context(context.limiter.hold(caller, "max_subscriptions"))
        return Download(_as_lines(context.results.follow(id, after)))
    return Download(_as_lines(context.results.read(batch, after)))


def _options_in_query(request: Request) -> BatchOptions:
    fields: dict[str, Any] = query_of(request)
    try:
        if "metadata" in fields:
            fields["metadata"] = from_json(fields["metadata"])
    except ValueError as error:
        raise invalid(f"`metadata` must be a JSON object: {error}.", "metadata") from error
    return parse_model(BatchOptions, fields)


async def _as_lines(results: AsyncGenerator[list[bytes]]) -> AsyncGenerator[bytes]:
    async with aclosing(results):
        async for group in results:
            yield b"\n".join(group) + b"\n"
