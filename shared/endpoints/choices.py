"""What chats and completions have in common: they generate `choices`, and can stream them."""

from shared import Json
from shared.endpoints.adapter import ABORTED, LIMIT_FIELDS, UNFINISHED, Adapter

# The first token comes from prefill, and the second shows that decoding works too.
PROBE_TOKENS = 2

# The fields of a request that treat a token the same whether it was generated or is part of the
# prompt. Other fields may not, such as tools, structured output, reasoning and logprobs.
SAMPLING_FIELDS = frozenset(
    {
        *("model", "stream", "stream_options", "min_tokens", "ignore_eos"),
        *("stop", "stop_token_ids", "include_stop_str_in_output", "skip_special_tokens"),
        *("temperature", "top_p", "top_k", "min_p", "seed", "logit_bias", "allowed_token_ids"),
        *("user", "cache_salt", "request_id"),
    }
)
NO_PENALTIES: Json = {"presence_penalty": 0, "frequency_penalty": 0, "repetition_penalty": 1}

_RESUMABLE_FIELDS = SAMPLING_FIELDS | {*LIMIT_FIELDS, "messages", "prompt", "metadata", "store"}
# Values that clients send for other fields, and that have no effect.
_NEUTRAL_VALUES: Json = {
    **NO_PENALTIES,
    "n": 1,
    "best_of": 1,
    "echo": False,
    "tools": [],
    "response_format": {"type": "text"},
    "chat_template_kwargs": {"enable_thinking": False},
}


class ChoicesAdapter(Adapter):
    can_stream = True
    results_field = "choices"

    def choices_per_input(self, body: Json) -> object:
        return body.get("n") or 1

    def is_resumable(self, body: Json) -> bool:
        """Only a request for plain text with one choice can continue."""
        # A resumable stream's running token counts go to the worker only, and not to the caller.
        if (body.get("stream_options") or {}).get("continuous_usage_stats"):
            return False
        limits = map(body.get, (*LIMIT_FIELDS, "min_tokens"))
        return all(isinstance(limit, int | None) for limit in limits) and all(
            field in _RESUMABLE_FIELDS or _is_neutral(field, value) for field, value in body.items()
        )

    def check_finished(self, results: list[Json]) -> str | None:
        if is_aborted(results):
            return ABORTED
        if not results or not all(choice.get("finish_reason") for choice in results):
            return UNFINISHED
        return None

    def min_results(self, body: Json) -> int:
        # Beam search may end with fewer beams than `n`.
        n = 1 if body.get("use_beam_search") else body.get("n")
        return super().min_results(body) * (n if isinstance(n, int) and n > 1 else 1)

    def with_stream_usage(self, body: Json, *, in_every_chunk: bool) -> Json:
        options = {**(body.get("stream_options") or {}), "include_usage": True}
        if in_every_chunk:
            options["continuous_usage_stats"] = True
        return body | {"stream_options": options}

    def asks_for_stream_usage(self, body: Json) -> bool:
        options = body.get("stream_options")
        return isinstance(options, dict) and bool(options.get("include_usage"))


def is_aborted(choices: list[Json]) -> bool:
    return any(choice.get("finish_reason") in ("abort", "error") for choice in choices)


def has_valid_delta(choice: Json) -> bool:
    if (delta := choice.get("delta")) is None:
        return bool(choice.get("finish_reason"))
    return isinstance(delta, dict) and isinstance(delta.get("content"), str | None)


def new_text(choices: list[Json]) -> str:
    """The text that a chunk's choices add to the first choice."""
    return "".join(
        choice.get("text") or (choice.get("delta") or {}).get("content") or ""
        for choice in choices
        if not choice.get("index")
    )


def _is_neutral(field: str, value: object) -> bool:
    if field == "logprobs":  # In a completion, 0 asks for the logprobs of the chosen tokens.
        return value is None or value is False
    return value is None or value == _NEUTRAL_VALUES.get(field)
