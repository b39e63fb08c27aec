"""A job whose keys in Redis are evicted or overwritten stops no other job."""

import json

import pytest

from bench.simulator.server import MODEL
from shared.store import keys
from tests.support import batch_client
from tests.support.clients import ENDLESS, Api, chat, open_socket, until
from tests.support.webhook_receiver import LOOPBACK, Receiver

DAMAGES = {
    "deleted": lambda key: [("DEL", key)],
    "overwritten": lambda key: [("SET", key, "text")],
    "without a field": lambda key: [("HDEL", key, "attempts")],
    "with text for a number": lambda key: [("HSET", key, "sequences", "many")],
}


@pytest.fixture
async def api(stack, redis):
    return await Api.start(stack, model=[MODEL])


async def until_logged_and_idle(api, words):
    async def is_idle():
        (model,) = (await api.status())["models"]
        return not model["running"] and not any(model["queued"].values())

    await until(lambda: words in api.child.log.read_text())
    await until(is_idle)


@pytest.mark.parametrize("damage", DAMAGES)
async def test_a_queued_job_with_a_damaged_record_is_dropped(stack, store, api, engine, damage):
    first, second = await api.submit(chat("First")), await api.submit(chat("Second"))
    await store.connection.run_all(DAMAGES[damage](keys.JOB(first["id"])))
    await stack.worker(engine.url)
    assert (await api.ended(second))["status"] == "succeeded"
    await until_logged_and_idle(api, f"{first['id']} was dropped")
    assert [job["id"] for job in (await api.get("/v1/jobs")).json()["data"]] == [second["id"]]
    assert await store.connection.redis.keys(f"*{first['id']}*") == []


async def test_a_running_job_whose_record_is_deleted_frees_its_slot(store, fleet, engine):
    job = await fleet.submit(chat(stream=True, max_tokens=ENDLESS))
    await fleet.until_status(job, "running")
    await store.connection.redis.delete(keys.JOB(job["id"]))
    await until_logged_and_idle(fleet, f"{job['id']} was dropped")
    await until(lambda: not engine.scheduler.has_work)


async def test_a_job_whose_event_log_is_overwritten_fails_alone(store, fleet):
    body = chat(stream=True, max_tokens=ENDLESS)
    damaged, intact = await fleet.submit(body), await fleet.submit(body | {"max_tokens": 300})
    await fleet.until_status(damaged, "running")
    await store.connection.redis.set(keys.EVENTS(damaged["id"]), "text")
    await until_logged_and_idle(fleet, f"{damaged['id']} was failed")
    assert (await fleet.job(damaged))["error"]["code"] == "job_lost"
    intact = await fleet.job(intact)
    assert (intact["status"], intact["attempts"]) == ("succeeded", 1)


async def test_a_line_whose_record_is_deleted_gets_a_result(stack, store, api, engine):
    batch = await batch_client.start(api, batch_client.questions(3))
    redis = store.connection.redis
    (job_id,) = await until(lambda: redis.zrange(keys.WINDOW(batch["id"]), 1, 1))
    await redis.delete(keys.JOB(job_id.decode()))
    await stack.worker(engine.url)
    assert batch_client.codes(await batch_client.results(api, batch)) == {
        1: None,
        2: "job_lost",
        3: None,
    }
    await until_logged_and_idle(api, "was dropped")


async def test_a_batch_whose_record_is_deleted_stops_no_other(stack, store, api, engine):
    lost = await batch_client.start(api, batch_client.questions(3))
    await until(lambda: store.connection.redis.exists(keys.WINDOW(lost["id"])))
    await store.connection.redis.delete(keys.BATCH(lost["id"]))
    await until_logged_and_idle(api, f"{lost['id']} was dropped")
    await stack.worker(engine.url)
    other = await batch_client.start(api, batch_client.questions(2))
    assert batch_client.codes(await batch_client.results(api, other)) == {1: None, 2: None}
    assert len(engine.received) == 2


@pytest.mark.parametrize(
    "pattern", ["lane:*", "lane-turns:*", "owner-turns:*", "service:*", "expiries"]
)
async def test_an_evicted_part_of_the_queue_blocks_no_new_job(stack, store, api, engine, pattern):
    await api.submit(chat())
    await store.connection.redis.delete(*await store.connection.redis.keys(f"stoker:{pattern}"))
    await stack.worker(engine.url)
    assert (await api.run(chat(), priority="bulk"))["status"] == "succeeded"
    assert (await api.run(chat()))["status"] == "succeeded"


async def test_an_idempotency_key_whose_job_is_gone_makes_a_new_job(store, api):
    def submit():
        return api.post("/v1/jobs", json={"input": chat()}, headers={"Idempotency-Key": "once"})

    first = (await submit()).json()
    await store.connection.redis.delete(keys.JOB(first["id"]))
    assert (await submit()).raise_for_status().json()["id"] != first["id"]


async def test_a_damaged_event_log_ends_only_its_own_subscription_on_a_socket(stack, store, api):
    job, socket = await api.submit(chat()), await open_socket(stack, api)
    await store.connection.redis.set(keys.EVENTS(job["id"]), "text")
    await socket.send("subscribe", job_id=job["id"])
    reply = await anext(socket)
    assert (reply["job_id"], reply["error"]["code"]) == (job["id"], "internal_error")
    await socket.send("submit", input=chat())
    assert (await anext(socket))["type"] == "accepted"


async def test_the_webhook_of_a_damaged_runpod_job_does_not_stop_the_api(stack, store):
    api = await Api.start(stack, model=[MODEL], **LOOPBACK)
    receiver = await Receiver().start(stack, 500)
    receiver.is_awake.clear()
    body = {"input": {"prompt": "Hello"}, "webhook": receiver.url}
    job = await api.cancel((await api.post(f"/v2/{MODEL}/run", json=body)).json())
    await until(lambda: receiver.got)
    await store.connection.redis.hset(keys.JOB(job["id"]), "metadata", "{")
    receiver.is_awake.set()
    await until(lambda: len(receiver.got) == 2)
    assert json.loads(receiver.got[1][0])["data"] == {"id": job["id"]}
    await api.submit(chat())
