"""Throttles prefill so that interactive streams average at least --reading-speed.

A step that prefills a long prompt can take seconds, and still gives each stream only one token. So
the throttle tracks the streams' *lead*: how many seconds they are ahead of a reader. A background
job may start once the lead covers its prefill. For example, at a reading speed of 10 tokens/s, a
stream that gets 30 tokens/s gains 2 s of lead a second, and so earns a 6 s prefill in 3 s.

The long prompts of interactive jobs wait too, but only once prefill has been seen to slow a stream.

A worker throttles only its own jobs, for its own streams. No I/O, and time is passed in.
"""

import math

from shared.models.job import SHORT_PROMPT_TOKENS
from worker.admission.headroom import has_recent_interactive
from worker.admission.in_flight import InFlight, InFlightJob
from worker.admission.step_cost import StepCostModel
from worker.engine.stats import EngineStats, Progress

# Prefill needs no lead if it takes less time than reading this many tokens. On most GPUs that
# covers all the prefill that admission ever sends.
SLACK_TOKENS = 10
# Reading speed is out of reach if decoding at that speed would take more than MAX_DECODE_SHARE of
# the engine's time. Streams then get FALLBACK_DECODE_SHARE. A larger share would cost a slow engine
# much of its throughput without making its streams readable.
MAX_DECODE_SHARE = 0.65
FALLBACK_DECODE_SHARE = 0.35
# However slow the streams are, one background job may start this often.
MAX_DELAY_SECONDS = 30.0
# Interactive jobs can bring prompts of their own into every step. So the throttle waits only this
# many steps for one without prefill, and then uses the mean step.
MAX_MEASURING_STEPS = 24
# Long interactive prompts are throttled for this long after a *stall*: streams fell more than
# SLACK_TOKENS behind a reader, or lost that much of their lead at once.
STALL_MEMORY_SECONDS = 60.0


class PrefillThrottle:
    def __init__(self, in_flight: InFlight, stats: EngineStats, reading_speed: float) -> None:
        self._in_flight = in_flight
        self._stats = stats
        self._reading_speed = reading_speed
        self._costs = StepCostModel()
        self._lead_seconds = 0.0
        self._steps_measured = 0.0
        self._last_prompt_tokens = 0  # The next prompt that is throttled is assumed to be as long.
        self._background_started_at = self._long_prompt_started_at = -math.inf
        self._streaming_since = self._stalled_at = -math.inf

    @property
    def prompt_token_seconds(self) -> float:
        return self._costs.prompt_token_seconds

    @property
    def prompt_cost_cap(self) -> int:
        """The most tokens of allowance that a prompt needs in order to start.

        The lead is capped at about the last prompt's prefill, so a longer prompt could never start.
        """
        return max(SHORT_PROMPT_TOKENS, self._last_prompt_tokens)

    @property
    def is_measuring(self) -> bool:
        """Whether prefill is paused to time a decode step, which shows why streams are behind."""
        is_behind = self._in_flight.interactive_sequences > 0 and self._lead_seconds < 0
        return is_behind and not self._costs.decode_step_seconds

    def allowed_tokens(self, now: float) -> float:
        """The prompt tokens that background jobs may add to those that wait for prefill."""
        cost = self._costs.prompt_token_seconds
        is_needed = has_recent_interactive(self._in_flight, now)
        if not (is_needed and self._reading_speed and cost):
            return math.inf
        tokens = SLACK_TOKENS * self._target_token_seconds / cost - self._in_flight.pending_tokens
        if self._in_flight.interactive_sequences:
            tokens += self._lead_seconds / cost - self._last_prompt_tokens
        if self.is_measuring:
            tokens = 0
        return max(1, tokens) if now - self._background_started_at > MAX_DELAY_SECONDS else tokens

    def allowed_interactive_tokens(self, now: float) -> float:
        """The prompt tokens that an interactive job with a long prompt may add."""
        if not (cost := self.prompt_token_seconds) or not self._is_throttling_interactive(now):
            return math.inf
        slack = SLACK_TOKENS * self._target_token_seconds
        if now - self._long_prompt_started_at > MAX_DELAY_SECONDS:
            return self.prompt_cost_cap
        # Until a decode step has been timed, `cost` includes decoding, and is far too high.
        if not self._costs.decode_step_seconds:
            return 0 if self._lead_seconds < -slack else math.inf
        return (slack + self._lead_seconds) / cost - self._in_flight.pending_tokens

    def start(self, job: InFlightJob) -> None:
        """Note a job that has just been added to those in flight."""
        self._costs.expect_prefill(self._in_flight.pending_tokens)
        if not job.is_interactive:
            self._last_prompt_tokens = job.pending_tokens
            self._background_started_at = job.started_at
        elif self._in_flight.interactive_sequences == job.sequences:  # The only stream has no lead.
            self._streaming_since, self._lead_seconds = job.started_at, 0
        if job.is_interactive and job.pending_tokens > SHORT_PROMPT_TOKENS:
            self._long_prompt_started_at = job.started_at
            if self._is_throttling_interactive(job.started_at):
                self._last_prompt_tokens = job.pending_tokens

    def observe(self, progress: Progress, now: float) -> None:
        # An idle engine's time says nothing about its costs, and embeddings have no readers.
        if not (self._reading_speed and progress.before.running and self._stats.has_generated):
            return
        self._costs.observe(progress, now)
        self._steps_measured = self._steps_measured + progress.steps if self.is_measuring else 0
        has_long_prompts = now - self._long_prompt_started_at < MAX_DELAY_SECONDS
        if has_long_prompts and self._is_throttling_interactive(now):
            # A guess would include those long prefills. They can be paused, so measure instead.
            self._steps_measured = 0
            self._costs.forget_guess()
        if self._steps_measured > MAX_MEASURING_STEPS:
            self._costs.guess_decode_step(self._stats.mean_step_seconds.value, now)
        if self._in_flight.interactive_sequences:
            self._update_lead(progress, now)

    def _is_throttling_interactive(self, now: float) -> bool:
        has_stalled = now - self._stalled_at < STALL_MEMORY_SECONDS
        return has_stalled and self._in_flight.streamed_sequences > 0

    def _update_lead(self, progress: Progress, now: float) -> None:
        seconds = min(progress.seconds, now - self._streaming_since)
        gain = progress.steps * self._target_token_seconds - seconds
        lead = self._lead_seconds + gain
        if min(gain, lead) < -SLACK_TOKENS * self._target_token_seconds:
            self._stalled_at = now
        # A stream that starts later has none of this lead, so it may cover only the next prompt.
        next_prefill = self._last_prompt_tokens * self._costs.prompt_token_seconds
        max_lead = SLACK_TOKENS * self._target_token_seconds + next_prefill
        # The deficit is capped too, or an hour of overload would throttle the next hour.
        self._lead_seconds = max(-MAX_DELAY_SECONDS, min(lead, max_lead))

    @property
    def _target_token_seconds(self) -> float:
        """The mean time between a stream's tokens that the throttle aims at."""
        step = self._costs.decode_step_seconds
        is_in_reach = step * self._reading_speed <= MAX_DECODE_SHARE
        return 1 / self._reading_speed if is_in_reach else step / FALLBACK_DECODE_SHARE
