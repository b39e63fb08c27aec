"""/v1/responses."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import ClassVar

from shared import Json
from shared.endpoints.adapter import ABORTED, MALFORMED, is_list_of_objects
from shared.endpoints.choices import PROBE_TOKENS
from shared.endpoints.event_stream import EventStreamAdapter
from shared.errors import invalid_field
from stoker.wire.error import JobError

# Each of these events holds the whole response. A stream starts with the first two.
_OPENING_EVENTS = ("response.created", "response.in_progress")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesAdapter(EventStreamAdapter):
    example: ClassVar = {"input": "Name three rivers.", "max_output_tokens": 50}
    probe: ClassVar = {"input": "Hi", "max_output_tokens": PROBE_TOKENS, "store": False}

    def check_request(self, body: Json, field_prefix: str) -> None:
        if body.get("background"):
            problem = "is not supported. To collect an answer later, post a job to /v1/jobs."
            raise invalid_field(f"{field_prefix}background", problem)

    def prompt_parts(self, body: Json) -> Iterable[object]:
        given = body.get("input")
        items = given if isinstance(given, list) else [given]
        return chain([body.get("tools"), body.get("instructions")], items)

    def check_response(self, body: Json, response: Json) -> str | None:
        status, items = response.get("status"), response.get("output")
        if status in ("cancelled", "failed"):
            return ABORTED
        is_valid = is_list_of_objects(items) and all(map(self.is_valid_result, items))
        return None if is_valid and status in ("completed", "incomplete") else MALFORMED

    def may_hide_abort(self, response: Json) -> bool:
        return bool(response["status"] == "completed")

    def is_valid_result(self, result: Json) -> bool:
        parts = result.get("content") if result.get("type") == "message" else []
        return is_list_of_objects(parts) and all(
            isinstance(part.get("text", ""), str) for part in parts
        )

    def max_output_tokens(self, body: Json) -> int | None:
        return body.get("max_output_tokens")

    def is_start_or_end(self, event: Json) -> bool:
        name: str = event["type"]
        return name.endswith((".added", ".done")) or name in _OPENING_EVENTS or name in _LAST_EVENTS

    def event_text(self, event: Json) -> str:
        return event["delta"] if event["type"] == "response.output_text.delta" else ""

    def join_events(self, events: Sequence[Json]) -> Json | None:
        return (
            dict(events[-1]["response"]) if events and events[-1]["type"] in _LAST_EVENTS else None
        )

    def error_events(self, error: JobError, first: Json | None, sent_count: int) -> list[Json]:
        """Clients differ in which of these two events they read.

        The `openai` package raises an exception only for an event that has the field `error`.
        """
        fields = error.model_dump(exclude={"status"})
        response = (first or {}).get("response") or {"object": "response", "output": []}
        failed = response | {
            "status": "failed",
            "error": error.model_dump(include={"code", "message"}),
        }
        return [
            fields | {"type": "error", "error": fields, "sequence_number": sent_count},
            {"type": "response.failed", "response": failed, "sequence_number": sent_count + 1},
        ]
