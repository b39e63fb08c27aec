"""Every benchmark, by the name that `make bench ARGS=...` takes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from bench.benchmarks import (
    backlogs,
    beside_release,
    chats,
    conversations,
    dashboard,
    deferred_requests,
    fairness,
    idle_latency,
    large_batches,
    long_prompts,
    long_queue,
    no_locality,
    overhead,
    prefix_batches,
    proxied_requests,
    retention,
    shards,
    soak,
    subscribers,
    swaps,
    teams,
    whole_backlogs,
)
from bench.chaos.failover_fleets import ClusterFleet, SentinelFleet
from bench.chaos.run import chaos
from bench.chaos.swapping_fleet import SwappingFleet
from bench.figures import Figure
from bench.harness.prefix_workloads import read_mooncake, read_xquad
from bench.harness.trace import read_trace
from bench.stack import Stack

T = TypeVar("T")

Benchmark = Callable[[Stack], Awaitable[list[Figure]]]
# A benchmark that also takes an input: the contents of a file, or a seed.
BenchmarkOf = Callable[[Stack, T], Awaitable[list[Figure]]]


@dataclass(frozen=True, slots=True)
class PublicFile(Generic[T]):
    """A file that is not in this repository, and the benchmarks that run only if it is given."""

    description: str
    read: Callable[[Path], T]
    benchmarks: dict[str, BenchmarkOf[T]]


# The same work as `backlog-...`, with a flood as the only other system.
_SATURATION: dict[str, Benchmark] = {
    f"saturation-{kind}": partial(backlogs.backlog, kind=kind, with_peers=False)
    for kind in ("slots", "kv-cache", "prefill")
}

_DOCUMENTS: dict[str, Benchmark] = {
    f"documents-{size}k": partial(prefix_batches.documents, lines=size * 1_000)
    for size in (30, 100)
}

# The README's figures, which must take under 30 minutes on two cores.
DEFAULT_SET: dict[str, Benchmark] = {
    "chats": chats.all_systems,
    **_SATURATION,
    "documents-30k": _DOCUMENTS["documents-30k"],
    "idle-latency": partial(idle_latency.idle_latency, with_peers=False),
    "chats-vllm": chats.real_vllm,
}

# The benchmarks that need no input.
BENCHMARKS: dict[str, Benchmark] = {
    "chats": chats.all_systems,
    "chats-32": chats.small_engine,
    "chats-vllm": chats.real_vllm,
    "long-prompts": long_prompts.long_prompts,
    "long-prompts-interactive": long_prompts.all_interactive,
    "chats-kv-cache": chats.kv_cache_bound,
    **_DOCUMENTS,
    "prefix-common": partial(no_locality.no_locality, is_prefix_common=True),
    "prefix-none": partial(no_locality.no_locality, is_prefix_common=False),
    "conversations": conversations.without_backlog,
    "conversations-backlog": conversations.beside_backlog,
    "conversations-vllm": conversations.real_vllm,
    **{f"adapters-{n}": partial(deferred_requests.adapters, max_loras=n) for n in (1, 4)},
    "grammars": deferred_requests.grammars,
    **_SATURATION,
    **{f"backlog-{kind}": partial(backlogs.backlog, kind=kind) for kind in backlogs.BACKLOGS},
    "mixed-engines": backlogs.mixed_engines,
    "shared-engine": backlogs.shared_engine,
    **{
        f"cold-start-{slots}": partial(whole_backlogs.cold_start, slots=slots)
        for slots in whole_backlogs.JOBS_BY_SLOTS
    },
    "cold-start-short-jobs": whole_backlogs.short_jobs,
    "cold-start-8-engines": whole_backlogs.eight_engines,
    "batches": whole_backlogs.batches,
    "bench-serve": whole_backlogs.bench_serve,
    "idle-latency": idle_latency.idle_latency,
    "streams": overhead.streams,
    "streams-by-route": overhead.streams_by_route,
    "one-token-jobs": overhead.one_token_jobs,
    "release-tokens": beside_release.tokens,
    "release-lines": beside_release.lines,
    "release-first-token": beside_release.first_token,
    "shards": shards.busiest_shard,
    "long-list": proxied_requests.long_list,
    "chat-backend": proxied_requests.chat_backend,
    "disconnect": proxied_requests.disconnect,
    "subscribers": subscribers.subscribers,
    "long-queue": long_queue.long_queue,
    "dashboard": dashboard.dashboard,
    "million-lines": large_batches.million_lines,
    "million-rows-parquet": partial(large_batches.million_lines, suffix=".parquet"),
    "update": large_batches.update,
    "image-batch": large_batches.image_batch,
    "fairness": fairness.fairness,
    **{f"shares-{weight}-1": partial(teams.shares, weight=weight) for weight in (1, 3)},
    "newcomer-key": partial(teams.newcomer, is_same_key=False),
    "newcomer-user": partial(teams.newcomer, is_same_key=True),
    "rate-limit": teams.rate_limit,
    "usage": teams.usage_accuracy,
    "documents-two-keys": teams.documents,
    "conversations-two-keys": conversations.two_keys,
    "swaps": swaps.backlog_and_chats,
    "large-results": retention.large_results,
    "ended-jobs": retention.ended_jobs,
    "soak": soak.soak,
}

_GSM8K = PublicFile(
    "GSM8K's test.jsonl", whole_backlogs.read_questions, {"gsm8k": whole_backlogs.gsm8k}
)
_TRACE = PublicFile("Azure's trace of chats", read_trace, {"trace": chats.replay_trace})
_XQUAD = PublicFile("xquad.en.json", read_xquad, {"xquad": prefix_batches.xquad})
_MOONCAKE = PublicFile(
    "Mooncake's conversation_trace.jsonl",
    read_mooncake,
    {"mooncake-batch": prefix_batches.mooncake, "mooncake-chats": conversations.mooncake},
)
# By the name of the flag that gives each file.
PUBLIC_FILES: dict[str, PublicFile[Any]] = {
    "prompts": _GSM8K,
    "trace": _TRACE,
    "xquad": _XQUAD,
    "mooncake": _MOONCAKE,
}

# These take --seed.
CHAOS_RUNS: dict[str, BenchmarkOf[int]] = {
    "chaos": chaos,
    "chaos-swaps": partial(chaos, kind=SwappingFleet),
    "chaos-sentinel": partial(chaos, jobs=12_000, faults=10, kind=SentinelFleet),
    "chaos-cluster": partial(chaos, jobs=12_000, faults=10, kind=ClusterFleet),
}


def on_users_engine(url: str) -> dict[str, Benchmark]:
    """Return the benchmarks that can run on the engine of --engine."""
    return {"chats": partial(chats.all_systems, url=url)}


def with_input(benchmarks: dict[str, BenchmarkOf[T]], given: T) -> dict[str, Benchmark]:
    def bind(benchmark: BenchmarkOf[T]) -> Benchmark:
        return lambda stack: benchmark(stack, given)

    return {name: bind(benchmark) for name, benchmark in benchmarks.items()}


# --repeats does not apply to these, which are long and take many samples in a single run.
NEVER_REPEATED = {
    "million-lines",
    "million-rows-parquet",
    "long-queue",
    "dashboard",
    "fairness",
    "ended-jobs",
    *CHAOS_RUNS,
    "soak",
}
