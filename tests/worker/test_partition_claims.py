"""Between partitions, priorities and shares hold as they do within one."""

import asyncio
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from shared.models.job import Capacity
from shared.store import Store
from shared.store.constants import LARGE_BODY_BYTES
from stoker.wire.job import Priority
from tests.shared.store.shortcuts import ANSWER, claim, submit
from worker import partition_claims
from worker.partition_claims import MAX_UNSTORED_OUTCOMES, PartitionClaims

ONE_JOB = Capacity(1, 1, 10**9)


@pytest.fixture
async def stores(stack, redis, monkeypatch):
    """Three complete queues, each in a database of its own. None is asked for its age alone."""
    monkeypatch.setattr(partition_claims, "POLL_SECONDS", 3_600)
    first, second, third = (Store(f"{stack.redis_url}/{number}") for number in range(3))
    async with first, second, third:
        yield first, second, third


async def queue(store, priority, count):
    return {(await submit(store, priority=priority)).id for _ in range(count)}


async def take(claimer, count, capacity=ONE_JOB):
    results = [await claimer.claim(["m"], capacity) for _ in range(count)]
    return [claim for result in results for claim in result.claims]


def claimer_of(stores):
    return PartitionClaims(SimpleNamespace(is_single=False, available=stores), "w")


async def test_a_partition_with_unknown_jobs_is_asked_before_one_with_background_jobs(stores):
    first, second, _ = stores
    await queue(first, Priority.NORMAL, 1)
    for store in (first, second):
        await queue(store, Priority.INTERACTIVE, 1)
    claimer = claimer_of(stores)
    await take(claimer, 1)
    claimer.note_new_job(first)
    assert [each.priority for each in await take(claimer, 2)] == ["interactive", "normal"]


async def test_a_partitions_bulk_jobs_do_not_pay_for_its_jobs_of_a_higher_priority(stores):
    first, second, _ = stores
    await queue(first, Priority.NORMAL, 60)
    of_first = await queue(first, Priority.BULK, 40)
    await queue(second, Priority.BULK, 40)
    claimer = claimer_of(stores)
    await take(claimer, 70)
    claims = await take(claimer, 30)
    assert {each.priority for each in claims} == {Priority.BULK}
    assert 13 <= sum(each.job_id in of_first for each in claims) <= 17


async def test_a_partition_that_was_idle_has_earned_no_credit(stores):
    first, second, _ = stores
    await queue(first, Priority.BULK, 60)
    claimer = claimer_of(stores)
    await take(claimer, 30)
    of_second = await queue(second, Priority.BULK, 30)
    claimer.note_new_job(second)
    assert 9 <= sum(each.job_id in of_second for each in await take(claimer, 20)) <= 11


async def test_no_priority_starves_in_a_partition_of_its_own(stores):
    for store, priority in zip(stores, Priority, strict=True):
        await queue(store, priority, 100)
    claimer = claimer_of(stores)
    await take(claimer, 5)
    counts = Counter(each.priority for each in await take(claimer, 80))
    assert counts == {"interactive": 76, "normal": 2, "bulk": 2}


async def start_storing_too_many_outcomes(store, answer=ANSWER):
    count, held = MAX_UNSTORED_OUTCOMES + 1, []
    await queue(store, Priority.NORMAL, count + 1)
    while len(held) < count:
        held += await claim(store, count - len(held))
    writes = asyncio.gather(*(store.claims.finish(each, answer) for each in held))
    await asyncio.sleep(0)
    return writes


@pytest.mark.parametrize("padding", [0, LARGE_BODY_BYTES])
async def test_no_job_is_claimed_while_many_outcomes_wait_to_be_stored(store, padding):
    claimer = PartitionClaims(SimpleNamespace(is_single=True, first=store), "w")
    answer = replace(ANSWER, output=ANSWER.output + b" " * padding)
    writes = await start_storing_too_many_outcomes(store, answer)
    assert await take(claimer, 1) == []
    assert all(await writes)
    assert len(await take(claimer, 1)) == 1


async def test_outcomes_that_wait_for_one_partition_stop_no_claim_from_another(stores):
    first, second, _ = stores
    of_second = await queue(second, Priority.BULK, 1)
    claimer = claimer_of(stores)
    writes = await start_storing_too_many_outcomes(first)
    assert {each.job_id for each in await take(claimer, 1)} == of_second
    assert all(await writes)
    assert [each.priority for each in await take(claimer, 1)] == [Priority.NORMAL]
