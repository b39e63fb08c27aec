"""Reads a chat or completion request, and builds the request for the rest of its answer. No I/O."""

from shared import Json
from shared.endpoints.adapter import LIMIT_FIELDS
from shared.endpoints.choices import NO_PENALTIES, SAMPLING_FIELDS


def samples_with_a_seed(body: Json) -> bool:
    """Whether the seed affects the answer. A new request would restart its random numbers."""
    return body.get("seed") is not None and body.get("temperature") != 0


def has_media(body: Json) -> bool:
    """Whether a chat has images or audio, for which its token ids hold only placeholders."""
    contents = (message.get("content") for message in body.get("messages", ()))
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return any(isinstance(part, dict) and part.get("type") != "text" for part in parts)


def characters_held_back(body: Json) -> int:
    """How far vLLM's text lags behind its tokens, so that no part of a stop string is sent."""
    if body.get("include_stop_str_in_output") is True:
        return 0
    return max(map(len, _stop_strings(body)), default=1) - 1


def ends_in_part_of_a_stop_string(body: Json, text: str) -> bool:
    """Whether a stop string may span the cut. vLLM searches only the new text for one."""
    stops = _stop_strings(body)
    return any(text.endswith(stop[:end]) for stop in stops for end in range(1, len(stop)))


def continued_chat(body: Json, text: str) -> Json:
    """The chat, with the answer so far as a last message that the model is to continue."""
    messages = [*body["messages"], {"role": "assistant", "content": text}]
    flags = {"continue_final_message": True, "add_generation_prompt": False}
    return body | {"messages": messages} | flags


def completion_from_tokens(body: Json, token_ids: list[int]) -> Json:
    """A completion of these tokens, with the sampling options of the chat or completion `body`."""
    # An explicit 0 for a penalty overrides the model's default, and so has to be kept.
    kept = SAMPLING_FIELDS | NO_PENALTIES.keys()
    sampling = {field: each for field, each in body.items() if field in kept and each is not None}
    return sampling | {"prompt": token_ids}


def limited_to_the_rest(body: Json, limit: int, generated: int) -> Json:
    """The request, with its token limits reduced by the tokens that are already generated."""
    body = {field: value for field, value in body.items() if field not in LIMIT_FIELDS}
    if body.get("min_tokens"):
        body["min_tokens"] = max(0, body["min_tokens"] - generated)
    return body | {"max_tokens": limit - generated}


def _stop_strings(body: Json) -> list[str]:
    stop = body.get("stop") or []
    return [stop] if isinstance(stop, str) else stop
