"""Runs the work and the faults together, and reports what the checker found."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from bench.chaos import checker, traffic
from bench.chaos.clients import Clients
from bench.chaos.fleet import Fleet
from bench.chaos.plan import Fault, FaultKind, generate_faults
from bench.chaos.records import JobRecord, RequestRecord
from bench.chaos.traffic import JOBS_PER_ROUND, Record
from bench.client import session
from bench.figures import SECONDS, Figure, percentile
from bench.stack import Stack

# A job that has not ended this long after the last fault counts as lost.
LOST_AFTER_SECONDS = 90


@dataclass
class Report:
    findings: list[checker.Finding]
    resumed: int  # streams that another attempt resumed without a reset
    requests: Counter[str | None]  # proxied requests, by outcome
    pauses: list[float]
    restarts: list[float]  # of unstreamed jobs
    counts: dict[str, int]  # see `Fleet.counts`
    after_promotions: list[float]  # the seconds until every open stream went on
    recoveries: dict[FaultKind, list[float]] = field(default_factory=lambda: defaultdict(list))


async def run(
    stack: Stack,
    seed: int,
    jobs: int,
    faults: int,
    kind: type[Fleet] = Fleet,
    needs_more_work: Callable[[Fleet], bool] = lambda _: False,
) -> Report:
    """Send `jobs` jobs during the faults, and then more for as long as `needs_more_work`."""
    plan = generate_faults(seed, faults, kind.fault_kinds)
    work = traffic.generate_work(seed, jobs, documents=20, models=kind.models)
    fleet = await kind.start(stack)
    injected_at: dict[Fault, float] = {}

    async def inject(fault: Fault) -> None:
        await asyncio.sleep(fault.at)
        injected_at[fault] = time.monotonic()
        await fleet.inject(fault)

    async with session() as http:
        clients = Clients(http, fleet.urls)
        async with asyncio.TaskGroup() as tasks:
            for fault in plan:
                tasks.create_task(inject(fault))
            duration = plan[-1].at + kind.seconds_after_faults
            await _send(clients, work, duration, lost_after=plan[-1].at + LOST_AFTER_SECONDS)
        while needs_more_work(fleet):
            more = traffic.generate_work(seed + len(work), JOBS_PER_ROUND, models=kind.models)
            await _send(clients, more, 0, lost_after=LOST_AFTER_SECONDS)
            work += more
        await traffic.record_listings(clients, work)
    fleet.check()

    single_jobs = [record for record in work if isinstance(record, JobRecord)]
    requests = Counter[str | None](
        record.outcome for record in work if isinstance(record, RequestRecord)
    )
    findings = [finding for record in work for finding in checker.check(record)]
    gpu_faults = [at for fault, at in injected_at.items() if fault.affects_a_gpu]
    restarts = checker.restarts(
        gpu_faults, (record for record in single_jobs if not record.is_streamed)
    )
    report = Report(
        findings=findings,
        resumed=sum(map(_was_resumed, single_jobs)),
        requests=requests,
        pauses=checker.pauses(single_jobs),
        restarts=list(restarts),
        counts=fleet.counts(),
        after_promotions=[
            checker.recovery_seconds(at, single_jobs) or 0 for at in fleet.promoted_at
        ],
    )
    for fault, at in injected_at.items():
        if seconds := checker.recovery_seconds(at, single_jobs):
            report.recoveries[fault.kind].append(seconds)
    return report


async def chaos(
    stack: Stack, seed: int, jobs: int = 20_000, faults: int = 100, kind: type[Fleet] = Fleet
) -> list[Figure]:
    report = await run(stack, seed, jobs, faults, kind)
    name = f"Simulated, {jobs:,} jobs through {faults} faults, seed {seed}"
    figures = []
    for violation in checker.Violation:
        prompts = [question.prompt for found, question in report.findings if found is violation]
        example = f", such as {prompts[0]!r}" if prompts else ""
        figures.append(Figure.exactly(f"{name}: {violation}{example}", len(prompts), 0))
    waits = {
        "recovery": [each for of_kind in report.recoveries.values() for each in of_kind],
        "restart of an unstreamed job": report.restarts,
        "pause of a stream": report.pauses,
    }
    for wait, seconds in ((wait, seconds) for wait, seconds in waits.items() if seconds):
        figures += (
            Figure(f"{name}: {wait}, median of {len(seconds)}", percentile(seconds, 0.5), SECONDS),
            Figure(f"{name}: {wait}, p95", percentile(seconds, 0.95), SECONDS, maximum=10),
            Figure(f"{name}: {wait}, longest", max(seconds), SECONDS),
        )
    if promotions := report.after_promotions:
        what = f"longest recovery after {len(promotions)} promotions"
        figures.append(Figure(f"{name}: {what}", max(promotions), SECONDS, maximum=5))
    for fault, seconds in sorted(report.recoveries.items()):
        figures.append(Figure(f"{name}: longest recovery after '{fault}'", max(seconds), SECONDS))
    for outcome, count in report.requests.most_common():
        figures.append(Figure(f"{name}: proxied requests that ended as '{outcome}'", count))
    figures += (Figure(f"{name}: {what}", count) for what, count in report.counts.items())
    return [*figures, Figure(f"{name}: streams that were resumed", report.resumed)]


async def _send(
    clients: Clients, work: Sequence[Record], seconds: float, lost_after: float
) -> None:
    with suppress(TimeoutError):  # The checker reports unfinished work as lost.
        async with asyncio.timeout(lost_after):
            await traffic.send(clients, work, seconds)


def _was_resumed(job: JobRecord) -> bool:
    """Return whether a new attempt started between two deltas, with no reset."""
    types = " ".join(event["type"] for event in job.events)
    return "delta started delta" in types
