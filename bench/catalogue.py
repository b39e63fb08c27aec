"""Every benchmark, by its name."""

from collections.abc import Awaitable, Callable
from functools import partial

from bench import backlogs, batches, calls, chats, dashboard, retention, scale, turns
from bench.figures import Figure
from bench.race import first_token, latency, long_prompts, relaying, throughput, work
from bench.stack import Stack

Benchmark = Callable[[Stack], Awaitable[list[Figure]]]

BENCHMARKS: dict[str, Benchmark] = {
    "chats": latency.everyone,
    "chats-32": latency.small_engine,
    "chats-vllm": latency.real_vllm,
    "long-prompts": long_prompts.long_prompts,
    **{f"backlog-{bound}": partial(throughput.backlog, bound=bound) for bound in work.BACKLOGS},
    "unlike-engines": throughput.unlike_engines,
    "shared-engine": throughput.shared_engine,
    "streams": relaying.streams,
    "first-token": first_token.first_token,
    "one-token": relaying.one_token_jobs,
    "subscribers": scale.subscribers,
    "long-queue": scale.long_queue,
    "dashboard": dashboard.dashboard,
    **{f"slots-{count}": partial(backlogs.slots, count=count) for count in backlogs.JOBS_BY_SLOTS},
    "short-answers": backlogs.short_answers,
    "embeddings": backlogs.embeddings,
    "eight-engines": backlogs.eight_engines,
    "crowd": chats.crowd,
    "idle": chats.idle,
    "long-list": calls.long_list,
    **{f"back-end-{speed}": partial(calls.back_end, speed=speed) for speed in (25, 50)},
    "hang-up": calls.hang_up,
    "bench-serve": calls.bench_serve,
    "one-batch": partial(batches.full_engine, batches=1),
    "back-to-back": partial(batches.full_engine, batches=5),
    "million": batches.million,
    "image-batch": batches.images,
    "turns": turns.turns,
    "large-results": retention.large_results,
    "ended-jobs": retention.ended_jobs,
}
# These are long, and repeat themselves within one run.
ONCE = {"million", "long-queue", "dashboard", "turns", "ended-jobs", "chaos", "soak"}
