"""Sends the new tokens of all of a worker's jobs to Redis.

One call carries whatever has gathered, and the next starts when that one returns. Batching so
grows with the load, and costs an idle worker no delay.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from shared.errors import UnavailableError
from shared.events import Delta
from shared.jobs import Json
from shared.store.claims import Claim
from shared.store.events import Events
from worker.engine.answer import new_text

RETRY_DELAY = 0.25
# Bounds on one call, and on the text of one delta, which does pass through Lua.
MAX_DELTAS = 256
MAX_TEXT = 4_096


@dataclass(slots=True)
class _Unsent:
    """Chunks that share an envelope, and so can go as one delta."""

    envelope: Json | None
    choices: list[Json]
    text: str


class Stream:
    """The deltas of one attempt that are still to be sent."""

    def __init__(self, claim: Claim, on_refused: Callable[[], None]) -> None:
        self.claim = claim
        self.sent = asyncio.Event()
        self.sent.set()
        self._on_refused = on_refused
        self._seq = claim.seq
        self._unsent: deque[_Unsent] = deque()
        self._envelope: Json | None = None

    @property
    def has_begun(self) -> bool:
        return self._envelope is not None

    @property
    def has_more(self) -> bool:
        return bool(self._unsent)

    def add(self, choices: list[Json], envelope: Json) -> None:
        changed, self._envelope = envelope != self._envelope, envelope
        if changed or not self._unsent:
            self._unsent.append(_Unsent(envelope if changed else None, [], ""))
        self._unsent[-1].text += new_text(choices)
        self._unsent[-1].choices += choices
        self.sent.clear()

    def next_delta(self) -> Delta:
        unsent = self._unsent.popleft()
        if rest := unsent.text[MAX_TEXT:]:
            self._unsent.appendleft(_Unsent(None, [], rest))
        self._seq += 1
        return Delta(
            job_id=self.claim.job_id,
            seq=self._seq,
            text=unsent.text[:MAX_TEXT],
            choices=unsent.choices,
            envelope=unsent.envelope,
        )

    def refuse(self) -> None:
        self._unsent.clear()
        self._on_refused()


class Publisher:
    def __init__(self, events: Events) -> None:
        self._events = events
        self._due: deque[Stream] = deque()
        self._wake = asyncio.Event()

    def publish(self, stream: Stream, choices: list[Json], envelope: Json) -> None:
        if stream.sent.is_set():
            self._due.append(stream)
            self._wake.set()
        stream.add(choices, envelope)

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            while self._due:
                streams = [self._due.popleft() for _ in range(min(len(self._due), MAX_DELTAS))]
                for stream, accepted in zip(streams, await self._append(streams), strict=True):
                    if not accepted:
                        stream.refuse()
                    if stream.has_more:
                        self._due.append(stream)
                    else:
                        stream.sent.set()

    async def _append(self, streams: list[Stream]) -> list[bool]:
        deltas = [(stream.claim, stream.next_delta()) for stream in streams]
        while True:
            try:
                return await self._events.append(deltas)
            except UnavailableError:  # The heartbeat logs the outage.
                await asyncio.sleep(RETRY_DELAY)
