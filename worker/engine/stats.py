"""The one estimator of what an engine is doing. No I/O, and time is passed in.

`EngineStats` turns successive samples of vLLM's counters into rates. Admission, the diagnosis, the
throughput meter and the watchdog all read the same instance.
"""

import math
from dataclasses import dataclass, replace

from worker.engine.metrics import EngineMetrics
from worker.moving_average import Rate, Ratio

SHORT_MEMORY_SECONDS = 3.0
# vLLM counts a prompt's tokens only when its prefill ends, which can take most of a minute.
LONG_MEMORY_SECONDS = 30.0
HIT_RATE_MEMORY_SECONDS = 10.0
# The smallest prefill budget that vLLM gives a step (--max-num-batched-tokens).
MIN_STEP_TOKENS = 512
# `low_step_estimate_seconds` starts from this length.
MIN_STEP_SECONDS = 0.02
# The KV cache counts as full if one more sequence would take its usage past this share.
FULL_CACHE_USAGE = 0.9


@dataclass(frozen=True, slots=True)
class Progress:
    """What the engine did between two samples that differ."""

    before: EngineMetrics
    after: EngineMetrics
    seconds: float
    steps: float  # the tokens generated for each running sequence
    input_tokens: float  # cached tokens included
    uncached_tokens: float


class EngineStats:
    def __init__(self) -> None:
        # The last sample: None if the engine publishes no metrics, and idle before the first.
        self.metrics: EngineMetrics | None = EngineMetrics(running=0, waiting=0)
        self.changed_at = -math.inf  # when a sample last differed from the one before it
        # This worker's share of all prompt tokens that were found in the prefix cache, or not.
        self.hit_tokens = self.miss_tokens = 0.0
        self.total_steps = 0.0  # the tokens that a sequence would have had, had it always run
        self.reset()

    def reset(self) -> None:
        """Forget what was learned about an engine that is down. It may return with other flags."""
        self.sampled_at = self._idle_at = -math.inf
        self.cache_full_at = self.preempted_at = -math.inf
        self.peak_running = 0
        self.has_generated = False
        # Whether the mean step prefills so many tokens that more slots would not help.
        self.is_prefill_heavy = False
        self.mean_step_seconds = Ratio(SHORT_MEMORY_SECONDS)  # prefill included
        # Falls at once but at most doubles with each sample, so one long prefill barely moves it.
        self.low_step_estimate_seconds = 0.0
        self.input_rate = Rate(1.0)  # cached tokens included; quick, since admission ramps up by it
        self.own_output_rate = Ratio(SHORT_MEMORY_SECONDS)  # this worker's tokens per second
        self._hit_rate = Ratio(HIT_RATE_MEMORY_SECONDS)
        self._has_had_input = False
        self._uncached_input, self._output, self._steps = (
            Rate(LONG_MEMORY_SECONDS) for _ in range(3)
        )

    @property
    def cache_hit_rate(self) -> float | None:
        """The share of recent prompt tokens that were cached, or None before the first prompt."""
        return min(1, self._hit_rate.value) if self._has_had_input else None

    def stalled_seconds(self, now: float) -> float:
        """How long the metrics have stood still while this worker had sequences in flight."""
        return now - max(self.changed_at, self._idle_at)

    def update(self, after: EngineMetrics | None, in_flight: int, now: float) -> Progress | None:
        """Take in a sample. Returns None unless the sample shows that the engine has moved."""
        before, self.metrics = self.metrics, after
        since_sample, self.sampled_at = now - self.sampled_at, now
        since_change = now - self.changed_at
        if not in_flight or since_sample == math.inf:
            self._idle_at = now
        if after is None:
            return None
        if after != before:
            self.changed_at = now
        if before is None or since_sample == math.inf:
            # The counters of a first sample hold the engine's whole past, so they are a baseline.
            before, since_sample, since_change = replace(after, running=0, waiting=0), 0, 0
        output = max(0, after.generation_tokens - before.generation_tokens)
        # Other workers and clients may share the engine, and so its counter.
        own_share = min(1, in_flight / (after.running + after.waiting)) if after.running else 1
        self.own_output_rate.add(output * own_share, since_sample, now)
        if after == before:
            return None
        # A step gives each running sequence one token.
        steps = 2 * output / max(1, before.running + after.running)
        self.total_steps += output / max(1, before.running, after.running)
        input_tokens = max(0, after.prompt_tokens - before.prompt_tokens)
        self.input_rate.add(input_tokens, now)
        if before.running:  # An idle engine spent part of the time waiting for work.
            self._note_steps(since_change, steps, now)
        self._note_peaks(before, after, now)
        cached = max(0, after.cached_tokens - before.cached_tokens)
        uncached = max(0, input_tokens - cached)
        self._note_hits(cached, uncached, own_share, now)
        # The running gauge misses sequences that last a step or two, which inflates `steps`.
        fewest_steps = min(steps, output / max(1, in_flight - after.waiting))
        self._note_mix(uncached, output, fewest_steps, now)
        return Progress(before, after, since_change, steps, input_tokens, uncached)

    def _note_steps(self, seconds: float, steps: float, now: float) -> None:
        self.mean_step_seconds.add(seconds, steps, now)
        longest = max(2 * self.low_step_estimate_seconds, MIN_STEP_SECONDS)
        self.low_step_estimate_seconds = min(seconds / max(1, steps), longest) if steps else 0

    def _note_hits(self, cached: float, uncached: float, own_share: float, now: float) -> None:
        self._has_had_input |= cached + uncached > 0
        self._hit_rate.add(cached, cached + uncached, now)
        self.hit_tokens += cached * own_share
        self.miss_tokens += uncached * own_share

    def _note_peaks(self, before: EngineMetrics, after: EngineMetrics, now: float) -> None:
        self.peak_running = max(self.peak_running, after.running)
        if after.preemptions > before.preemptions:
            self.preempted_at = self.cache_full_at = now
        if (after.kv_usage or 0) * (1 + 1 / max(1, after.running)) > FULL_CACHE_USAGE:
            self.cache_full_at = now

    def _note_mix(self, uncached_input: float, output: float, steps: float, now: float) -> None:
        self.has_generated |= output > 0
        self._uncached_input.add(uncached_input, now)
        self._output.add(output, now)
        self._steps.add(steps, now)
        self.is_prefill_heavy = self._uncached_input.per_second(now) > max(
            MIN_STEP_TOKENS * self._steps.per_second(now), 2 * self._output.per_second(now)
        )
