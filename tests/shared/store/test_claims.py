import asyncio
from collections import Counter
from itertools import product

import pytest

from shared.models.job import Capacity, Size
from shared.models.outcome import Crashed, Requeued, Succeeded
from shared.models.owner import ANONYMOUS, Limits, Owner
from shared.store import keys
from shared.store.constants import CRASHES_TO_RUN_GROUPED, CRASHES_TO_RUN_SINGLY
from stoker.wire.job import Priority
from tests.shared.store.shortcuts import ANSWER, FAULT, append, claim, claim_one, heartbeat, submit
from tests.support.clients import until
from worker.quarantine import MAX_GROUP_SIZE, Quarantine

REJECTED = Requeued("the engine answered 503", was_rejected=True)


def ids(claims):
    return [each.job_id for each in claims]


async def test_jobs_go_by_priority_and_then_by_age(store):
    order = [Priority.BULK, Priority.NORMAL, Priority.INTERACTIVE, Priority.NORMAL]
    jobs = [await submit(store, priority=priority) for priority in order]
    assert [(await store.jobs.get(job.id)).position for job in jobs] == [3, 1, 0, 2]
    assert ids(await claim(store, 9)) == [jobs[i].id for i in (2, 1, 3, 0)]


async def test_every_twentieth_claim_prefers_the_lowest_priority(store):
    for priority in [Priority.BULK] * 5 + [Priority.INTERACTIVE] * 50:
        await submit(store, priority=priority)
    claims = await claim(store, 40)
    assert [i for i, each in enumerate(claims) if each.priority is Priority.BULK] == [19, 39]


async def test_owners_take_turns_however_many_lanes_one_has(store):
    place = {}
    for owner, lane in [("a", "1"), ("a", "2"), ("a", "3"), ("b", "1")]:
        for _ in range(10):
            place[(await submit(store, owner=Owner(owner, Limits()), lane=lane)).id] = owner + lane
    assert (await submit(store, owner=Owner("c", Limits()))).position == 2
    await store.jobs.cancel((await store.partitions.lists.jobs(["c"], None, 1, None)).first_id)
    claimed = Counter(place[id] for id in ids(await claim(store, 12)))
    assert claimed == {"a1": 2, "a2": 2, "a3": 2, "b1": 6}


async def test_a_worker_gets_only_its_models_and_those_in_turn(store):
    for model in ["x"] * 3 + ["a:b 火"] * 3 + ["other"]:
        await submit(store, model=model)
    models = [each.model for each in await claim(store, 9, models=("x", "a:b 火"))]
    assert models == ["a:b 火", "x"] * 3


async def test_capacity_counts_sequences_and_keeps_headroom_for_interactive_jobs(store):
    for _ in range(4):
        await submit(store, size=Size(4, 1_000))
    assert len(await claim(store, 5)) == 2
    assert await claim(store, Capacity(9, 0, 10**6)) == []
    assert len(await claim(store, Capacity(99, 99, 500))) == 1
    chat = await submit(store, priority=Priority.INTERACTIVE)
    assert ids(await claim(store, Capacity(9, 0, 0))) == [chat.id]


async def test_no_job_is_claimed_twice(store):
    jobs = [await submit(store) for _ in range(100)]
    claims = await asyncio.gather(*(claim(store, 30, worker=f"w{i}") for i in range(8)))
    assert sorted(id for each in claims for id in ids(each)) == [job.id for job in jobs]


async def test_a_requeued_job_goes_to_the_front_and_uses_no_attempt(store):
    first, _ = await submit(store), await submit(store)
    await store.claims.finish(await claim_one(store), Requeued("test"))
    job = await store.jobs.get(first.id)
    assert (job.status, job.attempts, job.position, job.started_at) == ("queued", 0, 0, None)
    assert (await claim_one(store)).job_id == first.id


async def test_a_fault_backs_off_and_the_third_fails_the_job(store):
    job = await submit(store)
    starts = []
    for _ in range(3):
        held = await claim_one(store)
        starts.append((await store.jobs.get(job.id)).started_at)
        await store.claims.finish(held, FAULT)
    job = await store.jobs.get(job.id)
    assert (job.status, job.attempts, job.error) == ("failed", 3, FAULT.error)
    assert starts[1] - starts[0] >= 0.5
    assert starts[2] - starts[1] >= 1


async def test_a_lost_claim_can_neither_append_nor_finish(store):
    job = await submit(store)
    stale = await claim_one(store)
    await store.leases.remove_worker("w")
    fresh = await claim_one(store)
    assert not await append(store, stale, 1, "stale")
    assert not await append(store, stale, 2, "stale")
    assert not await store.claims.finish(stale, ANSWER)
    assert (await store.jobs.get(job.id)).status == "running"
    assert await store.claims.finish(fresh, ANSWER)


async def test_a_finish_that_is_sent_twice_acts_once(store):
    job = await submit(store)
    held = await claim_one(store)
    assert await store.claims.finish(held, ANSWER)
    ended = await store.jobs.get(job.id)
    assert not await store.claims.finish(held, ANSWER)
    assert await store.jobs.get(job.id) == ended
    assert ended.text == "yes"


async def test_a_heartbeat_reports_lost_claims_and_requeues_forgotten_jobs(store):
    kept, forgotten, cancelled = [await submit(store) for _ in range(3)]
    claims = await claim(store, 3)
    await store.jobs.cancel(cancelled.id)

    async def is_requeued():
        assert await heartbeat(store, [claims[0], claims[2]]) == [claims[2].name]
        return (await store.jobs.get(forgotten.id)).status == "queued"

    await until(is_requeued)
    assert (await store.jobs.get(kept.id)).status == "running"


async def test_only_a_silent_worker_is_reaped(store, caplog):
    lost, kept = await submit(store), await submit(store)
    await claim(store, worker="silent")
    held = await claim(store, worker="alive")

    async def reaped():
        await heartbeat(store, held, worker="alive")
        return await store.leases.reap()

    await until(reaped)
    assert caplog.messages == ["Worker silent has gone silent. Its jobs are back in the queue."]
    assert (await store.jobs.get(lost.id)).status == "queued"
    assert (await store.jobs.get(kept.id)).status == "running"


async def test_nothing_is_reaped_straight_after_an_outage(store):
    await heartbeat(store, [])

    async def lease_ended():
        return not await store.fleet.workers()

    await until(lease_ended)
    assert not await store.leases.reap()
    await until(store.leases.reap)


async def test_a_job_past_its_time_expires_and_is_not_started(store):
    job = await submit(store, expires_in=0.000_001)
    assert await claim(store) == []
    job = await store.jobs.get(job.id)
    assert (job.status, job.error.code, job.attempts) == ("expired", "expired", 0)


async def test_background_jobs_use_interactive_capacity_only_behind_an_interactive_backlog(store):
    async def priority_of_the_twentieth():
        (held,) = await claim(store, Capacity(1, 0, 0), turn=19)
        return held.priority

    await submit(store, priority=Priority.BULK)
    await submit(store, priority=Priority.INTERACTIVE)
    assert await priority_of_the_twentieth() is Priority.INTERACTIVE
    for _ in range(2):
        await submit(store, priority=Priority.INTERACTIVE)
    assert await priority_of_the_twentieth() is Priority.BULK


async def test_a_worker_that_allows_no_background_job_gets_none_on_their_turn(store):
    for priority in (Priority.BULK, *[Priority.INTERACTIVE] * 3):
        await submit(store, priority=priority)
    (held,) = await claim(store, Capacity(1, 1, 100, allows_background=False), turn=19)
    assert held.priority is Priority.INTERACTIVE


@pytest.mark.parametrize(
    "expected",
    [
        {"interactive": 76, "normal": 2, "bulk": 2},
        {"interactive": 76, "normal": 4},
        {"normal": 76, "bulk": 4},
    ],
)
async def test_no_priority_and_no_model_starves(store, expected):
    for priority, model in product(expected, "mn"):
        for _ in range(45):
            await submit(store, priority=Priority(priority), model=model)
    claims = await claim(store, 80, models="mn")
    assert Counter(each.priority for each in claims) == expected
    assert {(each.priority, each.model) for each in claims} == set(product(expected, "mn"))


@pytest.mark.parametrize("size", [10, 100_000])
async def test_a_full_redis_ends_running_jobs_shows_them_and_starts_no_more(store, size):
    job, waiting = await submit(store), await submit(store)
    held = await claim_one(store)
    await store.connection.redis.config_set("maxmemory", 1)
    await store.connection.redis.script_flush()
    await store.connection.read_state()
    assert await store.claims.finish(
        held, Succeeded(b'{"choices":[{"text":"%b"}]}' % (b"x" * size))
    )
    assert await claim(store) == []
    jobs = (await store.partitions.lists.jobs([ANONYMOUS], None, 10, None)).data
    assert [(each.id, each.text) for each in jobs] == [(waiting.id, None), (job.id, "x" * size)]
    assert len([event async for event in store.subscriptions.follow(job, 0)]) == 2
    await store.jobs.erase(job.id)


async def test_the_first_engine_deaths_in_mid_stream_do_not_raise_the_crash_count(store):
    job, crash_counts = await submit(store), []
    while claims := await claim(store):
        crash_counts.append(claims[0].crash_count)
        await store.claims.finish(claims[0], Crashed(was_streaming=True))
    assert crash_counts == [0, 0, 0, 0, 0, 0, 1, 2, 3, 4]
    assert (await store.jobs.get(job.id)).status == "failed"


async def test_the_models_that_have_work_share_the_turns_evenly_at_each_priority(store):
    for model in "ad":
        for priority in [Priority.NORMAL] * 40 + [Priority.BULK] * 2:
            await submit(store, model=model, priority=priority)
    claims = await claim(store, 40, models=tuple("abcd"))
    assert sorted(each.model for each in claims if each.priority is Priority.BULK) == ["a", "d"]
    assert 18 <= sum(each.model == "a" for each in claims) <= 22


async def test_a_rejected_jobs_backoff_counts_as_waiting_and_other_outcomes_reset_it(
    store,
):
    job, redis = await submit(store, expires_in=600), store.connection.redis
    await store.claims.finish(await claim_one(store), REJECTED)
    await store.claims.finish(await claim_one(store), Requeued("it was stopped"))
    assert not await redis.hexists(keys.JOB(job.id), "turned_away_at")

    await redis.hset(keys.JOB(job.id), "turned_away_at", 1)
    await store.claims.finish(await claim_one(store), REJECTED)
    assert await claim(store) == []
    assert await redis.zscore(keys.EXPIRIES(), job.id) / 1e6 <= await store.connection.now() + 600


@pytest.mark.parametrize(
    ("crashes", "each"), [(CRASHES_TO_RUN_GROUPED, MAX_GROUP_SIZE), (CRASHES_TO_RUN_SINGLY, 1)]
)
async def test_workers_share_poison_job_candidates_and_run_other_jobs(store, crashes, each):
    for _ in range(3 * MAX_GROUP_SIZE):
        await submit(store)
    for _ in range(crashes):
        for held in await claim(store, room=99):
            await store.claims.finish(held, Crashed())
    other = await submit(store)

    room = Capacity(99, 99, 10**6, poison_candidates=Quarantine().free_candidate_slots)
    first, second = await claim(store, room, "first"), await claim(store, room, "second")
    assert (len(first), len(second)) == (each + 1, each)
    assert other.id in ids(first)
