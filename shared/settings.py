"""Every setting, stated once. `cli.flags` makes a flag and a STOKER_* variable of each."""

import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from platformdirs import user_data_path
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from shared.jobs import MAX_SECONDS

# Kubernetes kills a pod 30 s after it asks it to stop.
GRACE = 25


def _redis_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme == "unix" and parts.path:
        return url
    if parts.scheme not in ("redis", "rediss") or not parts.hostname or parts.port == 0:
        raise ValueError("expected a URL such as redis://127.0.0.1:6379")
    if not re.fullmatch(r"/?\d*", parts.path):
        raise ValueError("only a database number may follow the port")
    return url


def _server_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected a URL such as http://127.0.0.1:8000")
    # People know a server by the base URL that they give to OpenAI's client.
    return url.rstrip("/").removesuffix("/v1")


def _alias(pair: str) -> str:
    if not all(pair.partition("=")):
        raise ValueError("expected ALIAS=MODEL")
    return pair


def _origin(origin: str) -> str:
    if not re.fullmatch(r"\*|null|[a-z][a-z\d+.-]*://[^/?#@*\s]+/?", origin.lower()):
        raise ValueError("expected an origin such as https://chat.example.com, or *")
    return origin.lower().rstrip("/")


def _prefix(path: str) -> str:
    if not re.fullmatch(r"(/[\w.~-]+)*/?", path, re.ASCII):
        raise ValueError("expected a path such as /llm")
    return path.rstrip("/")


def _size(size: object) -> object:
    if not isinstance(size, str):
        return size
    if not (found := re.fullmatch(r"(\d+) *(?:([kmg])i?)?b?", size.lower())):
        raise ValueError("expected a size such as 500kB or 32MB")
    return int(found[1]) << {None: 0, "k": 10, "m": 20, "g": 30}[found[2]]


RedisUrl = Annotated[str, AfterValidator(_redis_url)]
ServerUrl = Annotated[str, AfterValidator(_server_url)]
Alias = Annotated[str, AfterValidator(_alias)]
Origin = Annotated[str, AfterValidator(_origin)]
Prefix = Annotated[str, AfterValidator(_prefix)]
Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Key = Annotated[str, Field(pattern=r"^[!-~]+$")]
Name = Annotated[str, Field(min_length=1)]
Seconds = Annotated[float, Field(ge=0, le=12 * MAX_SECONDS)]
# Redis holds a request as one string, and those end at 512 MB.
Bytes = Annotated[int, BeforeValidator(_size), Field(gt=0, le=500 << 20)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True)


class _Service(Settings):
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        default="info", title="LEVEL", description="debug, info, warning or error."
    )


class ServingSettings(_Service):
    """What `stoker api` and `stoker up` share."""

    host: Name = Field(default="127.0.0.1", title="HOST", description="The address to listen on.")
    port: int = Field(default=8080, ge=1, le=65535, title="PORT", description="The port.")
    insecure: bool = Field(
        default=False, description="Listen beyond loopback, open to all who can reach the port."
    )
    root_path: Prefix = Field(
        default="", title="PATH", description="The prefix under which a proxy serves the API."
    )
    cors_origin: tuple[Origin, ...] = Field(
        default=(), title="ORIGIN", description="An origin whose pages may call the API, or *."
    )
    worker_wait: Seconds = Field(
        default=30,
        title="SECONDS",
        description="How long a call on the OpenAI routes waits while its model has no worker.",
    )
    default_model: Name | None = Field(
        default=None, title="NAME", description="The model of a request that names none."
    )
    alias: tuple[Alias, ...] = Field(
        default=(), title="ALIAS=MODEL", description="Another name for a model."
    )
    max_body: Bytes = Field(
        default=32 << 20, title="SIZE", description="The largest request, in bytes or as 32MB."
    )
    keep_jobs: Seconds = Field(
        default=86_400, ge=1, title="SECONDS", description="How long an ended job is kept."
    )
    keep_events: Seconds = Field(
        default=60, title="SECONDS", description="How long an ended job's events are kept."
    )


class FeedingSettings(_Service):
    """What `stoker worker` and `stoker up` share."""

    engine_key: Key | None = Field(
        default=None, title="KEY", description="The --api-key that vLLM was started with."
    )
    max_running: int | None = Field(
        default=None, ge=1, title="N", description="Claim no more once this many sequences run."
    )
    grace: Seconds = Field(
        default=GRACE, title="SECONDS", description="How long jobs may finish after SIGTERM."
    )
    data_dir: Folder = Field(
        default_factory=lambda: user_data_path("stoker"),
        title="DIR",
        description="Holds the logs of what Stoker starts, and the data of its Redis.",
    )


class ApiSettings(ServingSettings):
    redis: RedisUrl = Field(title="URL", description="The Redis that holds the queue.")
    model: tuple[Name, ...] = Field(
        default=(), title="NAME", description="A model to accept before any worker serves it."
    )
    grace: Seconds = Field(
        default=GRACE,
        title="SECONDS",
        description="How long calls on the OpenAI routes may finish after SIGTERM.",
    )


class WorkerSettings(FeedingSettings):
    redis: RedisUrl = Field(title="URL", description="The Redis that holds the queue.")
    engine: ServerUrl | None = Field(default=None, title="URL", description="The vLLM to feed.")
    model: Name | None = Field(
        default=None, title="NAME", description="Start vLLM with this model, and feed that."
    )


class UpSettings(FeedingSettings, ServingSettings):
    redis: RedisUrl | None = Field(
        default=None, title="URL", description="Use this Redis, and start none."
    )
    engine: tuple[ServerUrl, ...] = Field(
        default=(), title="URL", description="Feed this vLLM, and start none."
    )
    model: Name | None = Field(
        default=None, title="NAME", description="The model to start vLLM with."
    )
    # Someone is waiting at the terminal, and the jobs are there again at the next start.
    grace: Seconds = Field(
        default=5, title="SECONDS", description="How long jobs may finish after Ctrl-C."
    )


class ClientSettings(Settings):
    url: ServerUrl = Field(
        default="http://127.0.0.1:8080", title="URL", description="Where the API is."
    )
    api_key: Key | None = Field(default=None, title="KEY", description="Sent as a bearer token.")


class AskSettings(ClientSettings):
    model: Name | None = Field(
        default=None, title="NAME", description="Needed when there are several."
    )
    system: str | None = Field(default=None, title="TEXT", description="A system message.")
    max_tokens: int | None = Field(
        default=None, ge=1, title="N", description="Cut the answer off at this length."
    )


class StatusSettings(ClientSettings):
    watch: bool = Field(default=False, description="Refresh every second.")
    as_json: bool = Field(default=False, alias="json", description="Print GET /v1/status as it is.")
