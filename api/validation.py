"""The one validation of a request for vLLM: a job, a proxied request, a batch line or a retry.

Only what Stoker relies on is checked here. vLLM judges the rest. No I/O.
"""

from dataclasses import dataclass
from enum import Enum, auto

from pydantic_core import to_json

from api.auth import media_policy
from api.auth.cache_isolation import with_owner_cache_salt
from api.request_coercion import STREAM_OPTIONS, coerce_types
from shared import Json
from shared.endpoints import ADAPTERS
from shared.endpoints.adapter import MAX_SEQUENCES, Adapter
from shared.errors import StokerError, invalid, invalid_field
from shared.models.job import UNLIMITED_TOKENS, Request, Size
from shared.models.owner import ANONYMOUS
from shared.prefixes import Prefix
from shared.settings import ApiSettings
from stoker.wire.endpoint import Endpoint


class Source(Enum):
    """How a request came to Stoker."""

    JOB = auto()
    PROXY = auto()
    BATCH_LINE = auto()

    @property
    def field_prefix(self) -> str:
        """What goes before a field's name in an error. A job holds its request under `input`."""
        return "input." if self is Source.JOB else ""


@dataclass(frozen=True, slots=True)
class ValidRequest:
    endpoint: Endpoint
    body: Json
    size: Size

    @property
    def end_user(self) -> str | None:
        """Who the request is for, as OpenAI's and Anthropic's clients say it."""
        metadata = self.body.get("metadata")
        user_id = metadata.get("user_id") if isinstance(metadata, dict) else None
        named = self.body.get("user"), self.body.get("safety_identifier"), user_id
        return next((each for each in named if each and isinstance(each, str)), None)

    def prefixes(self, model: str) -> list[Prefix]:
        return ADAPTERS[self.endpoint].prompt(self.body, model).prefixes()

    def conversation_hash(self, model: str) -> int:
        return ADAPTERS[self.endpoint].prompt(self.body, model).conversation_hash()

    def for_engine(self, model: str) -> Request:
        """The request as it came, except `model`, `priority`, `cache_salt` and stream options."""
        adapter = ADAPTERS[self.endpoint]
        body: Json = self.body | {"model": model}
        body.pop("priority", None)  # With it, a caller could overtake other callers inside vLLM.
        stream = bool(body.get("stream")) and adapter.can_stream
        can_continue = stream and adapter.is_resumable(body)
        if stream:
            # A chunk is not a token, so only vLLM can count what an interrupted stream has sent.
            body = adapter.with_stream_usage(body, in_every_chunk=can_continue)
        elif body.get("stream"):
            del body["stream"]
        return Request(self.endpoint, stream, to_json(body), can_continue)


def validate_request(
    body: Json, endpoint: Endpoint | None, source: Source, owner: str, settings: ApiSettings
) -> ValidRequest:
    """Raise a 400, a 403 or a 413 unless this owner may queue the request."""
    body = coerce_types(body)
    if not (endpoint := endpoint or Endpoint.infer(body)):
        message = (
            "`input` needs `messages` (a chat), `prompt` (a completion) or `input` (embeddings). "
            "For anything else, name the `endpoint`."
        )
        raise invalid(message, "input")
    adapter = ADAPTERS[endpoint]
    _check_common_fields(body, source.field_prefix)
    if adapter.file_field:
        _check_audio_size(body.get(adapter.file_field), settings.max_audio)
    adapter.check_request(body, source.field_prefix)
    if source is not Source.PROXY:  # A proxied request gets vLLM's own error, as without Stoker.
        adapter.check_early(body, source.field_prefix)
    media_policy.check(body, owner, settings, source.field_prefix, adapter.plugin_input(body))
    size = Size(
        adapter.count_sequences(body),
        adapter.estimate_prompt_tokens(body),
        _max_output(adapter, body),
    )
    _check_sequences(size.sequences, endpoint, source)
    if owner != ANONYMOUS and adapter.takes_cache_salt and not settings.share_prefix_cache:
        body = with_owner_cache_salt(body, owner)
    return ValidRequest(endpoint, body, size)


def audio_too_large(limit: int) -> StokerError:
    message = f"The audio is over the limit of {limit:,} bytes. Compress it, or raise --max-audio."
    return StokerError(413, "audio_too_large", message, "file")


def _max_output(adapter: Adapter, body: Json) -> int | None:
    if not adapter.can_stream:  # The route generates nothing.
        return 0
    limit = adapter.max_output_tokens(body)
    return limit if type(limit) is int and 0 <= limit < UNLIMITED_TOKENS else None


def _check_audio_size(encoded: object, limit: int) -> None:
    """Four digits of base64 hold three bytes."""
    if isinstance(encoded, str):
        digits = len(encoded) - encoded.find(",") - 1 - sum(map(encoded.count, "\r\n="))
        if digits * 3 // 4 > limit:
            raise audio_too_large(limit)


def _check_common_fields(body: Json, field_prefix: str) -> None:
    if not isinstance(body.get("model"), str | None):
        raise invalid_field(f"{field_prefix}model", "must be a string.")
    if not isinstance(body.get("stream"), bool | None):
        raise invalid_field(f"{field_prefix}stream", "must be true or false.")
    if not isinstance(options := body.get("stream_options"), dict | None):
        raise invalid_field(f"{field_prefix}stream_options", "must be an object.")
    for name in STREAM_OPTIONS:  # Stoker overwrites these, so vLLM would never see a wrong value.
        if options and not isinstance(options.get(name), bool | None):
            raise invalid_field(f"{field_prefix}stream_options.{name}", "must be true or false.")
    if body.get("encoding_format") in ("bytes", "bytes_only"):
        problem = "must be float or base64, because a job's answer is JSON."
        raise invalid_field(f"{field_prefix}encoding_format", problem)


def _check_sequences(sequences: int, endpoint: Endpoint, source: Source) -> None:
    if source is Source.BATCH_LINE:
        if sequences > (limit := ADAPTERS[endpoint].max_line_sequences):
            message = f"This line has {sequences:,} sequences, and may have {limit:,}."
            raise invalid(f"{message} Split it into several lines.")
    elif sequences > MAX_SEQUENCES:
        message = (
            f"A job holds at most {MAX_SEQUENCES} sequences (prompts times `n`), and this one has "
            f"{sequences}. Lower `n`. For many prompts, send each as a line to /v1/batches, "
            "or the whole list to the OpenAI routes, which split it."
        )
        raise invalid(message, "input")
