"""Names a worker's bottleneck, and says what would help. No I/O, and time is passed in."""

from collections.abc import Sequence
from dataclasses import dataclass

from shared.models.fleet import Backlog
from stoker.wire.fleet import Bottleneck
from worker.admission.controller import ThrottleReason
from worker.engine.metrics import CacheConfig, EngineMetrics
from worker.engine.stats import LONG_MEMORY_SECONDS, EngineStats

# KV cache usage swings as answers grow and end. So a cache that was recently full stays the
# bottleneck until its usage falls below this share.
MIN_FULL_CACHE_USAGE = 0.4
# An engine has spare slots while it runs less than this share of the most that it has ever run.
SPARE_SLOTS_SHARE = 0.7
# Above this --gpu-memory-utilization, there is too little to gain to advise raising it.
MAX_GPU_MEMORY_SHARE = 0.95
# Longer than a step on any GPU, and than most steps on a CPU.
STALL_SECONDS = 15.0


@dataclass(frozen=True, slots=True)
class Diagnosis:
    bottleneck: Bottleneck
    sentence: str

    def format(self, **values: object) -> "Diagnosis":
        return Diagnosis(self.bottleneck, self.sentence.format(**values))


@dataclass(frozen=True, slots=True)
class Signals:
    """The state of a worker whose engine is up."""

    in_flight: int  # sequences
    throttle_reason: ThrottleReason | None
    backlog: Backlog
    is_short_of_cpu: bool
    is_quarantining: bool
    has_waiting_loras: bool = False
    waiting_models: Sequence[str] = ()  # those that the worker offers, and has not loaded
    is_lingering: bool = False  # The loaded model is kept for a conversation's next message.


# What helps against each bottleneck that has one usual cause.
_ADVICE = {
    Bottleneck.SLOTS: "The engine's slots are full, with up to {running:,} sequences running: "
    "raise vLLM's --max-num-seqs, or add a worker.",
    Bottleneck.KV_CACHE: "The KV cache is full, with {running:,} sequences running: {remedy}.",
    Bottleneck.PREFILL: "Prefill takes most of the engine's time: shorten the prompts, add a "
    "worker, or lower vLLM's --max-num-batched-tokens to keep answers streaming.",
    Bottleneck.LORA: "Jobs wait because the engine cannot run their LoRA adapter beside the "
    "others: raise vLLM's --max-loras, or add a worker.",
    Bottleneck.MODEL_SWAP: "The engine has spare capacity, while jobs for {models} wait for their "
    "model's turn: add a worker, so that fewer models share a GPU.",
    Bottleneck.NO_WORK: "The engine has spare capacity, and no job is queued for it: send more "
    "jobs at once, or stop the worker to release the GPU.",
    Bottleneck.CPU: "The worker is short of CPU and cannot keep the engine busy: give the worker "
    "a core of its own, or start a second worker on this engine.",
    Bottleneck.API: "Batches have lines in storage that are not reaching the queue: check that an "
    "API is running, has spare CPU and can read its storage.",
    Bottleneck.MAX_RUNNING: "The worker has reached its --max-running: raise or remove that limit.",
    Bottleneck.QUARANTINE: "Jobs that were running when the engine crashed are being retried a few "
    "at a time, to find the job that causes the crashes: see vLLM's log.",
    Bottleneck.KEY_LIMITS: "The queued jobs wait for the rate, budget or --max-running of their "
    "API keys: see `stoker keys list`.",
    Bottleneck.REDIS_FULL: "Redis is too full for any job to start: raise its maxmemory, and check "
    "that the APIs can write to storage.",
}
NEW = Diagnosis(Bottleneck.UNKNOWN, "The engine has just come up, so there is no diagnosis yet.")
STOPPING = Diagnosis(Bottleneck.STOPPING, "The worker is stopping, and takes no more jobs.")
DRAINED = Diagnosis(Bottleneck.DRAINED, "An admin has drained the worker: use `stoker resume`.")
FIRST_LOAD = Diagnosis(
    Bottleneck.MODEL_SWAP, "The worker is loading {model}: wait, or see vLLM's log."
)
SWAPPING = Diagnosis(
    Bottleneck.MODEL_SWAP,
    "The worker is loading {model}: if it often does, add a worker, so that fewer models share "
    "a GPU.",
)
HUNG = Diagnosis(Bottleneck.ENGINE_DOWN, "The engine has stopped generating: restart vLLM.")
ASLEEP = Diagnosis(Bottleneck.ENGINE_DOWN, "The engine is asleep: wake it with vLLM's /wake_up.")
DOWN = Diagnosis(
    Bottleneck.ENGINE_DOWN, "The engine is loading or down ({reason}): wait, or see vLLM's log."
)
FAILING = Diagnosis(
    Bottleneck.ENGINE_DOWN,
    "The engine is up, but fails every job and even a tiny test request. {failure} It gets no "
    "jobs until it works again: see the logs of vLLM and of any proxy in front of it.",
)
_REJECTING = Diagnosis(Bottleneck.ENGINE_DOWN, "The engine is rejecting every job: see vLLM's log.")
_THROTTLED = Diagnosis(
    Bottleneck.PREFILL,
    "Long prompts are being delayed so that interactive jobs stream at reading speed: lower "
    "--reading-speed, or add a worker.",
)
_LINGERING = Diagnosis(
    Bottleneck.MODEL_SWAP,
    "The worker keeps its model loaded for a conversation's next message: if none comes, it swaps "
    "for the jobs of {models}.",
)
_STALLED = Diagnosis(
    Bottleneck.UNKNOWN,
    "The engine shows no progress, so it is hung or in a very long step: if this continues, see "
    "vLLM's log.",
)
_NO_METRICS = Diagnosis(
    Bottleneck.UNKNOWN,
    "The engine publishes no load metrics, so the worker uses a fixed limit: start vLLM without "
    "--disable-log-stats.",
)
_RAMPING_UP = Diagnosis(
    Bottleneck.UNKNOWN,
    "The engine has spare capacity, and the worker is still ramping up: if this continues, check "
    "the latency of Redis.",
)


def _usual(bottleneck: Bottleneck) -> Diagnosis:
    return Diagnosis(bottleneck, _ADVICE[bottleneck])


def diagnose(signals: Signals, stats: EngineStats, now: float) -> Diagnosis:
    """Return the diagnosis of the first rule that applies."""
    metrics, is_queued = stats.metrics, signals.backlog is Backlog.QUEUED
    reason = signals.throttle_reason if is_queued else None  # A bound matters only if jobs wait.
    has_work = is_queued or signals.in_flight > 0
    if signals.backlog is Backlog.REDIS_FULL:
        return _usual(Bottleneck.REDIS_FULL)
    if reason is ThrottleReason.REJECTED and not signals.in_flight:
        return _REJECTING
    if metrics and stats.stalled_seconds(now) > STALL_SECONDS:
        return _STALLED
    if metrics and metrics.waiting:
        return _why_full(metrics, stats, now)
    if signals.is_quarantining:
        return _usual(Bottleneck.QUARANTINE)
    if signals.is_short_of_cpu and has_work:
        return _usual(Bottleneck.CPU)
    if reason is ThrottleReason.PREFILL_THROTTLE:
        return _THROTTLED
    if reason is ThrottleReason.MAX_RUNNING:
        return _usual(Bottleneck.MAX_RUNNING)
    if metrics is None and has_work:
        return _NO_METRICS
    if metrics and reason in (ThrottleReason.CEILING, ThrottleReason.REJECTED):
        return _why_full(metrics, stats, now)
    if is_queued and signals.has_waiting_loras:
        return _usual(Bottleneck.LORA)
    # Embeddings start and end unseen by the gauges, so a throttled worker is the only sign of them.
    if is_queued:
        return _usual(Bottleneck.PREFILL) if reason and stats.is_prefill_heavy else _RAMPING_UP
    if signals.waiting_models:
        is_lingering = signals.is_lingering and not signals.in_flight
        diagnosis = _LINGERING if is_lingering else _usual(Bottleneck.MODEL_SWAP)
        return diagnosis.format(models=", ".join(signals.waiting_models))
    if signals.backlog is Backlog.HELD:
        return _usual(Bottleneck.KEY_LIMITS)
    # Even with nothing queued, a few long prompts can take all of an engine's time.
    if metrics and metrics.running and stats.is_prefill_heavy:
        return _usual(Bottleneck.PREFILL)
    return _usual(Bottleneck.API if signals.backlog is Backlog.IN_STORAGE else Bottleneck.NO_WORK)


def _why_full(metrics: EngineMetrics, stats: EngineStats, now: float) -> Diagnosis:
    was_cache_full = now - stats.cache_full_at < LONG_MEMORY_SECONDS
    if was_cache_full and (metrics.kv_usage or 0) > MIN_FULL_CACHE_USAGE:
        remedy = _larger_cache_remedy(metrics.cache_config)
        return _usual(Bottleneck.KV_CACHE).format(running=metrics.running, remedy=remedy)
    # With spare slots and spare cache, only the token budget of a step can keep requests waiting.
    has_spare_slots = metrics.running < SPARE_SLOTS_SHARE * stats.peak_running
    if stats.is_prefill_heavy or has_spare_slots or not stats.has_generated:
        return _usual(Bottleneck.PREFILL)
    return _usual(Bottleneck.SLOTS).format(running=stats.peak_running)


def _larger_cache_remedy(cache: CacheConfig) -> str:
    """Name only the settings of vLLM that can still make its KV cache hold more."""
    remedies = []
    if cache.has_fixed_blocks:
        remedies.append("raise vLLM's --num-gpu-blocks-override")
    elif cache.has_fixed_bytes:
        remedies.append("raise vLLM's --kv-cache-memory-bytes (on a CPU, VLLM_CPU_KVCACHE_SPACE)")
    elif cache.memory_share and cache.memory_share < MAX_GPU_MEMORY_SHARE:
        remedies.append(f"raise vLLM's --gpu-memory-utilization from {cache.memory_share:g}")
    if cache.is_16_bit and not cache.has_fixed_blocks:
        remedies.append("set --kv-cache-dtype fp8")
    return ", or ".join([*remedies, "add a worker"])
