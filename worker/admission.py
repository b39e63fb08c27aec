"""Decides how much work the engine should be given now. No I/O, and time is passed in.

It counts the worker's own work, so room appears the moment a job ends. Samples of the engine's
load lag, so they only move the limit and never gate a single job.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from shared.jobs import Priority, Room, Size
from worker.engine.load import Load
from worker.limit import REFILL, UNSEEN, Limit, widest_margin
from worker.rate import Rate
from worker.sampling import SLOW, Sampling

# The limit for an engine that publishes no load, unless --max-running gives one.
BLIND_LIMIT = 64

# vLLM never displaces a running request. So for this many seconds after an interactive job,
# other work stays this far under the ceiling, and the next chat finds a slot free.
INTERACTIVE_MEMORY = 30.0
HEADROOM = 0.04

# Prompt tokens that may wait for prefill: a usual step's budget, plus what the engine gets
# through before a sample tells of it. More would only stand in front of the next chat.
PREFILL_BUDGET = 8_192

FIRST_PAUSE = 0.25
LONGEST_PAUSE = 4.0


@dataclass(slots=True)
class _Held:
    interactive: bool
    sequences: int
    prompt_tokens: int  # 0 once it is taken to be prefilled
    since: float


class Admission:
    def __init__(self, max_running: int | None = None) -> None:
        self.in_flight = 0  # sequences
        self._interactive = 0  # of those
        self._max_running = max_running
        self._held: dict[str, _Held] = {}  # oldest first
        self._unprefilled = 0
        self._limit = Limit()
        self._load: Load | None = Load(running=0, waiting=0)
        self._endings = Rate(memory=1.0)
        self._duration = 1e-3  # of a job, lately
        self._prefill = Rate(memory=1.0)
        self._sampling = Sampling()
        self._interactive_at = -math.inf
        self._pause = 0.0
        self._paused_until = -math.inf

    @property
    def limit(self) -> int:
        if self._load is None:
            return self._max_running or BLIND_LIMIT
        return min(self._limit.value, self._max_running or self._limit.value)

    def room(self, now: float) -> Room:
        if now < self._paused_until:
            return Room(0, 0, 0)
        return Room(self._room_for_chats(now), self._room_for_others(now), self._prefill_room(now))

    def in_the_way(self, can_restart: Callable[[str], bool], now: float) -> list[str]:
        """The jobs to hand back, so that the interactive one just started has a slot at once.

        Only the other work that stands in the headroom gives way, which is the newest. Most of it
        is still waiting inside the engine, and so loses nothing.
        """
        spare = self._in_headroom(now)
        excess = self.in_flight - (self._limit.ceiling(now) or self.in_flight)
        keys = []
        for key, held in reversed(self._held.items()):
            if held.interactive:
                continue
            spare -= held.sequences
            if excess <= 0 or spare < 0:
                break
            if can_restart(key):
                keys.append(key)
                excess -= held.sequences
        return keys

    def start(self, key: str, priority: Priority, size: Size, now: float) -> None:
        interactive = priority is Priority.INTERACTIVE
        self._held[key] = _Held(interactive, size.sequences, size.prompt_tokens, now)
        self._count(self._held[key], size.sequences)
        self._unprefilled += size.prompt_tokens
        if interactive:
            self._interactive_at = now

    def end(self, key: str, now: float, *, answered: bool) -> None:
        if held := self._held.pop(key, None):
            self._count(held, -held.sequences)
            self._unprefilled -= held.prompt_tokens
            if answered:
                self._endings.add(held.sequences, now)
                self._duration += (now - held.since - self._duration) / 8
                self._pause, self._paused_until = 0.0, -math.inf

    def turned_away(self, now: float) -> None:
        """The engine was down or answered 503. Send nothing until a job ends, or for a while."""
        self._limit.cut_to(self.in_flight)
        if now >= self._paused_until:
            self._pause = min(max(FIRST_PAUSE, self._pause * 2), LONGEST_PAUSE)
            self._paused_until = now + self._pause

    def wants_sample(self, now: float) -> bool:
        oldest = next(iter(self._held.values()), None)
        job_seconds = max(self._duration, now - oldest.since) if oldest else 0
        return self._sampling.is_due(now, self._is_seeking(now), self._newest_start(), job_seconds)

    def observe(self, load: Load | None, now: float) -> None:
        previous, self._load = self._load, load
        is_first = self._sampling.changed_at == -math.inf
        self._sampling.note(previous, load, now)
        if load is None or load == previous:
            return
        if previous and not is_first:
            self._prefill.add(max(0, load.prompt_tokens - previous.prompt_tokens), now)
        endings = self._endings_per_second(now)
        self._write_off(self.in_flight - load.running - load.waiting - int(endings * UNSEEN), now)
        self._note_prefilled(self.in_flight - load.running)
        self._limit.update(load, self.in_flight, endings, now)

    def _room_for_chats(self, now: float) -> int:
        room = self.limit - self.in_flight + self._in_headroom(now)
        if self._load and not self._interactive:
            room = max(1, room)  # However far the limit has fallen below the work in flight.
        return min(room, self._max_running - self.in_flight) if self._max_running else room

    def _room_for_others(self, now: float) -> int:
        most = self.limit
        ceilings = [each for each in (self._limit.ceiling(now), self._max_running) if each]
        if ceilings and now - self._interactive_at < INTERACTIVE_MEMORY:
            most = min(most, _less_headroom(min(ceilings)))
        return most - self.in_flight

    def _prefill_room(self, now: float) -> int:
        if self._load is None:
            return 2**31
        ahead = min(now - self._sampling.changed_at, SLOW) + 2 * REFILL
        return PREFILL_BUDGET + int(self._prefill.per_second(now) * ahead) - self._unprefilled

    def _count(self, held: _Held, sequences: int) -> None:
        self.in_flight += sequences
        if held.interactive:
            self._interactive += sequences

    def _in_headroom(self, now: float) -> int:
        """Sequences of other work beyond what it may have while chats are about."""
        ceiling = self._limit.ceiling(now)
        # On an engine that others fill too, a slot that we freed would go to one of theirs.
        if not ceiling or self._limit.is_shared:
            return 0
        others = min(self.in_flight - self._interactive, ceiling + int(widest_margin(ceiling)))
        return max(0, others - _less_headroom(ceiling))

    def _is_seeking(self, now: float) -> bool:
        """Whether only a sample can make more room, and it is likely to."""
        if self._load is None or self.in_flight >= (self._max_running or math.inf):
            return False
        if self._load.waiting and self._limit.ceiling(now):
            return False
        blocked = self.in_flight >= self.limit or self._prefill_room(now) <= 0
        # With brief jobs nothing may ever be seen waiting, and that is no reason to keep looking.
        brief = self._endings_per_second(now) * UNSEEN > self.in_flight / 2
        return blocked and (self._limit.rising or not brief)

    def _endings_per_second(self, now: float) -> float:
        """Jobs of one length end in waves. Little's law keeps a wave from passing for a trend."""
        return min(self._endings.per_second(now), self._limit.value / self._duration)

    def _newest_start(self) -> float:
        return next(reversed(self._held.values())).since if self._held else -math.inf

    def _write_off(self, missing: int, now: float) -> None:
        """The sequences of a job end one by one, and only the gauges tell of that."""
        for held in self._held.values():
            if missing <= 0 or now - held.since < 2 * UNSEEN:
                return
            ended = min(missing, held.sequences - 1)
            held.sequences -= ended
            self._count(held, -ended)
            self._endings.add(ended, now)
            missing -= ended

    def _note_prefilled(self, not_running: int) -> None:
        """vLLM starts requests in order, so those that it is not running are the newest."""
        for held in reversed(self._held.values()):
            if not_running <= 0:
                self._unprefilled -= held.prompt_tokens
                held.prompt_tokens = 0
            not_running -= held.sequences


def _less_headroom(ceiling: int) -> int:
    return max(1, ceiling - math.ceil(ceiling * HEADROOM))
