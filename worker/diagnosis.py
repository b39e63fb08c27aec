"""Says what limits a worker, and what would help. No I/O."""

from dataclasses import dataclass

from shared.fleet import Bottleneck
from shared.store.fleet import Backlog
from worker.admission import Hold
from worker.costs import SMALLEST_CHUNK
from worker.engine.load import Load

# The KV cache is the limit if one more sequence would lately have taken it past the first share,
# unless it has since fallen below the second. It swings as answers grow and end.
FULL_CACHE = 0.9
ROOMY_CACHE = 0.4


@dataclass(frozen=True, slots=True)
class Diagnosis:
    bottleneck: Bottleneck
    sentence: str


@dataclass(frozen=True, slots=True)
class Signs:
    """A worker whose engine is up, at one moment."""

    load: Load | None
    read: float  # prompt tokens a second, lately, without those that were cached
    written: float  # generated ones
    fullest_cache: float  # lately
    in_flight: int
    hold: Hold | None
    backlog: Backlog
    is_short_of_cpu: bool
    has_suspects: bool


NEW = Diagnosis(Bottleneck.UNKNOWN, "The engine has only just come up.")
STOPPING = Diagnosis(Bottleneck.STOPPING, "The worker is stopping, and takes no more jobs.")
_NO_WORK = Diagnosis(
    Bottleneck.NO_WORK,
    "The engine has room, and no job is queued for it: send more at once, or give the GPU back "
    "with --exit-when-idle.",
)
HUNG = Diagnosis(Bottleneck.ENGINE_DOWN, "The engine has stopped generating: restart vLLM.")
_REFUSING = Diagnosis(
    Bottleneck.ENGINE_DOWN, "The engine turns every job away for now: see vLLM's log."
)
_CPU = Diagnosis(
    Bottleneck.CPU,
    "The worker is short of CPU, so the engine waits for it: give it a core of its own, or start a "
    "second worker on this engine.",
)
_REDIS_FULL = Diagnosis(
    Bottleneck.REDIS_FULL,
    "Redis is too full for any job to start: raise its maxmemory, or delete ended jobs.",
)
_QUARANTINE = Diagnosis(
    Bottleneck.QUARANTINE,
    "Jobs that were present at crashes are running a few at a time, to find the cause: see "
    "vLLM's log.",
)
_PACED = Diagnosis(
    Bottleneck.PREFILL,
    "Long prompts are being held back so that chats stay readable: lower --reading-speed, or add "
    "a worker.",
)
_MAX_RUNNING = Diagnosis(
    Bottleneck.MAX_RUNNING,
    "The worker has reached its --max-running: raise that, or leave it out.",
)
_BLIND = Diagnosis(
    Bottleneck.UNKNOWN,
    "The engine publishes no load, so the worker holds a fixed limit: start vLLM without "
    "--disable-log-stats.",
)
_FILLING = Diagnosis(
    Bottleneck.UNKNOWN,
    "The engine has room, and the worker is still filling it: if that lasts, check how quickly "
    "Redis answers.",
)


def engine_down(cause: str) -> Diagnosis:
    sentence = f"The engine is loading or down ({cause}): wait for it, or see vLLM's log."
    return Diagnosis(Bottleneck.ENGINE_DOWN, sentence)


def diagnose(signs: Signs) -> Diagnosis:
    load, has_backlog = signs.load, signs.backlog.queued > 0
    if has_backlog and not signs.backlog.may_start:
        return _REDIS_FULL
    if signs.hold is Hold.TURNED_AWAY and has_backlog and not signs.in_flight:
        return _REFUSING
    if load and load.waiting:
        return _why_full(load, signs)
    if signs.has_suspects:
        return _QUARANTINE
    if signs.is_short_of_cpu and (has_backlog or signs.in_flight):
        return _CPU
    if has_backlog:
        return _why_held(signs)
    # A few long prompts are enough to take all of an engine's time.
    return _prefill(signs) if load and load.running and _is_reading(load, signs) else _NO_WORK


def _why_held(signs: Signs) -> Diagnosis:
    """Jobs wait in Redis, and none in the engine."""
    load, hold = signs.load, signs.hold
    if hold is Hold.PACE:
        return _PACED
    if hold is Hold.MAX_RUNNING:
        return _MAX_RUNNING
    if load is None:
        return _BLIND
    if hold in (Hold.CEILING, Hold.TURNED_AWAY) or (signs.in_flight and _is_reading(load, signs)):
        return _why_full(load, signs)
    return _FILLING


def _why_full(load: Load, signs: Signs) -> Diagnosis:
    with_one_more = signs.fullest_cache * (1 + 1 / max(1, load.running))
    if with_one_more > FULL_CACHE and (load.kv_usage or 0) > ROOMY_CACHE:
        return Diagnosis(
            Bottleneck.KV_CACHE,
            f"The KV cache fills up, with {load.running:,} running: raise vLLM's "
            "--gpu-memory-utilization, or set --kv-cache-dtype fp8.",
        )
    if _is_reading(load, signs):
        return _prefill(signs)
    return Diagnosis(
        Bottleneck.SLOTS,
        f"The engine's slots are full, with {load.running:,} running: raise vLLM's --max-num-seqs, "
        "or add a worker.",
    )


def _is_reading(load: Load, signs: Signs) -> bool:
    """Whether the mean step reads so much that it is bound by that, and more slots would not help.

    A step writes a token for each sequence. The gauge misses those that last only a step or two.
    """
    batch = max(1, load.running, signs.in_flight - load.waiting)
    return signs.read >= signs.written * max(2, SMALLEST_CHUNK / batch)


def _prefill(signs: Signs) -> Diagnosis:
    return Diagnosis(
        Bottleneck.PREFILL,
        f"Reading prompts takes most of the engine's time ({signs.read:,.0f} tokens/s read, "
        f"{signs.written:,.0f} written): shorten them or add a worker, or lower vLLM's "
        "--max-num-batched-tokens to keep answers moving.",
    )
