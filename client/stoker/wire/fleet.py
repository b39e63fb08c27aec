"""The status of the models, the workers and the queues."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, Field

from stoker.wire import Json
from stoker.wire.batch import Batch


class ModelCard(BaseModel):
    """A model, as vLLM lists it."""

    id: str
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "vllm"
    root: str | None = None
    parent: str | None = None
    max_model_len: int | None = None
    permission: list[Json] = []


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelCard]


class WorkerState(StrEnum):
    WAITING = "waiting"
    READY = "ready"
    DRAINING = "draining"

    @classmethod
    def _missing_(cls, value: object) -> "WorkerState":
        """Accept an unknown state, which a newer worker may report in a rolling upgrade."""
        return cls.WAITING


class Bottleneck(StrEnum):
    """What keeps a worker's engine from doing more."""

    NO_WORK = "no_work"
    SLOTS = "slots"
    KV_CACHE = "kv_cache"
    PREFILL = "prefill"
    LORA = "lora"
    MODEL_SWAP = "model_swap"
    ENGINE_DOWN = "engine_down"
    CPU = "cpu"
    API = "api"
    MAX_RUNNING = "max_running"
    QUARANTINE = "quarantine"
    REDIS_FULL = "redis_full"
    KEY_LIMITS = "key_limits"
    DRAINED = "drained"
    STOPPING = "stopping"
    UNKNOWN = "unknown"

    @classmethod
    def _missing_(cls, value: object) -> "Bottleneck":
        return cls.UNKNOWN

    @property
    def is_saturation(self) -> bool:
        """Whether the worker is at capacity, even if the limit is not in its engine."""
        return self in ("slots", "kv_cache", "prefill", "cpu", "max_running")


class Speed(BaseModel):
    tokens_per_second: float
    jobs_per_second: float
    seconds_per_job: float | None = Field(
        default=None, description="Worker time per job, measured when it was last saturated."
    )


class WorkerStatus(BaseModel):
    id: str
    models: list[str] = Field(description="The models that its engine has loaded.")
    offered_models: list[str] = Field(
        default=[], description="If it swaps models: all that it loads on demand."
    )
    loading_models: list[str] = Field(default=[], description="The models that it is loading now.")
    load_errors: dict[str, str] = Field(
        default={}, description="For each model that it failed to load, the cause."
    )
    swaps: int = Field(default=0, description="How often it has swapped models.")
    state: WorkerState = Field(
        description="`waiting` means that the engine is loading, down, asleep or failing."
    )
    running: int = Field(description="The sequences that the worker has in its engine.")
    limit: int = Field(description="The worker's current concurrency limit, in sequences.")
    ceiling: int | None = Field(
        default=None, description="The most sequences the engine runs, if it was recently full."
    )
    kv_usage: float | None = Field(description="The engine's KV cache in use, from 0 to 1.")
    cache_hit_rate: float | None = Field(
        default=None, description="The share of recent prompt tokens found in the prefix cache."
    )
    speed: dict[str, Speed] = Field(description="Throughput in the last few seconds, by model.")
    host: str | None = None
    pid: int | None = Field(default=None, description="Its process id on that host.")
    gpus: list[str] = Field(default=[], description="The GPUs of an engine that it started.")
    engine: str | None = Field(default=None, description="Its engine's URL, without a password.")
    engine_version: str | None = None
    version: str | None = Field(default=None, description="The worker's version of Stoker.")
    drained: bool = Field(default=False, description="Whether an admin has drained it.")
    bottleneck: Bottleneck = Bottleneck.UNKNOWN
    diagnosis: str = Field(default="", description="The bottleneck in words, and what would help.")

    @property
    def ready_models(self) -> set[str]:
        """The models whose jobs it can start now."""
        return set(self.models if self.state is WorkerState.READY else ())

    @property
    def unloaded_models(self) -> set[str]:
        """The models whose jobs it can start after a swap."""
        is_taking_jobs = self.state is not WorkerState.DRAINING
        return set(self.offered_models if is_taking_jobs else ()).difference(self.models)


class Queued(BaseModel):
    interactive: int
    normal: int
    bulk: int

    @property
    def total(self) -> int:
        return self.interactive + self.normal + self.bulk


class Waits(BaseModel):
    interactive: float
    normal: float
    bulk: float


class ModelStatus(BaseModel):
    model: str
    queued: Queued
    held: int = Field(default=0, description="Queued jobs that wait for their key's limit.")
    oldest_wait: float = Field(description="Seconds since the oldest queued job was submitted.")
    oldest_waits: Waits = Field(description="`oldest_wait` for each priority.")
    running: int
    tokens_per_second: float
    cache_hit_tokens: int | None = Field(
        default=None, description="Prompt tokens found in the prefix cache. Only an admin sees it."
    )
    cache_miss_tokens: int | None = Field(
        default=None, description="Prompt tokens that were computed. Only an admin sees it."
    )
    max_jobs_per_second: float | None = Field(
        default=None, description="The workers' speed when they were last full, if they have been."
    )
    workers_ready: int
    workers_offering: int = Field(default=0, description="Other workers that can swap to it.")
    workers_wanted: int = Field(description="Workers needed to clear the queue in --drain-time.")
    load_error: str | None = Field(
        default=None, description="Why it failed to load, if no worker has it or offers it."
    )

    @property
    def is_served(self) -> bool:
        return bool(self.workers_ready or self.workers_offering)


class FleetStatus(BaseModel):
    models: list[ModelStatus]
    workers: list[WorkerStatus] = Field(description="With API keys, only an admin sees workers.")
    workers_wanted: int = Field(
        default=0, description="For all models together, where one worker may serve several."
    )
    batches: list[Batch] = Field(
        default=[], description="Unfinished batches and the five latest, newest first."
    )
    shards_down: int = Field(
        default=0, description="Redis Cluster shards that are down. Their work is not counted."
    )
    version: str | None = Field(default=None, description="The API's version of Stoker.")
    default_model: str | None = Field(
        default=None, description="The model that a request gets if it names none."
    )

    def is_served(self, model: str | None) -> bool:
        """Whether a worker has or offers this model, or any model if none is named."""
        return any(each.is_served for each in self.models if model in (None, each.model))

    def why_unserved(self, model: str | None) -> str:
        """A sentence for someone whose job waits because `is_served` is false."""
        return " ".join(["Waiting for a worker.", *self.load_errors(model)])

    def load_errors(self, model: str | None) -> list[str]:
        """Why this model failed to load, or every model if none is named."""
        return [m.load_error for m in self.models if m.load_error and model in (None, m.model)]
