"""A job: the submission, the request for the engine, and its size."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic_core import to_json

from shared import Json
from shared.models.webhook import Webhook
from stoker.wire.endpoint import Endpoint
from stoker.wire.job import Priority

DEFAULT_TIMEOUT = 3_600
MAX_SECONDS = 30 * 86_400
# Metadata is kept in the job's Redis hash, which Lua scripts read in full.
MAX_METADATA_BYTES = 16 * 1024
# The most jobs in a run: jobs with a common prefix, which are reserved together for one worker.
MAX_RUN_JOBS = 128
# An interactive job with no more uncached tokens than this never waits for other streams.
SHORT_PROMPT_TOKENS = 512
UNLIMITED_TOKENS = 2**31


def _check_metadata_size(metadata: Json) -> Json:
    if len(to_json(metadata)) > MAX_METADATA_BYTES:
        raise ValueError(f"it may hold at most {MAX_METADATA_BYTES} bytes of JSON")
    return metadata


Metadata = Annotated[
    Json, AfterValidator(_check_metadata_size), Field(description="Returned as is. Up to 16 kB.")
]


class Submission(BaseModel):
    """A request for a job. Only `input` is required."""

    model_config = ConfigDict(extra="forbid")

    input: Json = Field(description="The body of a request for one of vLLM's routes.")
    endpoint: Endpoint | None = Field(default=None, description="Inferred from `input` if absent.")
    priority: Priority = Priority.NORMAL
    timeout: float = Field(
        default=DEFAULT_TIMEOUT,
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
        description="Seconds that the job may spend queued in total. Running does not count.",
    )
    metadata: Metadata = {}
    webhook: Webhook | None = None


@dataclass(frozen=True, slots=True, repr=False)
class Request:
    """What a worker sends to its engine."""

    endpoint: Endpoint
    stream: bool
    body: bytes
    can_continue: bool = False  # whether an interrupted stream can resume from the text sent

    def __repr__(self) -> str:
        # arq logs the arguments of a job, and a prompt must stay out of the logs.
        return f"<{self.endpoint}, {len(self.body)} bytes>"


@dataclass(frozen=True, slots=True)
class Size:
    """How much of an engine's capacity a job uses."""

    sequences: int
    prompt_tokens: int
    max_output: int | None = None  # the most tokens for each sequence, if the request says


@dataclass(frozen=True, slots=True)
class Capacity:
    """How much work a worker can claim now. The last job of a claim may exceed it.

    Prompt tokens count only if they are not in the engine's prefix cache.
    """

    sequences: int  # for all priorities together
    background_sequences: int  # how many of `sequences` may go to jobs below `interactive`
    background_prompt_tokens: int  # the prompt tokens allowed for jobs below `interactive`
    poison_candidates: int = 1  # jobs suspected of crashing engines; see worker/quarantine.py
    context_length: int = 0  # the engine's context length, or 0 if unknown
    # An interactive job's prompt must fit in these tokens, unless it is short. A prompt that is
    # longer than `prompt_cost_cap` is charged only that many, so that it can still start.
    interactive_prompt_tokens: int = UNLIMITED_TOKENS
    prompt_cost_cap: int = 0
    # These two matter where several keys or end users send interactive jobs. A *newcomer* has none
    # running. It may use the headroom, and more than `sequences` if other jobs can be preempted.
    sequences_below_headroom: int = UNLIMITED_TOKENS
    extra_newcomer_sequences: int = 0
    allows_background: bool = True  # If False, no such job starts, even on its turn.

    @property
    def sequences_with_preemption(self) -> int:
        return self.sequences + self.extra_newcomer_sequences

    @property
    def has_room_for_background(self) -> bool:
        has_room = self.background_sequences > 0 and self.background_prompt_tokens > 0
        return has_room and self.allows_background


class DeletedJob(BaseModel):
    id: str
    object: Literal["job"] = "job"
    deleted: Literal[True] = True
