"""Short runs of `make chaos` and of the soak, and rolling restarts."""

import asyncio
from dataclasses import replace

import pytest

from bench.chaos import checker, traffic
from bench.chaos.checker import Flaw
from bench.chaos.clients import Clients
from bench.chaos.fleet import Fleet
from bench.chaos.plan import APIS, GPUS, Fault, Kind, draw_faults
from bench.chaos.run import run
from bench.chaos.seen import Question, SeenBatch, SeenCall, SeenJob
from bench.client import session
from bench.soak import Soak
from shared.store import keys
from tests.driving import until


@pytest.mark.long
async def test_nothing_is_lost_doubled_failed_or_wrong_through_one_fault_of_each_kind(stack):
    verdict = await run(stack, seed=0, jobs=2_000, faults=len(Kind))
    assert verdict.findings == []
    assert verdict.continued > 0
    assert verdict.calls["whole"] > 0
    assert any("test request" in log.read_text() for log in stack.folder.glob("*-worker.log"))


def test_a_seed_gives_the_same_faults_and_work_each_time():
    assert draw_faults(1, 100) == draw_faults(1, 100) != draw_faults(2, 100)
    assert {fault.kind for fault in draw_faults(0, len(Kind))} == set(Kind)
    assert traffic.draw_work(1, 500) == traffic.draw_work(1, 500)


async def test_a_rolling_restart_of_every_process_shows_only_as_pauses(stack):
    fleet = await Fleet.start(stack)
    work = [SeenJob(Question(f"Question {n}", 1_000), is_streamed=True) for n in range(12)]
    async with session() as http, asyncio.TaskGroup() as tasks:
        clients = Clients(http, fleet.urls)
        for number, seen in enumerate(work):
            tasks.create_task(clients.job(seen, number % 3))
        await until(lambda: all(seen.grew_at for seen in work))
        for kind, count in ((Kind.STOP_WORKER, GPUS), (Kind.STOP_API, APIS)):
            for victim in range(count):
                await fleet.suffer(Fault(0, kind, victim, 0))
    for seen in work:
        seen.listed = [job := seen.events[-1]["job"]]
        kinds = [event["type"] for event in seen.events]
        assert (list(checker.judge(seen)), job["attempts"], "reset" in kinds) == ([], 1, False)
        assert kinds.count("started") > 1


async def test_the_checker_finds_what_is_lost_doubled_failed_or_wrong(fleet):
    job, batch = SeenJob(Question("A", 40), True), SeenBatch([Question(q, 3) for q in "BC"])
    async with session() as http:
        clients = Clients(http, [fleet.url])
        await traffic.send(clients, [job, batch], 0)
        await traffic.look_back(clients, [job, batch])
    started, first, *rest = job.events
    failure = {"type": "done", "job": job.listed[0] | {"status": "failed"}}
    failed_line = batch.results[1] | {"error": {"code": "engine_error"}}
    for seen, flaws in (
        (job, set()),
        (replace(job, events=job.events[:-1]), {Flaw.LOST}),
        (replace(job, listed=job.listed * 2), {Flaw.DOUBLED}),
        (replace(job, listed=[job.listed[0] | {"finished_at": 0}]), {Flaw.DOUBLED}),
        (replace(job, events=[started, first, first, *rest]), {Flaw.WRONG_STREAM}),
        (replace(job, events=[started, first | {"text": "?"}, *rest]), {Flaw.WRONG_STREAM}),
        (replace(job, question=Question("A", 39)), {Flaw.WRONG_RESULT, Flaw.WRONG_STREAM}),
        (SeenCall(job.question, ending="broken connection"), set()),
        (replace(job, events=[started, failure]), {Flaw.FAILED}),
        (SeenCall(job.question, ending="failure"), {Flaw.FAILED}),
        (replace(batch, results=[batch.results[0], failed_line]), {Flaw.FAILED}),
        (SeenCall(job.question), {Flaw.LOST}),
        (SeenCall(job.question, ending="whole"), {Flaw.WRONG_STREAM}),
        (batch, set()),
        (replace(batch, stored=batch.stored[:1]), {Flaw.LOST, Flaw.WRONG_STREAM}),
        (replace(batch, stored=batch.stored * 2), {Flaw.DOUBLED, Flaw.WRONG_STREAM}),
        (replace(batch, questions=batch.questions[::-1]), {Flaw.WRONG_RESULT}),
    ):
        assert {flaw for flaw, _ in checker.judge(seen)} == flaws


@pytest.mark.long
async def test_traffic_leaves_no_key_channel_or_file_behind(stack):
    soak = await Soak.start(stack)

    async def is_in_use():
        return len(await soak.keys()) > 100

    await asyncio.gather(soak.round(seed=0, seconds=1), until(is_in_use))
    fleets = (keys.FORMAT, keys.LEASES, keys.WORKERS, keys.MODELS, keys.MODEL_CARDS, keys.REAPER)
    by_name = (keys.HEALTH, keys.TOTALS, keys.CONTEXT_LENGTHS)
    lasting = (*(key() for key in (*fleets, keys.STORAGE)), *(key("") for key in by_name))

    async def is_bare():
        return all(key.startswith(lasting) for key in await soak.keys())

    await until(is_bare)
    assert (await soak.holdings())["channels in Redis"] == 6
    assert [path.name for path in (stack.folder / "storage").iterdir()] == ["storage.json"]
