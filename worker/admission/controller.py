"""Decides how much work the engine should be given now. No I/O, and time is passed in.

The controller counts the worker's own sequences in flight, so capacity appears the moment a job
ends. The engine's metrics lag, so they only move the limit, and never gate a single job.
"""

import math
from collections.abc import Callable
from enum import Enum, auto
from itertools import chain

from shared.models.job import UNLIMITED_TOKENS, Capacity, Size
from shared.settings import READING_SPEED
from stoker.wire.job import Priority
from worker.admission.deferral import MAX_DEFERRAL_SECONDS, DeferralAllowance
from worker.admission.headroom import Headroom, has_recent_interactive, is_nearly_full
from worker.admission.in_flight import InFlight, InFlightJob
from worker.admission.limit import REFILL_SECONDS, UNSEEN_SECONDS, Limit, LimitState
from worker.admission.prefill import PrefillThrottle
from worker.admission.sampling import USUAL_SAMPLE_SECONDS, sample_gap
from worker.engine.metrics import EngineMetrics
from worker.engine.stats import EngineStats
from worker.moving_average import Rate

# The limit for an engine that publishes no metrics, unless --max-running is set.
LIMIT_WITHOUT_METRICS = 64
# The prompt tokens that may wait for prefill are one step's budget, plus what the engine prefills
# between two samples. More would only delay the next interactive job.
PREFILL_BUDGET_TOKENS = 8_192
# The pause after the engine rejects a job doubles with each rejection, within these bounds.
MIN_BACKOFF_SECONDS = 0.25
MAX_BACKOFF_SECONDS = 4.0


class ThrottleReason(Enum):
    """The bound that keeps the worker from sending more, whether or not the engine has a queue."""

    REJECTED = auto()  # The engine has just been down, or has answered 503.
    MAX_RUNNING = auto()
    CEILING = auto()
    PREFILL_THROTTLE = auto()
    PREFILL_BUDGET = auto()
    LIMIT = auto()  # Over half of the limit is in use. Short jobs end too fast to reach all of it.


class AdmissionController:
    def __init__(
        self, max_running: int | None = None, reading_speed: float = READING_SPEED
    ) -> None:
        self.stats = EngineStats()
        self._max_running, self._reading_speed = max_running, reading_speed
        self.reset()

    def reset(self) -> None:
        """Forget what was learned about the engine, as after a swap. No job may be in flight."""
        self._in_flight = InFlight()
        self._limit = Limit(self.stats)
        self._deferral = DeferralAllowance()
        self._headroom = Headroom(self._in_flight, self._limit, self.stats, self._max_running)
        self._throttle = PrefillThrottle(self._in_flight, self.stats, self._reading_speed)
        self._completions = Rate(memory_seconds=1.0)  # of sequences
        self.job_seconds = 1e-3  # moving average of a job's duration
        self._backoff_seconds = 0.0
        self._paused_until = -math.inf

    @property
    def in_flight(self) -> int:
        """The number of sequences that have been sent to the engine and have not ended."""
        return self._in_flight.sequences

    @property
    def limit(self) -> int:
        if self.stats.metrics is None:
            return self._max_running or LIMIT_WITHOUT_METRICS
        return min(self._limit.value, self._max_running or self._limit.value)

    @property
    def prompt_token_seconds(self) -> float:
        """The time that the engine takes for an uncached prompt token, or 0 if unknown."""
        return self._throttle.prompt_token_seconds

    def ceiling(self, now: float) -> int | None:
        return self._limit.ceiling(now)

    def capacity(self, now: float) -> Capacity:
        """How much the worker may claim now."""
        if now < self._paused_until:
            return Capacity(0, 0, 0)
        background = int(min(self.limit, self._headroom.background_limit(now))) - self.in_flight
        interactive_limit = min(self._headroom.interactive_limit(now), UNLIMITED_TOKENS)
        # Background jobs give way as they end, so they do not count against interactive jobs.
        non_preemptible = self.in_flight - self._in_flight.preemptible_sequences
        tokens = min(self._prefill_budget_left(now), self._throttle.allowed_tokens(now))
        interactive_tokens = min(self._throttle.allowed_interactive_tokens(now), UNLIMITED_TOKENS)
        return Capacity(
            sequences=self._interactive_capacity(now),
            background_sequences=background,
            background_prompt_tokens=int(tokens) if self.stats.metrics else UNLIMITED_TOKENS,
            interactive_prompt_tokens=int(interactive_tokens),
            prompt_cost_cap=self._throttle.prompt_cost_cap,
            sequences_below_headroom=int(interactive_limit) - non_preemptible,
            extra_newcomer_sequences=self._extra_newcomer_sequences(now),
        )

    def throttle_reason(self, now: float) -> ThrottleReason | None:
        # One more backoff is added, so that the reason lasts from one rejection to the next.
        if now < self._paused_until + self._backoff_seconds:
            return ThrottleReason.REJECTED
        if self._max_running and is_nearly_full(self.in_flight, self._max_running):
            return ThrottleReason.MAX_RUNNING
        if (ceiling := self._limit.ceiling(now)) and is_nearly_full(self.in_flight, ceiling):
            return ThrottleReason.CEILING
        if self.stats.metrics and self._throttle.allowed_tokens(now) <= 0:
            return ThrottleReason.PREFILL_THROTTLE
        if self._prefill_budget_left(now) <= 0:
            return ThrottleReason.PREFILL_BUDGET
        return ThrottleReason.LIMIT if self.in_flight > self.limit / 2 else None

    def jobs_to_preempt(
        self, can_restart: Callable[[str], bool], now: float, for_newcomer: bool = False
    ) -> list[str]:
        """The jobs to requeue, so that an interactive job that has just started gets a slot.

        Only the newest background jobs are chosen, from those that take up the headroom. Most of
        them are still waiting inside the engine, and so lose no work. A newcomer also displaces
        interactive jobs that wait there.
        """
        excess = self.in_flight - (self._limit.ceiling(now) or self.in_flight)
        if excess <= self._limit.deferred:  # The engine still has a free slot.
            return []
        job_ids = []
        waiting = self._headroom.waiting_interactive(now) if for_newcomer else ()
        for job_id, job in chain(self._headroom.occupants(now), waiting):
            if excess > 0 and can_restart(job_id):
                job_ids.append(job_id)
                excess -= job.sequences
        return job_ids

    def start(
        self,
        job_id: str,
        priority: Priority,
        size: Size,
        now: float,
        is_streamed: bool = False,
        *,
        is_newcomer: bool = False,
    ) -> None:
        is_interactive = priority is Priority.INTERACTIVE
        # A background job starts past its limit only when the claim script gives it a turn among a
        # backlog of interactive jobs. Requeueing such a job would starve the background work.
        preemptible = not is_interactive and self.in_flight < self._headroom.background_limit(now)
        job = InFlightJob(
            is_interactive,
            preemptible,
            size.sequences,
            size.prompt_tokens,
            now,
            is_streamed,
            is_newcomer,
        )
        self._in_flight.add(job_id, job)
        self._throttle.start(job)

    def end(self, job_id: str, now: float, *, answered: bool) -> None:
        if (job := self._in_flight.remove(job_id)) and answered:
            self._completions.add(job.sequences, now)
            self.job_seconds += (now - job.started_at - self.job_seconds) / 8
            self._backoff_seconds, self._paused_until = 0.0, -math.inf

    def back_off(self, now: float) -> None:
        """The engine was down or answered 503. Back off, until a job succeeds or the pause ends."""
        self._limit.cut_to(self.in_flight)
        if now >= self._paused_until:
            doubled = max(MIN_BACKOFF_SECONDS, self._backoff_seconds * 2)
            self._backoff_seconds = min(doubled, MAX_BACKOFF_SECONDS)
            self._paused_until = now + self._backoff_seconds

    def wants_sample(self, now: float) -> bool:
        oldest_age = self._in_flight.oldest_age(now)
        job_seconds = max(self.job_seconds, oldest_age) if self.in_flight else 0
        is_urgent = self._throttle.is_measuring or self._may_sample_add_capacity(now)
        gap = sample_gap(self.stats, self._in_flight, job_seconds, is_urgent)
        return now - self.stats.sampled_at >= gap

    def observe(self, metrics: EngineMetrics | None, now: float) -> None:
        if not (progress := self.stats.update(metrics, self.in_flight, now)):
            return
        self._throttle.observe(progress, now)
        after, completions = progress.after, self._completion_rate(now)
        missing = self.in_flight - after.running - after.waiting - int(completions * UNSEEN_SECONDS)
        ended = self._in_flight.reconcile(missing, started_by=now - 2 * UNSEEN_SECONDS)
        self._completions.add(ended, now)
        self._in_flight.mark_prefilled(after.running)
        deferred = self._deferral.count(progress, completions, now)
        self._limit.update(progress, self.in_flight, deferred, completions, now)

    def _interactive_capacity(self, now: float) -> int:
        free = self.limit - self.in_flight
        free += sum(job.sequences for _, job in self._headroom.occupants(now))
        if self.stats.metrics and not self._in_flight.interactive_sequences:
            free = max(1, free)  # Even if the limit has fallen far below the work in flight.
        return min(free, self._max_running - self.in_flight) if self._max_running else free

    def _extra_newcomer_sequences(self, now: float) -> int:
        """The sequences that a newcomer may displace: those of interactive jobs that still wait."""
        if self.in_flight >= (self._max_running or math.inf):
            return 0
        return sum(job.sequences for _, job in self._headroom.waiting_interactive(now))

    def _prefill_budget_left(self, now: float) -> int:
        lag = min(now - self.stats.changed_at, USUAL_SAMPLE_SECONDS) + 2 * REFILL_SECONDS
        # Deferred prompts wait for their grammar first, and so get extra budget. They get none
        # while interactive jobs arrive: vLLM does not show which deferred prompts are ready, and
        # the ready ones would go first.
        if self._limit.deferred and not has_recent_interactive(self._in_flight, now):
            lag += MAX_DEFERRAL_SECONDS
        budget = PREFILL_BUDGET_TOKENS + int(self.stats.input_rate.per_second(now) * lag)
        return budget - self._in_flight.pending_tokens

    def _may_sample_add_capacity(self, now: float) -> bool:
        """Whether the worker is blocked until the next sample, and that is likely to unblock it."""
        state, at_max = self._limit.state(now), self.in_flight >= (self._max_running or math.inf)
        if state is LimitState.FULL or at_max or self.stats.metrics is None:
            return False
        # Very short jobs may never be seen waiting, so once the limit has stopped rising, frequent
        # samples would only cost the engine CPU.
        are_jobs_short = self._completion_rate(now) * UNSEEN_SECONDS > self.in_flight / 2
        if are_jobs_short and state is not LimitState.RISING:
            return False
        return self.in_flight >= self.limit or self._prefill_budget_left(now) <= 0

    def _completion_rate(self, now: float) -> float:
        """Sequences per second, capped by Little's law, since jobs of one length end in bursts."""
        return min(self._completions.per_second(now), self._limit.value / self.job_seconds)
