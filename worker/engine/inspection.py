"""Asks the engine how it tokenizes a prompt, and what its model's generation defaults are."""

import asyncio
import time
from dataclasses import dataclass
from typing import TypeVar

import httpx
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from shared import Json
from stoker.wire.endpoint import Endpoint
from worker.engine.http import TRANSPORT_ERRORS, Http

# Long enough for /tokenize to fetch a chat's images, and for a busy engine to generate a little.
TIMEOUTS = httpx.Timeout(60, connect=10)
# A dead worker's streams arrive together, and share one request for the defaults. An engine cannot
# restart with other defaults in this time.
DEFAULTS_TTL_SECONDS = 3.0
_PROMPT_FIELDS = (
    "model",
    "prompt",
    "messages",
    "chat_template_kwargs",
    "continue_final_message",
    "add_generation_prompt",
)

Reply = TypeVar("Reply", bound=BaseModel)


class InspectionError(Exception):
    """The engine lacks the route, or did not answer as expected."""


class Tokenized(BaseModel):
    tokens: list[int]
    max_model_len: int


@dataclass(frozen=True, slots=True)
class GenerationDefaults:
    """Defaults from the model's `generation_config.json`, or from vLLM flags that override it."""

    penalties: frozenset[str]  # the names of the penalties whose default is not 0
    max_tokens: int | None  # for a request that sets no limit
    caps_every_request: bool  # whether `max_tokens` also overrides a higher limit

    def limit_for(self, requested: int | None) -> int | None:
        """The limit on output tokens that the engine applies, given the request's own."""
        if requested and self.max_tokens and self.caps_every_request:
            return min(requested, self.max_tokens)
        return requested or self.max_tokens


class _Detokenized(BaseModel):
    prompt: str


class _Usage(BaseModel):
    input_tokens: int


class _Response(BaseModel):
    usage: _Usage
    max_output_tokens: int
    # A version of vLLM that does not report these does not read them from a model's config either.
    presence_penalty: float | None = None
    frequency_penalty: float | None = None


class Inspector:
    def __init__(self, http: Http) -> None:
        self._http = http
        self._defaults_lock = asyncio.Lock()
        # By model: when the entry expires, and the defaults or the reason that there are none.
        self._defaults: dict[str, tuple[float, GenerationDefaults | str]] = {}

    async def tokenize(self, body: Json) -> Tokenized:
        """Return the prompt tokens that the engine makes of a chat or a completion."""
        prompt = {field: body[field] for field in _PROMPT_FIELDS if body.get(field) is not None}
        return await self._post(Endpoint.TOKENIZE, prompt, Tokenized)

    async def renders_as(self, chat: Json, token_ids: list[int]) -> bool:
        """Whether the chat renders to exactly these tokens. False if the template refuses it."""
        try:
            return (await self.tokenize(chat)).tokens == token_ids
        except InspectionError:
            return False

    async def detokenize(self, model: str, token_ids: list[int]) -> str:
        body = {"model": model, "tokens": token_ids}
        return (await self._post(Endpoint.DETOKENIZE, body, _Detokenized)).prompt

    async def defaults(self, model: str, max_model_len: int) -> GenerationDefaults:
        """Return the model's generation defaults. A failure is cached like a result."""
        async with self._defaults_lock:
            expires_at, defaults = self._defaults.get(model, (0.0, ""))
            if expires_at <= time.monotonic():
                try:
                    defaults = await self._read_defaults(model, max_model_len)
                except InspectionError as error:
                    defaults = str(error)
                self._defaults[model] = time.monotonic() + DEFAULTS_TTL_SECONDS, defaults
        if isinstance(defaults, str):
            raise InspectionError(defaults)
        return defaults

    async def _read_defaults(self, model: str, max_model_len: int) -> GenerationDefaults:
        """Read the defaults from a reply of /v1/responses, the only place that vLLM shows them."""
        # Stop strings end the answer after a token or two. A limit would hide the default limit.
        body = {"model": model, "input": "Say hello.", "stop": [" ", "\n", "e"], "store": False}
        response = await self._post(Endpoint.RESPONSES, body, _Response)
        fields = response.model_dump(include={"presence_penalty", "frequency_penalty"})
        penalties = frozenset(field for field, value in fields.items() if value)
        limit = response.max_output_tokens
        if response.usage.input_tokens + limit >= max_model_len:
            return GenerationDefaults(penalties, None, caps_every_request=False)
        higher = body | {"max_output_tokens": limit + 1}
        granted = (await self._post(Endpoint.RESPONSES, higher, _Response)).max_output_tokens
        return GenerationDefaults(penalties, limit, caps_every_request=granted == limit)

    async def _post(self, path: str, body: Json, reply_type: type[Reply]) -> Reply:
        try:
            reply = await self._http.fetch("POST", path, to_json(body), TIMEOUTS)
        except TRANSPORT_ERRORS as error:
            raise InspectionError(f"{path} did not answer") from error
        if not reply.is_success:
            raise InspectionError(f"{path} answered {reply.status_code}")
        try:
            return reply_type.model_validate_json(reply.content)
        except ValidationError as error:
            raise InspectionError(f"{path} did not answer as vLLM does") from error
