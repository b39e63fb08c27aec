"""Parses the few series that the worker needs from vLLM's Prometheus page."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache

# The page is some 60 kB and is read many times a second, too often for a full parser.
# Only whole names may match: `num_requests_waiting_by_reason` repeats the waiting count.
_SERIES = re.compile(
    rb"\nvllm:(num_requests_running|num_requests_waiting|kv_cache_usage_perc|gpu_cache_usage_perc"
    rb"|prompt_tokens_total|generation_tokens_total|num_preemptions_total"
    rb"|prompt_tokens_cached_total|prefix_cache_hits_total)(?:\{.*\})? +([-+.\deE]+)"
)
_ABORTS = re.compile(rb'\nvllm:request_success_total\{.*finished_reason="abort".*\} +([-+.\deE]+)')
_AWAKE = re.compile(rb'\nvllm:engine_sleep_state\{.*sleep_state="awake".*\} +([-+.\deE]+)')
_DEFERRED = re.compile(
    rb'\nvllm:num_requests_waiting_by_reason\{.*reason="deferred".*\} +([-+.\deE]+)'
)
_MAX_LORAS = re.compile(rb'\nvllm:lora_requests_info\{.*?\bmax_lora="(\d+)"')
_CACHE_CONFIG = re.compile(rb"\nvllm:cache_config_info\{(.*)\}")
_LABEL = re.compile(rb'(\w+)="([^"]*)"')


@dataclass(frozen=True, slots=True)
class CacheConfig:
    """The settings that decide the size of an engine's KV cache."""

    memory_share: float | None = None  # --gpu-memory-utilization, if the engine reports a number
    has_fixed_bytes: bool = False
    has_fixed_blocks: bool = False
    is_16_bit: bool = True


@dataclass(frozen=True, slots=True)
class EngineMetrics:
    """One sample: an engine's gauges and counters at the end of its last step.

    Requests that the engine is still tokenising are in no count. Two unequal samples show that the
    engine has made progress, so the fields that prove no progress are left out of comparisons.
    """

    running: int
    waiting: int
    kv_usage: float | None = None
    prompt_tokens: float = 0
    generation_tokens: float = 0
    preemptions: float = 0
    # The part of `waiting` that the scheduler has passed over, because a grammar or an adapter was
    # not ready. Such a request stays in this count until it runs, even if it only lacks a slot.
    deferred: int = 0
    # The part of `prompt_tokens` that came from the prefix cache. Older versions of vLLM update
    # the two counters at different moments.
    cached_tokens: float = field(default=0, compare=False)
    # Requests that the engine itself has aborted. A client's disconnect is not counted.
    aborts: float = field(default=0, compare=False)
    is_asleep: bool = field(default=False, compare=False)
    prefix_cache_tokens: int = field(default=0, compare=False)  # its size, or 0 if there is none
    cache_config: CacheConfig = field(default=CacheConfig(), compare=False)
    # How many LoRA adapters can run at once. vLLM publishes this only after its first step.
    max_loras: int = field(default=1, compare=False)


def parse_metrics(page: bytes) -> EngineMetrics | None:
    """Parse one sample. Returns None if the page lacks the gauges, as under --disable-log-stats."""
    series: dict[bytes, list[float]] = defaultdict(list)
    page = b"\n" + page
    for name, value in _SERIES.findall(page):
        series[name].append(float(value))
    if not series[b"num_requests_running"] or not series[b"num_requests_waiting"]:
        return None
    # Data parallelism gives a series for each engine. Older versions have only the name after `or`.
    kv_usage = series[b"kv_cache_usage_perc"] or series[b"gpu_cache_usage_perc"]
    cached = series[b"prompt_tokens_cached_total"] or series[b"prefix_cache_hits_total"]
    cache_labels = _CACHE_CONFIG.findall(page)
    return EngineMetrics(
        running=round(sum(series[b"num_requests_running"])),
        waiting=round(sum(series[b"num_requests_waiting"])),
        kv_usage=math.fsum(kv_usage) / len(kv_usage) if kv_usage else None,
        prompt_tokens=sum(series[b"prompt_tokens_total"]),
        generation_tokens=sum(series[b"generation_tokens_total"]),
        preemptions=sum(series[b"num_preemptions_total"]),
        cached_tokens=sum(cached),
        aborts=sum(map(float, _ABORTS.findall(page))),
        is_asleep=0 in map(float, _AWAKE.findall(page)),
        deferred=round(sum(map(float, _DEFERRED.findall(page)))),
        prefix_cache_tokens=sum(map(_prefix_cache_tokens, cache_labels)),
        cache_config=_cache_config(cache_labels[0]) if cache_labels else CacheConfig(),
        max_loras=int(found[1]) if (found := _MAX_LORAS.search(page)) else 1,
    )


@lru_cache(maxsize=1)
def _cache_config(label_text: bytes) -> CacheConfig:
    labels = dict(_LABEL.findall(label_text))
    # From vLLM 0.35, this is "None" by default, which means all memory.
    share = labels.get(b"gpu_memory_utilization", b"")
    return CacheConfig(
        memory_share=float(share) if re.fullmatch(rb"\d(\.\d+)?", share) else None,
        has_fixed_bytes=labels.get(b"kv_cache_memory_bytes", b"").isdigit(),
        has_fixed_blocks=labels.get(b"num_gpu_blocks_override", b"").isdigit(),
        is_16_bit=labels.get(b"cache_dtype", b"auto") in (b"auto", b"float16", b"bfloat16"),
    )


def _prefix_cache_tokens(label_text: bytes) -> int:
    labels = dict(_LABEL.findall(label_text))
    if labels.get(b"enable_prefix_caching") != b"True":
        return 0
    size, blocks, block_size = (
        int(value) if (value := labels.get(name, b"")).isdigit() else 0
        for name in (b"kv_cache_size_tokens", b"num_gpu_blocks", b"block_size")
    )
    return size or blocks * block_size  # Older versions have only the blocks.
