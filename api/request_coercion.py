"""Gives a request's numbers and booleans the types that vLLM reads them as. No I/O.

vLLM's request models are pydantic's, in lax mode: to them `"5000"` is an integer and `"false"` is
false. The converted values are also what vLLM is sent, so Stoker and the engine cannot disagree.
"""

from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from shared import Json

STREAM_OPTIONS = ("include_usage", "continuous_usage_stats")

# The fields that the API or a worker reads.
_FIELD_TYPES: dict[str, type] = {
    **dict.fromkeys(("n", "best_of", "top_n", "seed"), int),
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), int),
    "min_tokens": int,
    **dict.fromkeys(("presence_penalty", "frequency_penalty", "repetition_penalty"), float),
    "temperature": float,
    **dict.fromkeys(("stream", "echo", "use_beam_search", "include_stop_str_in_output"), bool),
    **dict.fromkeys(("background", "stream_include_usage"), bool),
}
_STREAM_OPTION_TYPES: dict[str, type] = dict.fromkeys(STREAM_OPTIONS, bool)
_VALIDATORS: dict[type, TypeAdapter[object]] = {
    kind: TypeAdapter(kind) for kind in (int, float, bool)
}
_TOKEN_IDS = TypeAdapter(list[int])


def coerce_types(body: Json) -> Json:
    """Return a copy of the request with converted values. Invalid values stay unchanged."""
    typed = _with_types(body, _FIELD_TYPES)
    if isinstance(options := body.get("stream_options"), dict):
        typed["stream_options"] = _with_types(options, _STREAM_OPTION_TYPES)
        if body.get("stream") and typed["stream"] is False:
            # vLLM refuses stream options beside `false`, but ignores them beside `"false"`.
            del typed["stream_options"]
    for name in ("prompt", "input"):
        if _may_be_untyped_token_ids(body.get(name)):
            with suppress(ValidationError):
                typed[name] = _TOKEN_IDS.validate_python(body[name])
    return typed


def _with_types(fields: Json, types: dict[str, type]) -> Json:
    typed = dict(fields)
    for name in types.keys() & fields.keys():
        value, kind = fields[name], types[name]
        if value is None or type(value) is kind or (type(value), kind) == (int, float):
            continue
        with suppress(ValidationError):
            typed[name] = _VALIDATORS[kind].validate_python(value)
    return typed


def _may_be_untyped_token_ids(prompt: object) -> bool:
    """Whether vLLM might convert this prompt to token ids.

    vLLM reads `[1.0, 2.0]` and `["1", 2]` as one prompt of token ids, but `["1", "2"]` as two
    texts.
    """
    match prompt:
        case [float() | str(), *_]:
            return set(map(type, prompt)) != {str}
    return False
