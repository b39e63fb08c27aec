"""What /v1/messages and /v1/responses have in common: they stream named events, and no `choices`.

Each event is a JSON object whose `type` is its name. Stoker relays the events as they came.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from shared import Json
from shared.endpoints.adapter import Adapter
from stoker.wire.error import JobError


class EventStreamAdapter(Adapter, ABC):
    can_stream = True
    stream_shows_aborts = False  # True if `may_hide_abort` holds only for unstreamed answers

    @abstractmethod
    def is_start_or_end(self, event: Json) -> bool:
        """Whether the event only opens or closes the answer, or a part of it.

        vLLM sends such events even when it aborts. So the worker holds each one back until more of
        the answer follows, or until the whole answer is known to be good.
        """

    @abstractmethod
    def event_text(self, event: Json) -> str:
        """The text that the event adds to the answer, without reasoning or tool calls."""

    @abstractmethod
    def join_events(self, events: Sequence[Json]) -> Json | None:
        """The response that an unstreamed request gets, or None if the stream ended early.

        A malformed event may raise LookupError, TypeError or AttributeError.
        """

    @abstractmethod
    def error_events(self, error: JobError, first: Json | None, sent_count: int) -> list[Json]:
        """The events that end a failed stream. `first` is the first event that was sent, if any."""
