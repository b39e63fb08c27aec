"""The current code opens the first release's data. `record.py` made the fixture."""

import csv
import json

import pytest
from redis.asyncio import Redis
from standardwebhooks import Webhook

from bench.simulator import text
from bench.subscriptions import text_of
from cli.children import free_port
from shared.store import keys
from tests.released.loader import ENDED_JOBS, Released, assert_ended_jobs_read_back, assert_holds
from tests.support import batch_client
from tests.support.clients import chat, until
from tests.support.fork_server import stoker
from tests.support.webhook_receiver import settled


@pytest.fixture
async def loaded(stack, redis):
    """The release's data, with no API running yet."""
    return await Released().load(stack)


@pytest.fixture
async def released(loaded):
    return await loaded.start_api()


@pytest.fixture
async def worker(stack, released, engine):
    """A worker that starts after the data is loaded."""
    return await stack.worker(engine.url)


def texts_in(table):
    with table.open(encoding="utf-8", newline="") as file:
        return [row["text"] for row in csv.DictReader(file)]


def prompts_sent_to(engine):
    bodies = map(json.loads, engine.received)
    return [body["messages"][-1]["content"] for body in bodies if "messages" in body]


async def test_ended_jobs_read_back_as_the_release_gave_them(released):
    await assert_ended_jobs_read_back(released)


async def test_ended_jobs_move_to_storage_and_read_back_the_same(released, store):
    redis, ids = store.connection.redis, [released.jobs[name]["id"] for name in ENDED_JOBS]

    async def have_moved():
        # The migration schedules these jobs for archiving in a minute. Make them due now.
        await redis.zadd(keys.ENDED(), dict.fromkeys(ids, 0), xx=True)
        return not await redis.exists(*map(keys.JOB, ids))

    await until(have_moved)
    await assert_ended_jobs_read_back(released)


async def test_the_releases_keys_keep_the_api_closed_once_redis_loses_them(released, store):
    await released.anonymous.child.stop()
    await store.connection.redis.flushall()
    await released.start_api()
    assert (await released.anonymous.get("/v1/models")).status_code == 401


async def test_an_ended_job_can_be_retried_and_deleted(released, worker):
    api, path = released.api, f"/v1/jobs/{released.jobs['cancelled']['id']}"
    again = await api.ended((await api.post(f"{path}/retry")).json())
    assert again["text"] == text.answer("Cancelled", 30)
    (await api.delete(path)).raise_for_status()
    assert (await api.get(path)).status_code == 404


async def test_queued_jobs_keep_their_places_and_run(released, stack, engine):
    api, plain, streamed = released.api, released.jobs["queued"], released.jobs["queued_stream"]
    for job in (plain, streamed):
        assert_holds(await api.job(job), job)
    await stack.worker(engine.url)
    assert (await api.ended(plain))["text"] == text.answer("Queued", 5)
    events = await api.events(streamed)
    assert text_of(events) == events[-1]["job"]["text"] == text.answer("Queued stream", 8)


async def test_the_releases_queued_jobs_count_for_their_owner(released, store):
    """These counts tell autoscaling how many jobs wait only for their key's token limit."""
    redis = store.connection.redis

    async def counts_agree():
        lanes = await redis.keys(keys.LANE("*", "alice", "*", "*"))
        in_lanes = sum([await redis.zcard(each) for each in lanes])
        counted = sum(map(int, await redis.hvals(keys.OWNER_QUEUED("alice"))))
        return counted == in_lanes >= 2

    await until(counts_agree)


async def test_a_cut_stream_keeps_its_events_and_ends_with_the_uncut_text(released, worker):
    seen = released.replies["cut_events"]
    events = await released.api.events(released.jobs["cut"])
    job = events[-1]["job"]
    assert_holds(events[: len(seen)], seen)
    assert text_of(events) == job["text"] == text.answer("Cut", 30)
    assert job["output"]["usage"]["completion_tokens"] == 30


async def test_a_finished_batch_and_all_files_read_back(released):
    api, batch, replies = released.api, released.batches["finished"], released.replies
    assert_holds(await batch_client.get(api, batch), batch)
    assert_holds(await batch_client.results(api, batch), replies["results"]["finished"])
    assert_holds((await api.get("/v1/files")).json()["data"], replies["files"])
    for file_id, lines in replies["file_lines"].items():
        assert await batch_client.lines_in(api, file_id) == lines


async def test_a_half_run_batch_keeps_its_results_and_runs_only_the_rest(released, worker, engine):
    api, earlier = released.api, released.replies["results"]["half_run"]
    batch = await batch_client.ended(api, released.batches["half_run"])
    results = await batch_client.results(api, batch)
    prompts = {line: f"About topic {line}" for line in range(1, 13)}
    assert batch["status"] == "completed"
    assert_holds(results[: len(earlier)], earlier)
    assert sorted((each["line"], batch_client.text_in(each)) for each in results) == [
        (line, text.answer(prompt, 10)) for line, prompt in prompts.items()
    ]
    assert len(await batch_client.lines_in(api, batch["output_file_id"])) == len(prompts)
    assert not {prompts[each["line"]] for each in earlier} & set(prompts_sent_to(engine))


async def test_stoker_batch_picks_up_the_batch_that_the_release_started(released, worker):
    ran = await released.run_command_again("interrupted.csv")
    assert ran.status == 0, ran.err
    assert f"Picking up {released.batches['half_run']['id']}" in ran.err
    assert texts_in(released.workdir / "interrupted.csv") == [
        text.answer(f"About topic {row}", 10) for row in range(1, 13)
    ]


async def test_stoker_batch_keeps_the_rows_that_the_release_wrote(released, worker):
    ran = await released.run_command_again("limited.csv")
    assert ran.status == 0, ran.err
    assert "with 10 rows" in ran.err
    assert texts_in(released.workdir / "limited.csv") == [
        text.answer(f"About topic {row}", 3) for row in range(1, 13)
    ]


async def test_keys_keep_their_rights_and_limits_and_a_revoked_key_stays_revoked(released, stack):
    admin, limited = await released.client("admin"), await released.client("limited")
    for refused in (released.anonymous, await released.client("revoked")):
        assert (await refused.get("/v1/models")).status_code == 401
    assert (await admin.job(released.jobs["succeeded"]))["owner"] == "alice"
    await limited.submit(chat())
    assert (await limited.post("/v1/jobs", json={"input": chat()})).status_code == 429
    listed = await stoker("keys", "list", f"--redis={stack.redis_url}")
    assert {"admin", "alice", "limited"} <= set(listed.out.split())


async def test_a_pending_webhook_is_delivered_and_signed_with_its_keys_secret(released):
    job = released.jobs["announced"]
    assert job["webhook"]["status"] == "pending"
    assert (await settled(released.api, job))["status"] == "delivered"
    (delivery,) = released.receiver.got
    event = Webhook(released.webhook_secret).verify(*delivery)
    assert (event["type"], event["data"]) == ("job.cancelled", {"id": job["id"]})


async def run_api(stack):
    places = f"--redis={stack.redis_url}", f"--storage={stack.folder / 'storage'}"
    return await stoker("api", *places, f"--port={free_port()}")


def assert_refused_as_newer(ran):
    assert ran.status != 0
    assert "newer" in ran.err
    assert "Upgrade" in ran.err
    assert "Traceback" not in ran.err


async def test_a_far_newer_format_in_redis_is_refused(loaded, stack, engine):
    async with Redis.from_url(stack.redis_url) as redis:
        await redis.set("stoker:format", 99)
        assert_refused_as_newer(await run_api(stack))
        worker = await stoker("worker", f"--redis={stack.redis_url}", f"--engine={engine.url}")
        assert_refused_as_newer(worker)
        assert await redis.get("stoker:format") == b"99"


def set_format(path, version):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": version}))


async def test_a_far_newer_format_in_storage_is_refused(loaded, stack):
    set_format(stack.folder / "storage" / "storage.json", 99)
    assert_refused_as_newer(await run_api(stack))


async def test_a_far_newer_record_of_stoker_batch_is_refused(released):
    set_format(released.workdir / ".limited.csv.stoker", 99)
    assert_refused_as_newer(await released.run_command_again("limited.csv"))
