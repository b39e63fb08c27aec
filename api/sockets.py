"""The messages on a WebSocket, both ways."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Literal

from fastapi import WebSocket, WebSocketDisconnect
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from shared.errors import Error, StokerError, explain, invalid
from shared.events import EncodedEvent
from shared.jobs import Job, Submission

Seq = Annotated[int, Field(ge=0, le=2**53)]
Ref = str | int | None


class Operation(BaseModel):
    model_config = ConfigDict(extra="forbid")

    op: str
    ref: Ref = None


class Auth(Operation):
    key: str


class Submit(Operation, Submission):
    idempotency_key: str | None = Field(default=None, min_length=1)


class Subscribe(Operation):
    job_id: str
    after: Seq = 0


class Unsubscribe(Operation):
    job_id: str


class Cancel(Operation):
    job_id: str


class Accepted(BaseModel):
    type: Literal["accepted"] = "accepted"
    ref: Ref
    job: Job


class Problem(BaseModel):
    type: Literal["error"] = "error"
    ref: Ref = None
    job_id: str | None = None
    error: Error


_OPERATIONS = {kind.__name__.lower(): kind for kind in Operation.__subclasses__()}


def decode(message: str | bytes) -> dict[str, object]:
    try:
        fields = from_json(message)
    except ValueError as error:
        raise StokerError(
            400, "invalid_json", f"The message is not valid JSON: {error}."
        ) from error
    if not isinstance(fields, dict):
        raise invalid("A message must be a JSON object.")
    return fields


def as_operation(fields: dict[str, object]) -> Operation:
    if not (kind := _OPERATIONS.get(str(fields.get("op")))):
        raise invalid(f"`op` must be one of {', '.join(_OPERATIONS)}.", "op")
    if "batch_id" in fields:
        raise invalid("Batches are not supported yet.", "batch_id")
    try:
        return kind.model_validate(fields)
    except ValidationError as failure:
        raise explain(failure) from failure


async def send(socket: WebSocket, message: Accepted | Problem | EncodedEvent) -> None:
    text = message.json.decode() if isinstance(message, EncodedEvent) else message.model_dump_json()
    try:
        await socket.send_text(text)
    except RuntimeError as error:  # Another task has already found the socket closed.
        raise WebSocketDisconnect from error


async def relay(socket: WebSocket, events: AsyncGenerator[EncodedEvent | None]) -> None:
    async with aclosing(events):
        async for event in events:
            if event:  # The server's pings keep a silent socket open.
                await send(socket, event)
