"""Describes each call to the API, for the sync and the async client to send. No I/O.

Every call is safe to repeat: those that create something have an idempotency key.
"""

import gzip
import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from itertools import count
from typing import IO, Any, Generic, TypedDict, TypeVar
from urllib.parse import quote

from pydantic import BaseModel
from pydantic_core import to_json

from stoker.wire import Json, ndjson
from stoker.wire.batch import Batch
from stoker.wire.fleet import FleetStatus, ModelList, WorkerStatus
from stoker.wire.job import Job
from stoker.wire.usage_report import UsageReport

Reply = TypeVar("Reply", bound=BaseModel)

# Streams send a keep-alive every ten seconds.
TIMEOUT_SECONDS = 30.0
# How long one request waits for a job to end.
MAX_WAIT_SECONDS = 20.0
# The API may need minutes to decompress and store what it has already received.
UPLOAD_TIMEOUT_SECONDS = 600.0

_JSON = "application/json"


class JobOptions(TypedDict, total=False):
    """The fields of a job besides its `input`."""

    endpoint: str
    priority: str
    timeout: float
    expires_in: float
    metadata: Json
    webhook: str
    idempotency_key: str


class BatchOptions(TypedDict, total=False):
    """The fields of a batch besides its lines."""

    name: str | None
    priority: str | None
    model: str
    endpoint: str
    completion_window: str
    webhook: str
    idempotency_key: str


@dataclass(frozen=True)
class Call(Generic[Reply]):
    reply: type[Reply]
    method: str
    path: str
    query: Json = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    content: bytes | IO[bytes] = b""
    timeout: float = TIMEOUT_SECONDS
    # The X-Stoker-Try of each try, if the idempotency key is the client's own and not the caller's.
    # On try 1 the API knows that the key is new, so a Cluster may put the work on any shard.
    tries: Iterator[int] | None = None


def path_of(kind: str, id: str) -> str:
    return f"/v1/{kind}/{quote(id, safe='')}"


def submit(input: Mapping[str, Any], options: JobOptions) -> Call[Job]:
    fields, headers = _with_idempotency_key(options, _JSON)
    body = to_json({"input": dict(input), **fields})
    tries = None if options.get("idempotency_key") else count(1)
    return Call(Job, "POST", "/v1/jobs", {}, headers, body, tries=tries)


def job(job_id: str, wait: float = 0) -> Call[Job]:
    query = {"wait": f"{min(wait, MAX_WAIT_SECONDS):.3f}"} if wait > 0 else {}
    return Call(Job, "GET", path_of("jobs", job_id), query)


def cancel(job_id: str) -> Call[Job]:
    return Call(Job, "POST", f"{path_of('jobs', job_id)}/cancel")


def submit_batch(lines: Iterable[Mapping[str, Any]], options: BatchOptions) -> Call[Batch]:
    content = b"".join(to_json(dict(line)) + b"\n" for line in lines)
    return upload_batch(gzip.compress(content, compresslevel=1), options)


def upload_batch(
    gzipped_lines: bytes | IO[bytes], options: BatchOptions, first_try: int | None = None
) -> Call[Batch]:
    """Give `first_try` if the client made the idempotency key: 1 if it is new, and 2 if not."""
    tries = count(first_try or 1) if first_try or not options.get("idempotency_key") else None
    query, headers = _with_idempotency_key(options, ndjson.MEDIA_TYPE)
    headers["Content-Encoding"] = "gzip"
    return Call(
        Batch, "POST", "/v1/batches", query, headers, gzipped_lines, UPLOAD_TIMEOUT_SECONDS, tries
    )


def batch(batch_id: str) -> Call[Batch]:
    return Call(Batch, "GET", path_of("batches", batch_id))


def cancel_batch(batch_id: str) -> Call[Batch]:
    return Call(Batch, "POST", f"{path_of('batches', batch_id)}/cancel")


def pause_batch(batch_id: str) -> Call[Batch]:
    return Call(Batch, "POST", f"{path_of('batches', batch_id)}/pause")


def resume_batch(batch_id: str) -> Call[Batch]:
    return Call(Batch, "POST", f"{path_of('batches', batch_id)}/resume")


def change_batch(batch_id: str, priority: str | None, completion_window: str | None) -> Call[Batch]:
    content = to_json({"priority": priority, "completion_window": completion_window})
    return Call(Batch, "POST", path_of("batches", batch_id), {}, {"Content-Type": _JSON}, content)


def drain_worker(worker_id: str) -> Call[WorkerStatus]:
    return Call(WorkerStatus, "POST", f"{path_of('workers', worker_id)}/drain")


def resume_worker(worker_id: str) -> Call[WorkerStatus]:
    return Call(WorkerStatus, "POST", f"{path_of('workers', worker_id)}/resume")


def usage(start: date | None, end: date | None) -> Call[UsageReport]:
    query = {name: str(day) for name, day in (("start", start), ("end", end)) if day}
    return Call(UsageReport, "GET", "/v1/usage", query)


def status() -> Call[FleetStatus]:
    return Call(FleetStatus, "GET", "/v1/status")


def models() -> Call[ModelList]:
    return Call(ModelList, "GET", "/v1/models")


def _with_idempotency_key(
    options: Mapping[str, Any], media_type: str
) -> tuple[Json, dict[str, str]]:
    """Split the options into the request's fields and its headers."""
    fields = {name: value for name, value in options.items() if value is not None}
    key = fields.pop("idempotency_key", None) or secrets.token_hex(16)
    return fields, {"Content-Type": media_type, "Idempotency-Key": key}
