"""Short runs of `make chaos` and of the soak, and rolling restarts."""

import asyncio
from dataclasses import replace

import pytest

from bench.benchmarks.soak import Soak
from bench.chaos import checker, traffic
from bench.chaos.checker import Violation
from bench.chaos.clients import Clients
from bench.chaos.failover_fleets import ClusterFleet, SentinelFleet
from bench.chaos.fleet import Fleet
from bench.chaos.plan import APIS, GPUS, OTHER_FAULTS, Fault, FaultKind, generate_faults
from bench.chaos.records import BatchRecord, JobRecord, Question, RequestRecord
from bench.chaos.run import run
from bench.chaos.swapping_fleet import MODELS, SwappingFleet
from bench.client import session
from shared.store import keys
from tests.support.clients import until


@pytest.mark.long
async def test_nothing_is_lost_doubled_failed_or_wrong_through_one_fault_of_each_kind(stack):
    report = await run(stack, seed=0, jobs=2_000, faults=len(OTHER_FAULTS))
    assert report.findings == []
    assert report.resumed > 0
    assert report.requests["complete"] > 0
    assert any("test request" in log.read_text() for log in stack.folder.glob("*-worker.log"))


@pytest.mark.long
async def test_nothing_is_lost_either_while_workers_swap_models(stack, monkeypatch):
    # A fault may kill any sleeping engine, so the work goes on until an engine has been woken.
    # With more models that can sleep than GPUs, each round of work needs a swap.
    for name in ("fourth", "fifth"):
        monkeypatch.setitem(MODELS, name, MODELS["first"])
    monkeypatch.setattr(SwappingFleet, "models", tuple(MODELS))
    report = await run(
        stack,
        seed=0,
        jobs=1_000,
        faults=len(OTHER_FAULTS),
        kind=SwappingFleet,
        needs_more_work=lambda fleet: not fleet.counts()["engines woken"],
    )
    assert report.findings == []
    assert report.counts["engines woken"] > 0


@pytest.mark.long
@pytest.mark.parametrize("kind", [SentinelFleet, ClusterFleet])
async def test_nothing_is_lost_in_a_planned_failover_under_load(stack, kind, monkeypatch):
    monkeypatch.setattr(kind, "fault_kinds", (FaultKind.FAIL_OVER,))
    report = await run(stack, seed=0, jobs=1_000, faults=1, kind=kind)
    assert (report.findings, len(report.after_promotions)) == ([], 1)


def test_a_seed_gives_the_same_faults_and_work_each_time():
    assert generate_faults(1, 100) == generate_faults(1, 100) != generate_faults(2, 100)
    assert {fault.kind for fault in generate_faults(0, len(OTHER_FAULTS))} == set(OTHER_FAULTS)
    assert traffic.generate_work(1, 500) == traffic.generate_work(1, 500)


async def test_a_rolling_restart_of_every_process_shows_only_as_pauses(stack):
    fleet = await Fleet.start(stack)
    work = [JobRecord(Question(f"Question {n}", 1_000), is_streamed=True) for n in range(12)]
    async with session() as http, asyncio.TaskGroup() as tasks:
        clients = Clients(http, fleet.urls)
        for number, record in enumerate(work):
            tasks.create_task(clients.job(record, number % 3))
        await until(lambda: all(record.progress_at for record in work))
        for kind, count in ((FaultKind.STOP_WORKER, GPUS), (FaultKind.STOP_API, APIS)):
            for target in range(count):
                await fleet.inject(Fault(0, kind, target, 0))
    for record in work:
        record.listed = [job := record.events[-1]["job"]]
        kinds = [event["type"] for event in record.events]
        assert (list(checker.check(record)), job["attempts"], "reset" in kinds) == ([], 1, False)
        assert kinds.count("started") > 1


async def test_the_checker_finds_what_is_lost_duplicated_failed_or_wrong(fleet):
    job, batch = JobRecord(Question("A", 40), True), BatchRecord([Question(q, 3) for q in "BC"])
    async with session() as http:
        clients = Clients(http, [fleet.url])
        await traffic.send(clients, [job, batch], 0)
        await traffic.record_listings(clients, [job, batch])
    started, first, *rest = job.events
    failure = {"type": "done", "job": job.listed[0] | {"status": "failed"}}
    failed_line = batch.results[1] | {"error": {"code": "engine_error"}}
    for record, violations in (
        (job, set()),
        (replace(job, events=job.events[:-1]), {Violation.LOST}),
        (replace(job, listed=job.listed * 2), {Violation.DUPLICATED}),
        (replace(job, listed=[job.listed[0] | {"finished_at": 0}]), {Violation.DUPLICATED}),
        (replace(job, events=[started, first, first, *rest]), {Violation.WRONG_STREAM}),
        (replace(job, events=[started, first | {"text": "?"}, *rest]), {Violation.WRONG_STREAM}),
        (
            replace(job, question=Question("A", 39)),
            {Violation.WRONG_RESULT, Violation.WRONG_STREAM},
        ),
        (RequestRecord(job.question, outcome="broken connection"), set()),
        (replace(job, events=[started, failure]), {Violation.FAILED}),
        (RequestRecord(job.question, outcome="failure"), {Violation.FAILED}),
        (replace(batch, results=[batch.results[0], failed_line]), {Violation.FAILED}),
        (RequestRecord(job.question), {Violation.LOST}),
        (RequestRecord(job.question, outcome="complete"), {Violation.WRONG_STREAM}),
        (batch, set()),
        (
            replace(batch, output_file=batch.output_file[:1]),
            {Violation.LOST, Violation.WRONG_STREAM},
        ),
        (
            replace(batch, output_file=batch.output_file * 2),
            {Violation.DUPLICATED, Violation.WRONG_STREAM},
        ),
        (replace(batch, questions=batch.questions[::-1]), {Violation.WRONG_RESULT}),
    ):
        assert {violation for violation, _ in checker.check(record)} == violations


@pytest.mark.long
async def test_traffic_leaves_no_key_channel_or_file_behind(stack):
    soak = await Soak.start(stack)

    async def is_in_use():
        return len(await soak.keys()) > 100

    await asyncio.gather(soak.round(seed=0, seconds=1), until(is_in_use))
    fleet_keys = (
        keys.FORMAT,
        keys.LEASES,
        keys.WORKERS,
        keys.MODELS,
        keys.MODEL_CARDS,
        keys.REAPER,
        keys.HISTORY,
    )
    by_name = (keys.HEALTH, keys.TOTALS, keys.CONTEXT_LENGTHS, keys.CACHING_WORKERS)
    by_name += (keys.CACHE, keys.CACHE_COUNTS)  # one of each for a live worker
    expiring = keys.USAGE("-", ""), keys.CONTENDED("", "").rstrip(":")
    permanent = (
        *expiring,
        *(key() for key in (*fleet_keys, keys.STORAGE)),
        *(key("") for key in by_name),
    )

    async def has_only_permanent_keys():
        return all(key.startswith(permanent) for key in await soak.keys())

    await until(has_only_permanent_keys)
    assert (await soak.usage())["channels in Redis"] == 7
    assert [path.name for path in (stack.folder / "storage").iterdir()] == ["storage.json"]
