"""A job, as the API returns it."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, Field

from stoker.wire import Json
from stoker.wire.endpoint import Endpoint
from stoker.wire.error import JobError
from stoker.wire.usage import JobUsage
from stoker.wire.webhook import Delivery


class Priority(StrEnum):
    """A job's priority, from highest to lowest."""

    INTERACTIVE = "interactive"
    NORMAL = "normal"
    BULK = "bulk"

    @property
    def rank(self) -> int:
        """0 for the highest priority."""
        return list(Priority).index(self)

    def is_above(self, other: "Priority") -> bool:
        return self.rank < other.rank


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


class TokenLimit(StrEnum):
    """A limit of an API key under which work waits, and is not refused."""

    TOKENS_PER_MINUTE = "tokens_per_minute"
    TOKENS_PER_DAY = "tokens_per_day"
    MAX_RUNNING = "max_running"


class Job(BaseModel):
    id: str
    object: Literal["job"] = "job"
    status: Status
    model: str
    endpoint: Endpoint
    priority: Priority
    position: int | None = Field(description="An estimate of the jobs ahead, while it is queued.")
    held_by: TokenLimit | None = Field(default=None, description="The limit that it waits for.")
    waiting_for: str | None = Field(
        default=None, description="If it is queued and its model is not loaded, the reason."
    )
    attempts: int
    text: str | None = Field(
        description="The first choice's text. For a streamed job that ended without success, "
        "the text that its subscribers were sent."
    )
    output: Json | None = Field(description="vLLM's whole response, once the job succeeds.")
    usage: JobUsage | None = None
    error: JobError | None
    metadata: Json
    created_at: float
    started_at: float | None
    first_token_at: float | None = Field(default=None, description="Only for a streamed job.")
    finished_at: float | None
    owner: str = Field(description="The name of the API key that submitted it, or `-` if none.")
    worker: str | None = Field(default=None, description="The worker that runs it, or ended it.")
    request_id: str = Field(default="", description="Its `X-Request-Id`, or else its `id`.")
    events_token: str | None = Field(
        description="With API keys, `?token=` lets a browser read, follow and cancel this one job."
    )
    webhook: Delivery | None
    runpod_form: str | None = Field(default=None, exclude=True)  # a RunPod job's OutputFormat
