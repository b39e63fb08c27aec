"""`stoker copy-to-cluster` moves the first release's data from a single Redis to a Cluster."""

import time

import pytest

from bench.redis_groups import Cluster
from bench.simulator import text
from bench.subscriptions import text_of
from shared.models.ids import partition_of
from shared.store import Store, keys
from tests.released.loader import Released, assert_ended_jobs_read_back
from tests.support import batch_client
from tests.support.clients import Api, chat, until
from tests.support.fork_server import stoker


@pytest.fixture
async def loaded(stack, redis):
    return await Released().load(stack)


@pytest.fixture
async def copy(stack, loaded):
    """Starts a Cluster, and returns a function that copies to it."""
    single = stack.redis_url
    await Cluster.start(stack)
    return lambda: stoker("copy-to-cluster", f"--redis={single}", f"--to={stack.redis_url}")


@pytest.mark.long
async def test_everything_opens_and_runs_on_the_cluster(stack, loaded, copy, engine):
    ran = await copy()
    assert (ran.status, "Copied" in ran.out) == (0, True), ran.err
    released = await loaded.start_api()
    await assert_ended_jobs_read_back(released)
    await stack.worker(engine.url)
    api = released.api
    assert (await api.ended(released.jobs["queued"]))["text"] == text.answer("Queued", 5)
    assert text_of(await api.events(released.jobs["cut"])) == text.answer("Cut", 30)
    batch = await batch_client.ended(api, released.batches["half_run"])
    assert len(await batch_client.lines_in(api, batch["output_file_id"])) == 12

    async def uses_another_shard():
        job = await api.run(chat(f"{time.time()}", max_tokens=1))
        (await api.delete(f"/v1/jobs/{job['id']}")).raise_for_status()
        return partition_of(job["id"])

    await until(uses_another_shard)
    await assert_ended_jobs_read_back(released)
    again = await copy()
    assert (again.status, "already used" in again.err) == (1, True), again.err


async def test_an_interrupted_copy_keeps_stoker_from_starting_and_can_be_run_again(
    stack, loaded, copy
):
    async with Store(stack.redis_url) as target:
        await target.connection.run_all([("SET", keys.COPYING(), 1), ("SET", keys.JOB("a"), 1)])
        refused = await stoker("keys", "list", f"--redis={stack.redis_url}")
        assert (refused.status, "unfinished copy" in refused.err) == (1, True), refused.err
        assert (await copy()).status == 0
        assert not await target.connection.run("EXISTS", keys.JOB("a"))
    await assert_ended_jobs_read_back(await loaded.start_api())


async def test_a_redis_that_is_in_use_is_not_copied(stack, store):
    single = stack.redis_url
    await (await Api.start(stack)).submit(chat())
    await until(lambda: store.connection.redis.exists(keys.REAPER()))
    await Cluster.start(stack, shards=1)
    ran = await stoker("copy-to-cluster", f"--redis={single}", f"--to={stack.redis_url}")
    assert (ran.status, "Stop every API and worker" in ran.err) == (1, True), ran.err
