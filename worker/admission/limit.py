"""Finds how many sequences an engine can run. No I/O, and time is passed in.

vLLM does not publish its capacity, which may be set by slots, KV cache or prefill, and changes
with the workload. But while a request waits inside the engine, the engine is full. So the aim is a
short queue there: the *limit* is what the engine serves plus a *margin*, which doubles while
nothing waits and halves while the queue persists. The *ceiling* is what the engine served when it
was last full.
"""

import math
from dataclasses import replace
from enum import Enum, auto

from worker.engine.metrics import EngineMetrics
from worker.engine.stats import EngineStats, Progress

# Small enough not to flood the smallest engine for long.
INITIAL_LIMIT = 8
# The margin grows to this share of the running batch, or to this many sequences if that is more.
# The cap bounds the overshoot. With it, reaching 1,024 takes about thirty samples.
MAX_MARGIN_SHARE = 1 / 8
MAX_SMALL_MARGIN = 8
MIN_MARGIN = 2
# From a sequence's end until its replacement reaches vLLM's scheduler: two steps of a GPU.
REFILL_SECONDS = 0.1
# Embeddings and one-token jobs start and end between two samples, unseen by the gauges. So up
# to this many seconds of completed sequences are added to the running gauge.
UNSEEN_SECONDS = 0.5
# vLLM reserves no KV cache for answers to grow into. For this long after it has preempted a
# request, the limit aims at this cache usage.
PREEMPTION_MEMORY_SECONDS = 30.0
TARGET_CACHE_USAGE = 0.98
# The limit is RISING if one sample raises it by this factor.
MIN_RISE = 1.03
# A ceiling is trusted for this long after the engine was full, then explored for as long again, and
# then forgotten.
CEILING_MEMORY_SECONDS = 10.0
# A ceiling that exploring has found unchanged is probably vLLM's --max-num-seqs. Interactive jobs
# cannot be preempted once they stream, so they test such a ceiling only after this long.
STABLE_CEILING_MEMORY_SECONDS = 120.0


class LimitState(Enum):
    RISING = auto()  # Nothing waits in the engine, and the last sample raised the limit.
    STEADY = auto()  # The limit has stopped rising, but the engine is not known to be full.
    FULL = auto()  # Requests wait in the engine, or its KV cache is full. The ceiling is trusted.
    EXPLORING = auto()  # The ceiling is old. Background jobs slowly pass it, to test it.


class Limit:
    def __init__(self, stats: EngineStats) -> None:
        self.value = INITIAL_LIMIT
        self.is_engine_shared = False  # with other workers or clients
        self.deferred = 0  # sequences in flight that take no slot yet; see deferral.py
        self._stats = stats
        self._state = LimitState.RISING  # as of the last sample
        self._margin: float = MAX_SMALL_MARGIN
        self.last_capacity = 0  # the sequences that the engine served at the last sample
        self._ceiling = 0
        self._full_at = -math.inf
        self._ceiling_when_full = self._stable_ceiling = 0

    def state(self, now: float) -> LimitState:
        is_exploring = 0 < self.ceiling_overdue_seconds(now) < CEILING_MEMORY_SECONDS
        return LimitState.EXPLORING if is_exploring else self._state

    def ceiling(self, now: float) -> int | None:
        """What the engine served when it was last full, or None unless that was recent."""
        return self._ceiling if self.ceiling_overdue_seconds(now) < CEILING_MEMORY_SECONDS else None

    def stable_ceiling(self, now: float) -> int | None:
        """The ceiling, if exploring has found it unchanged. Such a ceiling is kept for longer."""
        is_recent = now - self._full_at < STABLE_CEILING_MEMORY_SECONDS
        return self._ceiling if is_recent and self._ceiling == self._stable_ceiling else None

    def ceiling_overdue_seconds(self, now: float) -> float:
        """How long ago the ceiling ceased to be trusted, or 0 while it is trusted."""
        return max(0, now - self._full_at - CEILING_MEMORY_SECONDS)

    def cut_to(self, sequences: int) -> None:
        self.value = max(1, min(self.value, sequences))

    def update(
        self,
        progress: Progress,
        in_flight: int,
        deferred: int,
        completions_per_second: float,
        now: float,
    ) -> None:
        """Move the limit after a sample of the metrics. `deferred` requests are added on top."""
        before = replace(progress.before, waiting=max(0, progress.before.waiting - self.deferred))
        after = replace(progress.after, waiting=progress.after.waiting - deferred)
        self.deferred = min(deferred, in_flight)
        in_flight -= self.deferred
        unseen = completions_per_second * UNSEEN_SECONDS
        served = min(in_flight - after.waiting, after.running + unseen)
        own_running = min(served, after.running)
        in_transit = completions_per_second * REFILL_SECONDS
        # `served` includes requests in transit. Where the gauge sees most of the work, the gauge
        # makes the better ceiling: with a ceiling one too high, interactive jobs would wait. The
        # gauge misses sequences that have just ended, so those are added if there are many.
        by_gauge = min(served, after.running + (in_transit if in_transit > MIN_MARGIN else 0))
        capacity = max(1, round(by_gauge if unseen < after.running / 4 else served))
        self.is_engine_shared = after.running + after.waiting > in_flight + MIN_MARGIN

        self._adjust_margin_and_ceiling(before, after, own_running, capacity, now)
        margin = max(self._margin, MIN_MARGIN + in_transit)
        self._move_to(int(served + margin) + self.deferred, after.waiting, now)
        if after.kv_usage and now - self._stats.preempted_at < PREEMPTION_MEMORY_SECONDS:
            fitting = max(1, round(capacity * TARGET_CACHE_USAGE / after.kv_usage))
            if fitting + self.deferred < self.value:
                self.value, self._ceiling = fitting + self.deferred, fitting
                self._state, self._full_at = LimitState.FULL, now

    def _adjust_margin_and_ceiling(
        self,
        before: EngineMetrics,
        after: EngineMetrics,
        own_running: float,
        capacity: int,
        now: float,
    ) -> None:
        # A burst also waits for a step or two, for its prefill, but then the running batch grows.
        is_queue_stuck = before.waiting and after.running <= before.running
        is_confirmed = self.state(now) is LimitState.EXPLORING and after.running <= self._ceiling
        # Below a trusted ceiling, an empty queue shows only that the headroom is being kept.
        may_have_capacity = self.ceiling_overdue_seconds(now) or after.running >= self._ceiling
        if after.waiting and (is_queue_stuck or is_confirmed):
            if self.ceiling_overdue_seconds(now):
                is_unchanged = self._ceiling == self._ceiling_when_full
                self._stable_ceiling = self._ceiling if is_unchanged else 0
            self._margin, self._full_at = max(self._margin / 2, MIN_MARGIN), now
            if is_queue_stuck:
                # The larger of two samples: the gauge dips when several requests end in one step.
                self._ceiling = max(capacity, self.last_capacity)
            self._ceiling_when_full = self._ceiling
        elif not after.waiting and may_have_capacity:
            self._margin = min(self._margin * 2, max_margin(own_running))
        self._ceiling, self.last_capacity = max(self._ceiling, int(own_running)), capacity

    def _move_to(self, limit: int, waiting: float, now: float) -> None:
        """Set the state and the limit. The limit falls only while requests wait in the engine."""
        if waiting and not self.ceiling_overdue_seconds(now):
            self._state = LimitState.FULL
        elif not waiting and limit > self.value * MIN_RISE:
            self._state = LimitState.RISING
        else:
            self._state = LimitState.STEADY
        self.value = max(limit, 1 if waiting else self.value)


def max_margin(running: float) -> float:
    return max(MAX_SMALL_MARGIN, running * MAX_MARGIN_SHARE)
