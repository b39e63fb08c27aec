"""Keeps some slots and KV cache free for interactive jobs. No I/O, and time is passed in.

vLLM never displaces a running request, so on a full engine a new interactive job would wait until
some answer ends. Background jobs therefore stay a little under the ceiling. For example, with a
ceiling of 100 they may fill 96 slots, and the other 4 are the *headroom*.

Where several keys or end users send interactive jobs, those who already have some running stay
under the headroom too, which leaves it to a *newcomer*.
"""

import math
from collections.abc import Iterator

from worker.admission.in_flight import InFlight, InFlightJob
from worker.admission.limit import Limit, max_margin
from worker.engine.stats import EngineStats

HEADROOM_SHARE = 0.04
# The share of the KV cache that background jobs leave free. Answers grow into it too, and a request
# that vLLM has preempted for lack of cache would go before a new interactive job.
CACHE_HEADROOM_SHARE = 0.07
# The headroom and the prefill throttle stay in force for this long after an interactive job.
INTERACTIVE_MEMORY_SECONDS = 30.0
# While the ceiling is explored, background jobs gain one more headroom's worth of slots in this
# time. If they came all at once, their prompts would delay the next interactive job.
EXPLORE_STEP_SECONDS = 1.0


class Headroom:
    def __init__(
        self, in_flight: InFlight, limit: Limit, stats: EngineStats, max_running: int | None
    ) -> None:
        self._stats = stats
        self._in_flight = in_flight
        self._limit = limit
        self._max_running = max_running

    def background_limit(self, now: float) -> float:
        """The number of sequences in flight at which only interactive jobs may still start."""
        limit = self._cache_limit(now)
        if (ceiling := self._limit.ceiling(now)) and self._is_needed(ceiling, now):
            explore_steps = self._limit.ceiling_overdue_seconds(now) / EXPLORE_STEP_SECONDS
            limit = min(
                limit,
                _minus_headroom(ceiling) + math.ceil(_headroom_slots(ceiling) * explore_steps),
            )
        limit += self._limit.deferred
        if self._max_running and self._is_needed(self._max_running, now):
            limit = min(limit, _minus_headroom(self._max_running))
        return limit

    def interactive_limit(self, now: float) -> float:
        """The number of sequences in flight at which only a newcomer's job may still start."""
        limit = self.background_limit(now)
        if ceiling := self._limit.stable_ceiling(now):
            return min(limit, _minus_headroom(ceiling) + self._limit.deferred)
        return limit

    def occupants(self, now: float) -> Iterator[tuple[str, InFlightJob]]:
        """The preemptible jobs that take up the headroom or wait beyond it, newest first."""
        ceiling = self._limit.ceiling(now)
        # On a shared engine, a slot that this worker freed would go to another client's request.
        if not ceiling or self._limit.is_engine_shared:
            return
        older = self._in_flight.sequences
        # If the ceiling has just fallen, many more jobs are beyond it, and most are far along.
        allowance = _headroom_slots(ceiling) + max_margin(ceiling) + self._limit.deferred
        for job_id, job in self._in_flight.newest_first():
            older -= job.sequences
            allowance -= job.sequences if job.is_preemptible else 0
            if older < _minus_headroom(ceiling) or allowance < 0:
                return
            if job.is_preemptible:
                yield job_id, job

    def waiting_interactive(self, now: float) -> Iterator[tuple[str, InFlightJob]]:
        """The interactive jobs that wait beyond the ceiling, newest first, except newcomers'."""
        if not (ceiling := self._limit.ceiling(now)) or self._limit.is_engine_shared:
            return
        older = self._in_flight.sequences
        for job_id, job in self._in_flight.newest_first():
            if older <= ceiling:
                return
            if job.is_interactive and not job.is_newcomer and job.pending_tokens:
                yield job_id, job
            older -= 0 if job.is_newcomer else job.sequences

    def _cache_limit(self, now: float) -> float:
        """How many sequences like those now running would leave the cache's headroom free."""
        usage = self._stats.metrics and self._stats.metrics.kv_usage
        running = self._limit.last_capacity
        if not usage or usage < 1 / 2 or not self._is_needed(max(1, running), now):
            return math.inf
        return max(1, round(running * (1 - CACHE_HEADROOM_SHARE) / usage))

    def _is_needed(self, ceiling: int, now: float) -> bool:
        """Whether there was an interactive job recently.

        On a small engine, one whole slot is more than HEADROOM_SHARE, so it is kept for a shorter
        time. With 8 slots it is 12.5% of the engine, and is kept for 9.6 s.
        """
        seconds = INTERACTIVE_MEMORY_SECONDS * HEADROOM_SHARE * ceiling / _headroom_slots(ceiling)
        return self._in_flight.seconds_since_interactive(now) < seconds


def has_recent_interactive(in_flight: InFlight, now: float) -> bool:
    return in_flight.seconds_since_interactive(now) < INTERACTIVE_MEMORY_SECONDS


def is_nearly_full(in_flight: int, ceiling: int) -> bool:
    """Whether `in_flight` is within two headrooms of the ceiling. Some have always just ended."""
    return in_flight >= max(1, ceiling - 2 * _headroom_slots(ceiling))


def _headroom_slots(ceiling: int) -> int:
    return math.ceil(ceiling * HEADROOM_SHARE)


def _minus_headroom(ceiling: int) -> int:
    return max(1, ceiling - _headroom_slots(ceiling))
