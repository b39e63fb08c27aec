"""Publishes the new tokens of all of a worker's jobs to Redis, as deltas.

One Redis call carries every delta that is due, and the next call starts when it returns.
worker/engine/pacing.py decides how many tokens a delta gathers.
"""

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

from shared import Json
from shared.endpoints.choices import new_text
from shared.errors import StoreError
from shared.logs import RateLimitedLog
from shared.models.ids import partition_of
from shared.store import Store
from shared.store.claims import Claim
from shared.store.event_log import Entry, EventLog
from shared.waiting import retry_until_available
from stoker.wire.event import Delta

MAX_BUFFERS_PER_CALL = 256
# One call takes two deltas of a buffer, so that a chat's role and its first token go out together.
MAX_DELTAS_PER_BUFFER = 2
# A delta's text passes through a Lua script, so longer text is split over several deltas.
MAX_DELTA_CHARS = 4_096


@dataclass(slots=True)
class _PendingDelta:
    """Consecutive chunks with the same envelope (the fields around `choices`), merged."""

    envelope: Json | None  # None if it is the same as that of the previous delta
    choices: list[Json]
    text: str
    usage: Json | None = None
    token_ids: str = ""
    events: list[Json] = field(default_factory=list)  # in place of `choices`, on some routes


class DeltaBuffer:
    """The deltas of one attempt that have not been published yet."""

    def __init__(self, claim: Claim, on_refused: Callable[[], None]) -> None:
        self.seq = claim.seq  # of the last delta that was taken for publishing
        self.partition = partition_of(claim.job_id)
        self.chunk_count = 0
        self.pending: deque[_PendingDelta] = deque()
        self.flushed = asyncio.Event()  # set while no delta is pending or on its way to Redis
        self.flushed.set()
        self.on_refused = on_refused  # called if the claim is lost, or the event log has a gap
        self._claim = claim
        self._envelope: Json | None = None

    def add(self, choices: list[Json], envelope: Json, usage: Json | None, token_ids: str) -> None:
        """Add a chunk of the engine's stream, merged into the last pending delta if possible."""
        self.chunk_count += len(choices)
        changed, self._envelope = envelope != self._envelope, envelope
        if changed or not self.pending:
            self.pending.append(_PendingDelta(envelope if changed else None, [], ""))
        last = self.pending[-1]
        last.text += (text := new_text(choices))
        last.choices += choices
        last.token_ids += token_ids
        # A token with no text yet, such as half a character, is generated again if the stream is
        # resumed here. So it must not count in the usage.
        if text or choices[-1].get("finish_reason"):
            last.usage = usage
        self.flushed.clear()

    def add_events(self, events: list[Json], text: str) -> None:
        """Add named events of the engine's stream to the last pending delta."""
        self.chunk_count += 1
        if not self.pending:
            self.pending.append(_PendingDelta(None, [], ""))
        last = self.pending[-1]
        last.text += text
        last.events += events
        self.flushed.clear()

    def pop_entry(self) -> Entry:
        """Take the oldest pending delta, and give it the next sequence number."""
        first = self.pending.popleft()
        if rest := first.text[MAX_DELTA_CHARS:]:
            self.pending.appendleft(_PendingDelta(None, [], rest, first.usage, first.token_ids))
        self.seq += 1
        delta = Delta(
            job_id=self._claim.job_id,
            seq=self.seq,
            text=first.text[:MAX_DELTA_CHARS],
            choices=first.choices,
            events=first.events,
            envelope=first.envelope,
            usage=None if rest else first.usage,
        )
        return Entry(self._claim, delta, "" if rest else first.token_ids)


@dataclass(slots=True)
class _Outbox:
    due: dict[DeltaBuffer, None] = field(default_factory=dict)  # an ordered set
    has_due: asyncio.Event = field(default_factory=asyncio.Event)


class Publisher:
    """Publishes to each partition separately, so a shard that is down delays only its streams."""

    def __init__(self) -> None:
        self._outboxes = defaultdict[int, _Outbox](_Outbox)
        self._errors = RateLimitedLog(logging.getLogger(__name__), "Publishing tokens")

    def schedule(self, buffer: DeltaBuffer) -> None:
        """Publish a buffer that has just got a chunk."""
        outbox = self._outboxes[buffer.partition]
        outbox.due[buffer] = None
        outbox.has_due.set()

    async def run(self, store: Store) -> None:
        """Publish the deltas of one partition."""
        outbox = self._outboxes[store.partition]
        while True:
            await outbox.has_due.wait()
            outbox.has_due.clear()
            while outbox.due:
                await self._publish_due(outbox, store.event_log)

    async def _publish_due(self, outbox: _Outbox, event_log: EventLog) -> None:
        """Publish the next deltas of the buffers that have been due longest, in one call."""
        due = list(islice(outbox.due, MAX_BUFFERS_PER_CALL))
        for buffer in due:
            del outbox.due[buffer]
        # A buffer is listed once for each of its deltas in this call.
        buffers = [each for each in due for _ in islice(each.pending, MAX_DELTAS_PER_BUFFER)]
        if not buffers:
            return
        entries = [buffer.pop_entry() for buffer in buffers]
        try:
            accepted = await retry_until_available(lambda: event_log.append(entries))
        except StoreError as error:  # These jobs are requeued, and resume from their logs.
            self._errors.error(error)
            accepted = [False] * len(entries)
        # If a buffer's first delta is refused, so is its second.
        for buffer, is_accepted in dict(zip(buffers, accepted, strict=True)).items():
            if not is_accepted:
                buffer.pending.clear()
                buffer.on_refused()
            if not buffer.pending:
                buffer.flushed.set()
            else:
                outbox.due[buffer] = None
