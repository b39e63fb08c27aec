"""Turns the deltas of a request's jobs back into the stream that vLLM would have sent. No I/O."""

from api import errors
from api.http import sse
from api.proxy.fan_out import Subrequest
from shared import Json
from shared.endpoints import ADAPTERS
from shared.endpoints.event_stream import EventStreamAdapter
from shared.errors import StokerError
from stoker.wire.endpoint import Endpoint

# The fields that are the same in every chunk of a stream, whichever job the chunk came from.
IDENTITY = ("id", "object", "created", "model")
# The fields that vLLM sends only at the end of a stream.
_TOTALS = ("usage", "system_fingerprint", "metrics")


class ChoiceFrames:
    """A stream of chunks that have `choices`."""

    def __init__(self, endpoint: Endpoint, body: Json) -> None:
        self._path = endpoint
        # A job always asks vLLM for usage. The caller gets usage only if the caller asked too.
        self._wants_usage = ADAPTERS[endpoint].asks_for_stream_usage(body)
        self._identity: Json = {}
        self._held: list[Json] = []

    def encode_delta(self, delta: Json, envelope: Json, subrequest: Subrequest) -> bytes:
        """One chunk for each choice of a delta.

        A chunk with a finish reason is held back until the next call. It may be the stream's last
        chunk, to which `closing` adds the system fingerprint.
        """
        if not (choices := delta["choices"]):
            return b""
        if not self._identity:
            self._identity = {field: envelope[field] for field in IDENTITY if field in envelope}
        envelope = envelope | self._identity
        if not self._wants_usage:
            envelope.pop("usage", None)
        chunks = self._held + [envelope | {"choices": [subrequest.renumbered(c)]} for c in choices]
        self._held = [chunks.pop()] if choices[-1].get("finish_reason") else []
        return sse.frames_of(chunks)

    def closing(self, response: Json) -> bytes:
        """The stream's last frames, given the whole response."""
        chunks = self._held
        totals = {field: response[field] for field in _TOTALS if response.get(field)}
        if self._wants_usage:
            usage = totals.get("usage", {})
            totals["usage"] = {field: each for field, each in usage.items() if each is not None}
            chunks = [*chunks, self._identity | {"choices": []} | totals]
        elif fingerprint := totals.get("system_fingerprint"):
            chunks = [chunk | {"system_fingerprint": fingerprint} for chunk in chunks]
        return sse.frames_of(chunks) + sse.DONE

    def error(self, failure: StokerError) -> bytes:
        return sse.frames_of([errors.as_body(failure, self._path)]) + sse.DONE


class EventFrames:
    """A stream of named events, which are relayed as they came."""

    def __init__(self, adapter: EventStreamAdapter) -> None:
        self._adapter = adapter
        self._first: Json | None = None
        self._sent_count = 0

    def encode_delta(self, delta: Json, envelope: Json, subrequest: Subrequest) -> bytes:
        if events := delta["events"]:
            self._first = self._first or events[0]
            self._sent_count += len(events)
        return sse.named_frames_of(events)

    def closing(self, response: Json) -> bytes:
        return b""

    def error(self, failure: StokerError) -> bytes:
        events = self._adapter.error_events(failure.error, self._first, self._sent_count)
        return sse.named_frames_of(events)


def frames_for(endpoint: Endpoint, body: Json) -> ChoiceFrames | EventFrames:
    if isinstance(adapter := ADAPTERS[endpoint], EventStreamAdapter):
        return EventFrames(adapter)
    return ChoiceFrames(endpoint, body)
