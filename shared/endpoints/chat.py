"""/v1/chat/completions."""

from collections.abc import Iterable
from itertools import chain
from typing import ClassVar

from shared import Json
from shared.endpoints.choices import PROBE_TOKENS, ChoicesAdapter, has_valid_delta
from shared.errors import invalid_field


class ChatAdapter(ChoicesAdapter):
    example: ClassVar = {
        "messages": [{"role": "user", "content": "Name three rivers."}],
        "max_tokens": 50,
    }
    probe: ClassVar = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": PROBE_TOKENS}

    def check_early(self, body: Json, field_prefix: str) -> None:
        require_messages(body, field_prefix)

    def prompt_parts(self, body: Json) -> Iterable[object]:
        messages = body.get("messages")
        return chain([body.get("tools")], messages if isinstance(messages, list) else ())

    def may_hide_abort(self, response: Json) -> bool:
        """In an unstreamed answer with a tool call, `tool_calls` replaces any finish reason."""
        return any(choice.get("finish_reason") == "tool_calls" for choice in response["choices"])

    def is_valid_result(self, result: Json) -> bool:
        message = result.get("message")
        return (
            isinstance(message, dict)
            and ("role" in message or "content" in message)
            and isinstance(message.get("content"), str | None)
        )

    def is_valid_chunk_choice(self, choice: Json) -> bool:
        return has_valid_delta(choice)

    def as_unstreamed(self, merged_chunks: Json) -> Json:
        for choice in merged_chunks["choices"]:
            choice["message"] = _as_message(choice.pop("delta", None) or {})
        return merged_chunks | {"object": "chat.completion"}


def require_messages(body: Json, field_prefix: str) -> None:
    if not isinstance(body.get("messages"), list):
        problem = 'must be a list, such as [{"role": "user", "content": "Hi"}].'
        raise invalid_field(f"{field_prefix}messages", problem)


def _as_message(merged_deltas: Json) -> Json:
    message = {"role": "assistant", "content": "", **merged_deltas}
    for call in message.get("tool_calls") or ():
        call.pop("index", None)
    # A stream opens with empty content even where the unstreamed response has null.
    has_more = any(message.get(field) for field in ("tool_calls", "reasoning", "reasoning_content"))
    if has_more and not message["content"]:
        message["content"] = None
    return message
