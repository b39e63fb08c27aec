"""Translates a request for RunPod's vLLM worker into a job submission. No I/O."""

import math
from enum import StrEnum
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from api.auth.caller import Caller
from api.request_coercion import coerce_types
from shared import Json
from shared.endpoints import ADAPTERS
from shared.endpoints.choices import ChoicesAdapter
from shared.errors import invalid
from shared.models.job import DEFAULT_TIMEOUT, MAX_SECONDS, Submission
from shared.models.webhook import Webhook
from stoker.wire.endpoint import Endpoint
from stoker.wire.job import Job, Priority

# The default of RunPod's worker. vLLM's own is 16 for a prompt, and the whole context for a chat.
DEFAULT_MAX_TOKENS = 100
MODELS_ROUTE = "/v1/models"

Milliseconds = Annotated[float, Field(ge=1, le=MAX_SECONDS * 1_000)]


class OutputFormat(StrEnum):
    """The format of a job's output. The job stores it as `runpod_form`."""

    TOKENS = "tokens"  # RunPod's native format, for `prompt` and `messages`
    RESPONSE = "response"  # OpenAI's response object
    CHUNKS = "chunks"  # OpenAI's stream, as the text of its server-sent events
    CHUNKS_AND_USAGE = "chunks_and_usage"


def format_of(job: Job) -> OutputFormat:
    return OutputFormat(job.runpod_form or OutputFormat.RESPONSE)


class Passthrough(NamedTuple):
    """A request for one of vLLM's routes, and the names of the fields that it came in."""

    route: str
    body: Json | None
    route_field: str
    body_field: str


class WorkerInput(BaseModel):
    """The input of RunPod's vLLM worker. As on RunPod, other fields are ignored."""

    prompt: Any = None
    messages: list[Any] | str | None = None
    apply_chat_template: bool | None = None
    sampling_params: Json | None = None
    stream: bool | None = None
    openai_route: str | None = None
    openai_input: Json | None = None
    # Newer versions of the worker take these too, with the same meaning as the last two.
    route: str | None = None
    body: Json | None = None

    @property
    def passthrough(self) -> Passthrough | None:
        if self.openai_route or self.openai_input:
            route = self.openai_route or Endpoint.CHAT
            return Passthrough(route, self.openai_input, "input.openai_route", "input.openai_input")
        return (
            Passthrough(self.route, self.body, "input.route", "input.body") if self.route else None
        )


class Policy(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)

    execution_timeout: Milliseconds | None = None
    ttl: Milliseconds | None = None
    low_priority: bool | None = None

    @property
    def timeout_ms(self) -> float:
        """The time limit of an attempt. On RunPod, `ttl` also ends a job that is running."""
        return min(self.execution_timeout or DEFAULT_TIMEOUT * 1_000, self.ttl or math.inf)


class RunPodRequest(BaseModel):
    input: WorkerInput
    policy: Policy | None = None
    webhook: Webhook | None = None

    def to_submission(
        self, model: str, caller: Caller, *, is_sync: bool
    ) -> tuple[Submission, OutputFormat]:
        worker_input, policy = self.input, self.policy or Policy()
        if passthrough := worker_input.passthrough:
            endpoint, body = _openai_request(passthrough, model)
            output_format = _openai_format(endpoint, body)
        else:
            endpoint, body = _native_request(worker_input, model)
            output_format = OutputFormat.TOKENS
        priority = Priority.INTERACTIVE if is_sync or body.get("stream") else Priority.NORMAL
        limits = {"timeout": policy.timeout_ms, "expires_in": policy.ttl}
        seconds: Json = {name: limit / 1_000 for name, limit in limits.items() if limit}
        submission = Submission(
            input=body,
            endpoint=endpoint,
            priority=caller.priority(None, Priority.BULK if policy.low_priority else priority),
            webhook=self.webhook,
            **seconds,
        )
        return submission, output_format


def with_model(body: Json, model: str) -> Json:
    """Default to the endpoint's model. The body's model wins, since it may be a LoRA adapter."""
    return body | {"model": body.get("model") or model}


def _openai_request(request: Passthrough, model: str) -> tuple[Endpoint, Json]:
    route, body, route_field, body_field = request
    if route not in list(Endpoint):
        routes = f"{', '.join(Endpoint)}, or with runsync {MODELS_ROUTE}"
        raise invalid(f"`{route_field}` must be one of {routes}.", route_field)
    if not body:
        raise invalid(f"`{body_field}` is required.", body_field)
    return Endpoint(route), with_model(coerce_types(body), model)


def _openai_format(endpoint: Endpoint, body: Json) -> OutputFormat:
    adapter = ADAPTERS[endpoint]
    if body.get("stream") is not True or not isinstance(adapter, ChoicesAdapter):
        return OutputFormat.RESPONSE
    if adapter.asks_for_stream_usage(body):
        return OutputFormat.CHUNKS_AND_USAGE
    return OutputFormat.CHUNKS


def _native_request(worker_input: WorkerInput, model: str) -> tuple[Endpoint, Json]:
    options = {"max_tokens": DEFAULT_MAX_TOKENS, **(worker_input.sampling_params or {})}
    options |= {"model": model, "stream": bool(worker_input.stream)}
    # RunPod's output has no field for logprobs, and vLLM's chat route rejects a number here.
    options.pop("logprobs", None)
    match worker_input.prompt if worker_input.messages is None else worker_input.messages:
        case None:
            raise invalid("`input` needs `prompt`, `messages`, `route` or `openai_route`.", "input")
        case str(prompt) if worker_input.apply_chat_template or worker_input.messages is not None:
            return Endpoint.CHAT, options | {"messages": [{"role": "user", "content": prompt}]}
        case str(prompt):
            return Endpoint.COMPLETIONS, options | {"prompt": prompt}
        case [dict(), *_] as messages:
            return Endpoint.CHAT, options | {"messages": messages}
        case _:
            raise invalid("`input.prompt` must be a string, or `input.messages` a list.", "input")
