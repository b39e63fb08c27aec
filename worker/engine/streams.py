"""Checks each chunk or event of a streamed reply, passes it on, and builds the whole answer."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import orjson

from shared import Json
from shared.endpoints import ADAPTERS
from shared.endpoints.choices import is_aborted
from shared.endpoints.event_stream import EventStreamAdapter
from shared.models.job import Request
from shared.models.outcome import Outcome, Succeeded
from worker.engine import errors
from worker.engine.chunk_merger import ChunkMerger
from worker.engine.reply_checks import check_chunk, outcome_of, parse_object

# Takes the choices of one or more chunks, the rest of their fields, and the usage so far if the
# answer can continue.
OnChoices = Callable[[list[Json], Json, Json | None], None]
# Takes named events, and the text that they add to the answer.
OnEvents = Callable[[list[Json], str], None]

# The chunks up to an answer's first token: a chat's role, and that token.
OPENING_CHUNKS = 2

_DONE = b"[DONE]"
_ENDED_EARLY = errors.bad_answer("The engine's stream ended early.")
# What the adapters and the merger raise if a field is missing or has the wrong type.
_SHAPE_ERRORS = (LookupError, TypeError, AttributeError, ValueError)


@dataclass(slots=True)
class _Chunk:
    choices: list[Json]
    envelope: Json
    usage: Json | None
    is_text: bool  # Every entry of `choices` only adds text to choice 0, and none ends the answer.


class ChoiceStream:
    """A stream of chunks that have `choices`. It ends with `[DONE]`."""

    def __init__(self, request: Request, on_choices: OnChoices) -> None:
        self.size = 0  # bytes of choices, without the fields that every chunk repeats
        self._request = request
        self._on_choices = on_choices
        self._merger = ChunkMerger(request.endpoint)
        self._held: list[_Chunk] = []  # see `_pass_on`
        self._passed_on = 0  # how many chunks `on_choices` has been given
        self._is_complete = False

    @property
    def has_begun(self) -> bool:
        return self._passed_on >= OPENING_CHUNKS

    def add(self, chunks: list[bytes]) -> Outcome | None:
        """Take in some chunks. Returns an outcome if one of them ends the stream with a failure.

        Consecutive tokens of text are joined, and then handled as one chunk with several choices.
        """
        joined: list[_Chunk] = []
        for data in chunks:
            if data == _DONE:
                self._is_complete = True
                continue
            if (envelope := parse_object(data)) is None:
                return self._add_joined(joined) or errors.MALFORMED
            choices = envelope.pop("choices", None) or []
            usage = envelope.pop("usage", None) if choices and self._request.can_continue else None
            is_text = _is_text(choices)
            if is_text and joined and (last := joined[-1]).is_text and last.envelope == envelope:
                last.choices += choices
                last.usage = usage
            else:
                joined.append(_Chunk(choices, envelope, usage, is_text))
        return self._add_joined(joined)

    def outcome(self) -> Outcome:
        if not self._is_complete:
            return _ENDED_EARLY
        try:
            response = self._merger.response()
        except _SHAPE_ERRORS:
            return errors.MALFORMED
        outcome = outcome_of(self._request, response)
        # Each choice has shown its own finish reason, so no abort is hidden.
        return replace(outcome, may_hide_abort=False) if isinstance(outcome, Succeeded) else outcome

    def _add_joined(self, chunks: list[_Chunk]) -> Outcome | None:
        for chunk in chunks:
            choices, envelope = chunk.choices, chunk.envelope
            if errors.is_error(envelope):
                return errors.reported_error(envelope)
            usage = chunk.usage or envelope.get("usage")
            if failure := check_chunk(self._request.endpoint, {"choices": choices, "usage": usage}):
                return failure
            # Subscribers are not sent an abort, which they might take for the answer's end.
            if not chunk.is_text and is_aborted(choices):
                return errors.ABORTED
            try:
                self._merger.add(choices, envelope)
            except _SHAPE_ERRORS:
                return errors.MALFORMED
            self.size += len(orjson.dumps(choices))
            if choices:
                self._pass_on(chunk)
        return None

    def _pass_on(self, chunk: _Chunk) -> None:
        """Pass a chunk on, but hold a chat's opening role chunk back until its first token.

        A stream that fails before that token has then sent nothing, and can start again on another
        engine without its caller noticing.
        """
        self._held.append(chunk)
        if chunk.is_text or not all(map(_is_only_a_role, chunk.choices)):
            for each in self._held:
                self._on_choices(each.choices, each.envelope, each.usage)
            self._passed_on += len(self._held)
            self._held.clear()


class EventStream:
    """A stream of named events. `EventStreamAdapter.is_start_or_end` says which are held."""

    def __init__(self, request: Request, adapter: EventStreamAdapter, on_events: OnEvents) -> None:
        self.size = 0
        self._request = request
        self._adapter = adapter
        self._on_events = on_events
        self._events: list[Json] = []
        self._passed_on = 0  # how many of `_events`
        self._calls = 0  # of `on_events`

    @property
    def has_begun(self) -> bool:
        return self._calls >= OPENING_CHUNKS

    def add(self, events: list[bytes]) -> Outcome | None:
        """Take in some events. Returns an outcome if one of them ends the stream with a failure."""
        return next(filter(None, map(self._add_one, events)), None)

    def _add_one(self, data: bytes) -> Outcome | None:
        if data == _DONE:  # Older versions of vLLM send this after `message_stop`.
            return None
        if (event := parse_object(data)) is None:
            return errors.MALFORMED
        if errors.is_error(event):
            return errors.reported_error(event)
        try:
            # The name goes into a line of the client's stream, so it must not have a line break.
            is_valid, text = event["type"].isprintable(), self._adapter.event_text(event)
        except _SHAPE_ERRORS:
            return errors.MALFORMED
        if not is_valid or not isinstance(text, str):
            return errors.MALFORMED
        self.size += len(data)
        self._events.append(event)
        if not self._adapter.is_start_or_end(event):
            self._on_events(self._events[self._passed_on :], text)
            self._passed_on, self._calls = len(self._events), self._calls + 1
        return None

    def outcome(self) -> Outcome:
        try:
            response = self._adapter.join_events(self._events)
        except _SHAPE_ERRORS:
            return errors.MALFORMED
        outcome = outcome_of(self._request, response) if response else _ENDED_EARLY
        if isinstance(outcome, Succeeded):
            may_hide_abort = outcome.may_hide_abort and not self._adapter.stream_shows_aborts
            held = self._events[self._passed_on :]
            return replace(outcome, last_events=held, may_hide_abort=may_hide_abort)
        return outcome


Stream = ChoiceStream | EventStream


def stream_for(request: Request, on_choices: OnChoices, on_events: OnEvents) -> Stream:
    if isinstance(adapter := ADAPTERS[request.endpoint], EventStreamAdapter):
        return EventStream(request, adapter, on_events)
    return ChoiceStream(request, on_choices)


def _is_text(choices: list[Json]) -> bool:
    try:
        (choice,) = choices
        text = choice["delta"]["content"] if "delta" in choice else choice["text"]
        return bool(text) and not choice["index"] and not choice.get("finish_reason")
    except _SHAPE_ERRORS:
        return False


def _is_only_a_role(choice: Json) -> bool:
    delta = choice.get("delta")
    if not isinstance(delta, dict) or not delta.get("role") or choice.get("finish_reason"):
        return False
    return not any(value for field, value in delta.items() if field != "role")
