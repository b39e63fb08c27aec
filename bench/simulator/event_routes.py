"""The wire formats of /v1/messages and /v1/responses. As in vLLM, each request runs as a chat.

The answers are plain text. These routes' tools and thinking are tested on real vLLM.
"""

from abc import ABC, abstractmethod

import orjson

from bench.simulator import text
from bench.simulator.wire import Exchange
from shared import Json
from stoker.wire.endpoint import Endpoint


class _EventExchange(Exchange, ABC):
    last_frames = b""

    def __init__(
        self, messages: object, limit: object, body: Json, models: list[str], max_len: int
    ) -> None:
        fields = {name: body[name] for name in ("model", "stream", "temperature") if name in body}
        chat = fields | {"messages": messages, "max_tokens": limit}
        super().__init__(Endpoint.CHAT, chat, models, max_len)
        self._tokens: list[str] = []
        self._is_aborted = False

    def frame(self, chunk: Json) -> bytes:
        return b"event: %b\ndata: %b\n\n" % (chunk["type"].encode(), orjson.dumps(chunk))

    def abort_chunks(self) -> list[Json]:
        self._is_aborted = True
        return []

    def response(self, finish_reason: str | None = None) -> Json:
        self._is_aborted = bool(finish_reason)
        for position in range(self.length):
            self._next_token(position)
        return self._answer()

    @abstractmethod
    def _answer(self) -> Json: ...

    def _next_token(self, position: int) -> str:
        self._tokens.append(text.token(self.prompts[0], 0, position))
        return self._tokens[-1]

    def _token_counts(self) -> Json:
        return {
            "input_tokens": self._input_tokens(self.prompts[0]),
            "output_tokens": len(self._tokens),
        }


class MessagesExchange(_EventExchange):
    def __init__(self, body: Json, models: list[str], max_len: int) -> None:
        messages = body.get("messages")
        if isinstance(messages, list) and body.get("system"):
            messages = [{"role": "system", "content": body["system"]}, *messages]
        super().__init__(messages, body.get("max_tokens"), body, models, max_len)

    def opening_chunks(self) -> list[Json]:
        block = {"type": "text", "text": ""}
        return [
            {
                "type": "message_start",
                "message": self._answer() | {"content": [], "stop_reason": None},
            },
            {"type": "content_block_start", "content_block": block, "index": 0},
        ]

    def chunk(self, index: int, position: int) -> Json:
        delta = {"type": "text_delta", "text": self._next_token(position)}
        return {"type": "content_block_delta", "delta": delta, "index": 0}

    def closing_chunks(self) -> list[Json]:
        delta = {"stop_reason": self._answer()["stop_reason"], "stop_sequence": None}
        return [
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": delta, "usage": self._token_counts()},
            {"type": "message_stop"},
        ]

    def error_chunks(self, error: Json) -> list[Json]:
        kind = "overloaded_error" if error["code"] == 503 else "internal_error"
        return [{"type": "error", "error": {"type": kind, "message": error["message"]}}]

    def _answer(self) -> Json:
        stop_reason = "max_tokens" if self._limit else "end_turn"
        return {
            "id": self._id,
            "type": "message",
            "role": "assistant",
            "content": [{"type": "text", "text": "".join(self._tokens)}],
            "model": self.model,
            "stop_reason": None if self._is_aborted else stop_reason,
            "usage": self._token_counts(),
        }


class ResponsesExchange(_EventExchange):
    def __init__(self, body: Json, models: list[str], max_len: int) -> None:
        given = body.get("input")
        messages = [{"role": "user", "content": given}] if isinstance(given, str) else given
        super().__init__(messages, body.get("max_output_tokens"), body, models, max_len)
        self._sequence_number = -1
        self._place = {"item_id": f"msg_{self._id[-16:]}", "output_index": 0, "content_index": 0}

    def frame(self, chunk: Json) -> bytes:
        self._sequence_number += 1
        chunk["sequence_number"] = self._sequence_number
        return super().frame(chunk)

    def opening_chunks(self) -> list[Json]:
        response: Json = self._answer() | {"status": "in_progress", "output": [], "usage": None}
        item = self._item() | {"content": [], "status": "in_progress"}
        return [
            {"type": "response.created", "response": response},
            {"type": "response.in_progress", "response": response},
            {"type": "response.output_item.added", "output_index": 0, "item": item},
            {"type": "response.content_part.added", "part": self._part(), **self._place},
        ]

    def chunk(self, index: int, position: int) -> Json:
        token = self._next_token(position)
        return {"type": "response.output_text.delta", "delta": token, "logprobs": [], **self._place}

    def closing_chunks(self) -> list[Json]:
        part = self._part()
        return [
            {
                "type": "response.output_text.done",
                "text": part["text"],
                "logprobs": [],
                **self._place,
            },
            {"type": "response.content_part.done", "part": part, **self._place},
            {"type": "response.output_item.done", "output_index": 0, "item": self._item()},
            {"type": "response.completed", "response": self._answer()},
        ]

    def error_chunks(self, error: Json) -> list[Json]:
        """vLLM has no error event on this route. The stream only ends."""
        return []

    def _part(self) -> Json:
        return {"type": "output_text", "text": "".join(self._tokens), "annotations": []}

    def _item(self) -> Json:
        item = {"id": self._place["item_id"], "type": "message", "role": "assistant"}
        return item | {"content": [self._part()], "status": "completed"}

    def _answer(self) -> Json:
        """As in vLLM, an aborted response is `completed`."""
        status = "incomplete" if self._limit and not self._is_aborted else "completed"
        head = {"id": f"resp_{self._id[-16:]}", "object": "response", "model": self.model}
        usage = self._token_counts()
        usage["total_tokens"] = sum(usage.values())
        return head | {"status": status, "output": [self._item()], "usage": usage}


def exchange_for(endpoint: Endpoint, body: Json, models: list[str], max_len: int) -> Exchange:
    if endpoint is Endpoint.MESSAGES:
        return MessagesExchange(body, models, max_len)
    if endpoint is Endpoint.RESPONSES:
        return ResponsesExchange(body, models, max_len)
    return Exchange(endpoint, body, models, max_len)
