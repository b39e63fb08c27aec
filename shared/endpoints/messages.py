"""/v1/messages, which is Anthropic's API."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import ClassVar

from pydantic_core import from_json

from shared import Json
from shared.endpoints.adapter import ABORTED, MALFORMED, is_list_of_objects
from shared.endpoints.anthropic_errors import as_anthropic_error
from shared.endpoints.chat import ChatAdapter, require_messages
from shared.endpoints.event_stream import EventStreamAdapter
from shared.errors import invalid_field
from stoker.wire.error import JobError

# Claude Code starts its system prompt with a block that changes with each request. vLLM drops it.
_BILLING_HEADER = "x-anthropic-billing-header"
# By the type of a delta: the field that holds its piece of a content block.
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class MessagesAdapter(EventStreamAdapter):
    example: ClassVar = ChatAdapter.example
    probe: ClassVar = ChatAdapter.probe
    has_anthropic_errors = True
    stream_shows_aborts = True

    def check_early(self, body: Json, field_prefix: str) -> None:
        require_messages(body, field_prefix)
        if body.get("max_tokens") is None:
            raise invalid_field(f"{field_prefix}max_tokens", "is required on /v1/messages.")

    def prompt_parts(self, body: Json) -> Iterable[object]:
        system, messages = body.get("system"), body.get("messages")
        blocks = system if isinstance(system, list) else [system]
        return chain(
            [body.get("tools")],
            (block for block in blocks if not _is_billing_header(block)),
            messages if isinstance(messages, list) else (),
        )

    def check_response(self, body: Json, response: Json) -> str | None:
        blocks = response.get("content")
        if response.get("type") != "message" or not is_list_of_objects(blocks):
            return MALFORMED
        # An abort has no stop reason, or has `end_turn` with no output tokens.
        usage = response.get("usage") or {}
        if not response.get("stop_reason") or not usage.get("output_tokens"):
            return ABORTED
        return None if all(isinstance(each.get("text", ""), str) for each in blocks) else MALFORMED

    def may_hide_abort(self, response: Json) -> bool:
        """vLLM reports an aborted, unstreamed tool call as `tool_use`."""
        return bool(response["stop_reason"] == "tool_use")

    def is_start_or_end(self, event: Json) -> bool:
        return bool(event["type"] != "content_block_delta")

    def event_text(self, event: Json) -> str:
        delta = event.get("delta")
        return delta["text"] if delta and delta.get("type") == "text_delta" else ""

    def join_events(self, events: Sequence[Json]) -> Json | None:
        if not events or events[-1]["type"] != "message_stop":
            return None
        message: Json = {}
        blocks: dict[int, Json] = {}
        pieces: dict[tuple[int, str], list[str]] = defaultdict(list)  # by block and field
        for event in events:
            match event["type"]:
                case "content_block_delta" if field := _DELTA_FIELDS.get(event["delta"]["type"]):
                    pieces[event["index"], field].append(event["delta"][field])
                case "content_block_start":
                    blocks[event["index"]] = dict(event["content_block"])
                case "message_start":
                    message |= event["message"]
                case "message_delta":
                    usage = (message.get("usage") or {}) | (event.get("usage") or {})
                    message |= event["delta"] | {"usage": usage}
        for (index, field), parts in pieces.items():
            blocks[index][field] = blocks[index].get(field, "") + "".join(parts)
        content = list(map(_with_tool_input, blocks.values())) or [{"type": "text", "text": ""}]
        fields = {name: value for name, value in message.items() if value is not None}
        return {"type": "message", "role": "assistant"} | fields | {"content": content}

    def error_events(self, error: JobError, first: Json | None, sent_count: int) -> list[Json]:
        return [as_anthropic_error(error)]


def _is_billing_header(block: object) -> bool:
    return isinstance(block, dict) and str(block.get("text")).startswith(_BILLING_HEADER)


def _with_tool_input(block: Json) -> Json:
    """Parse a tool call's arguments. If they are cut off or broken, they stay in `partial_json`."""
    try:
        arguments = from_json(block.get("partial_json", ""), allow_inf_nan=False)
    except ValueError:
        return block
    return {name: block[name] for name in block if name != "partial_json"} | {"input": arguments}
