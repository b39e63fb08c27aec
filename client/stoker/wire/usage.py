"""Reads a response's `usage`, which each family of routes words differently."""

from pydantic import BaseModel, Field

from stoker.wire import Json

# Anthropic's `input_tokens` leaves out the tokens that these two count.
_CACHE_READ, _CACHE_WRITE = "cache_read_input_tokens", "cache_creation_input_tokens"
_INPUT_COUNTS = ("input_tokens", _CACHE_READ, _CACHE_WRITE)
_COUNTS = ("prompt_tokens", "completion_tokens", "output_tokens", *_INPUT_COUNTS)


class JobUsage(BaseModel):
    """What a job has used, in the same words for every route."""

    input_tokens: int = Field(description="Including `cached_tokens`.")
    cached_tokens: int | None = Field(
        description="Input tokens found in the prefix cache, or null if vLLM does not say."
    )
    output_tokens: int
    audio_seconds: int | None = Field(description="The length of a transcribed recording.")


def has_valid_usage(response: Json) -> bool:
    if not isinstance(usage := response.get("usage"), dict):
        return usage is None
    return all(isinstance(usage.get(name), int | None) for name in _COUNTS)


def tokens_of(response: Json) -> tuple[int, int]:
    """The input tokens and the output tokens."""
    usage = response.get("usage") or {}
    return (
        usage.get("prompt_tokens") or sum(usage.get(name) or 0 for name in _INPUT_COUNTS),
        usage.get("completion_tokens") or usage.get("output_tokens") or 0,
    )


def cached_tokens_of(response: Json) -> int | None:
    match response.get("usage"):
        case (
            {"prompt_tokens_details": {"cached_tokens": int(tokens)}}
            | {"input_tokens_details": {"cached_tokens": int(tokens)}}
            | {"cache_read_input_tokens": int(tokens)}
        ):
            return tokens
    return None


def usage_of(response: Json) -> JobUsage | None:
    if not (usage := response.get("usage")) or not has_valid_usage(response):
        return None
    input_tokens, output_tokens = tokens_of(response)
    return JobUsage(
        input_tokens=input_tokens,
        cached_tokens=cached_tokens_of(response),
        output_tokens=output_tokens,
        audio_seconds=seconds if isinstance(seconds := usage.get("seconds"), int) else None,
    )


def token_counts(response: Json) -> dict[str, int]:
    """The counts that a batch's `usage` sums."""
    usage = response.get("usage") or {}
    outputs = usage.get("completion_tokens_details") or usage.get("output_tokens_details") or {}
    input_tokens, output_tokens = tokens_of(response)
    return {
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "cached_tokens": cached_tokens_of(response) or 0,
        "reasoning_tokens": outputs.get("reasoning_tokens") or 0,
    }
