"""A job: as it is submitted, as it is stored, and as it is shown."""

import secrets
import time
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator
from pydantic_core import to_json

from shared.errors import JobError

Json = dict[str, Any]

MAX_SECONDS = 30 * 86_400
# Metadata is part of the job's record, which scripts read whole.
MAX_METADATA_BYTES = 16 * 1024


class Priority(StrEnum):
    """Highest first."""

    INTERACTIVE = "interactive"
    NORMAL = "normal"
    BULK = "bulk"


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    EXPIRED = "expired"

    @property
    def ended(self) -> bool:
        return self not in (Status.QUEUED, Status.RUNNING)


class Endpoint(StrEnum):
    CHAT = "/v1/chat/completions"
    COMPLETIONS = "/v1/completions"
    EMBEDDINGS = "/v1/embeddings"
    RESPONSES = "/v1/responses"
    RERANK = "/v1/rerank"
    SCORE = "/v1/score"

    @property
    def has_choices(self) -> bool:
        return self in (Endpoint.CHAT, Endpoint.COMPLETIONS)


class Submission(BaseModel):
    """A request for a job. Only `input` is required."""

    model_config = ConfigDict(extra="forbid")

    input: Json = Field(description="The body of an OpenAI-style request, passed on to vLLM.")
    endpoint: Endpoint | None = Field(default=None, description="Inferred from `input` if absent.")
    priority: Priority = Priority.NORMAL
    timeout: float = Field(
        default=3_600,
        gt=0,
        le=MAX_SECONDS,
        strict=True,
        description="Seconds that one attempt may run. Waiting does not count.",
    )
    expires_in: float = Field(
        default=86_400,
        gt=0,
        le=MAX_SECONDS,
        strict=True,
        description="Seconds that the job may wait, in all. Running does not count.",
    )
    metadata: Json = Field(default={}, description="Yours, shown on the job. At most 16 kB.")
    webhook: None = Field(default=None, description="Not supported yet.")

    @field_validator("metadata")
    @classmethod
    def _fits_the_record(cls, metadata: Json) -> Json:
        if len(to_json(metadata)) > MAX_METADATA_BYTES:
            raise ValueError(f"it may hold at most {MAX_METADATA_BYTES} bytes of JSON")
        return metadata

    @field_validator("webhook", mode="before")
    @classmethod
    def _no_webhook(cls, webhook: object) -> None:
        if webhook is not None:
            raise ValueError("webhooks are not supported yet; poll the job or follow its events")


@dataclass(frozen=True, slots=True, repr=False)
class Request:
    """What a worker sends to its engine."""

    endpoint: Endpoint
    stream: bool
    body: bytes

    def __repr__(self) -> str:
        # arq logs the arguments of a job, and a prompt must stay out of the logs.
        return f"<{self.endpoint}, {len(self.body)} bytes>"


@dataclass(frozen=True, slots=True)
class Size:
    """The room that a job takes in an engine."""

    sequences: int
    prompt_tokens: int


@dataclass(frozen=True, slots=True)
class Room:
    """How much a worker can take. The last job of a claim may overstep it."""

    sequences: int  # for all priorities together
    other_sequences: int  # the part of those that work below `interactive` may use
    other_prompt_tokens: int  # and the prompt tokens that such work may bring


class Job(BaseModel):
    id: str
    object: Literal["job"] = "job"
    status: Status
    model: str
    endpoint: Endpoint
    priority: Priority
    position: int | None = Field(description="An estimate of the jobs ahead, while it is queued.")
    attempts: int
    text: str | None = Field(
        description="The first choice's text. For a streamed job that ended without success, "
        "the text that its viewers were sent."
    )
    output: Json | None = Field(description="The whole OpenAI response, once it has succeeded.")
    error: JobError | None
    metadata: Json
    created_at: float
    started_at: float | None
    finished_at: float | None


class JobList(BaseModel):
    object: Literal["list"] = "list"
    data: list[Job]
    first_id: str | None
    last_id: str | None
    has_more: bool


class DeletedJob(BaseModel):
    id: str
    object: Literal["job"] = "job"
    deleted: Literal[True] = True


def new_job_id() -> str:
    """Ids sort by time, so that a list can go on from the id of a job that is gone."""
    return f"job_{time.time_ns() // 1000:013x}{secrets.token_hex(10)}"


def text_of(output: Json) -> str | None:
    """The text of a whole response, if it is of a kind that has one."""
    match output:
        case {"choices": [{"message": message}, *_]}:
            return str(message.get("content") or "")
        case {"choices": [{"text": str(text)}, *_]}:
            return text
        case {"object": "response", "output": list(items)}:
            messages = (item for item in items if item.get("type") == "message")
            return "".join(part.get("text", "") for item in messages for part in item["content"])
    return None
