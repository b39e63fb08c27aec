"""The limits of each API key, and fair scheduling between keys."""

import asyncio
from collections import Counter

from bench.simulator.server import MODEL
from tests.support import batch_client
from tests.support.batch_client import NDJSON, jsonl, questions
from tests.support.clients import Api, chat, open_socket, until
from tests.support.fork_server import stoker


def assert_over_limit(reply, flag):
    assert (reply.status_code, "retry-after" in reply.headers) == (429, True), reply.text
    assert flag in reply.json()["error"]["message"]


def post_job(api, body=None, **fields):
    return api.post("/v1/jobs", json={"input": body or chat(), **fields})


async def test_each_key_has_its_own_limit_of_queued_jobs(stack, redis):
    api = await Api.start(stack, max_queued=5)
    alice, bob = await api.user(stack, "alice"), await api.user(stack, "bob", max_queued=6)
    for user, limit in ((alice, 5), (bob, 6)):
        replies = await asyncio.gather(*(post_job(user) for _ in range(20)))
        assert Counter(reply.status_code for reply in replies) == {202: limit, 429: 20 - limit}
    assert_over_limit(await alice.post("/v1/chat/completions", json=chat()), "--max-queued")
    await alice.cancel((await alice.get("/v1/jobs")).json()["data"][0])
    await alice.submit(chat())


async def test_a_split_request_stays_within_its_keys_limit_of_queued_jobs(stack, fleet):
    alice = await fleet.user(stack, "alice", max_queued=3)
    reply = await alice.post("/v1/completions", json={"prompt": ["?"] * 100, "max_tokens": 16})
    assert len(reply.json()["choices"]) == 100


async def test_max_stored_counts_files_and_jobs_and_deleting_them_frees_every_byte(
    stack, fleet, store
):
    alice = await fleet.user(stack, "alice", max_stored=22_000)
    batch = await batch_client.ended(
        alice, await batch_client.start(alice, [chat("x" * 9_000), b"?"])
    )
    job = await alice.run(chat("x" * 6_000))
    assert_over_limit(await batch_client.upload(alice, b"x" * 6_000), "--max-stored")
    assert_over_limit(await post_job(alice, chat("x" * 6_000)), "--max-stored")
    await alice.delete(f"/v1/jobs/{job['id']}")
    files = (await alice.get("/v1/files")).json()["data"]
    assert (await store.owners.accounts(["alice"]))[0].stored == sum(f["bytes"] for f in files)
    for kind in ("input", "output", "error"):
        await alice.delete(f"/v1/files/{batch[f'{kind}_file_id']}")
    assert (await store.owners.accounts(["alice"]))[0].stored == 0


async def test_each_key_has_a_limit_of_unfinished_batches(stack, api):
    alice = await api.user(stack, "alice", max_batches=1)
    batch = await batch_client.start(alice, questions(1))
    refusal = await alice.post("/v1/batches", content=jsonl(questions(1)), headers=NDJSON)
    assert_over_limit(refusal, "--max-batches")
    await batch_client.ended(alice, await batch_client.cancel(alice, batch))
    await batch_client.start(alice, questions(1))


async def test_http_and_websocket_subscriptions_count_against_one_limit(stack, api):
    alice = await api.user(stack, "alice", max_subscriptions=2, max_transfers=1)
    job, batch = await alice.submit(chat()), await batch_client.start(alice, questions(1))
    events, results = f"/v1/jobs/{job['id']}/events", f"/v1/batches/{batch['id']}/results"
    socket = await open_socket(stack, alice)
    async with alice.stream("GET", results, params={"follow": True}):
        assert_over_limit(await alice.get(results), "--max-transfers")
        assert_over_limit(await batch_client.upload(alice, b"{}"), "--max-transfers")
        for _ in range(2):  # The second subscription replaces the first.
            await socket.send("subscribe", job_id=job["id"])
        await socket.send("submit", input=chat(), ref="third")
        refusal = await anext(socket)
        assert (refusal["ref"], refusal["error"]["code"]) == ("third", "max_subscriptions")
        assert_over_limit(await alice.get(events), "--max-subscriptions")
        refusal = await anext(await open_socket(stack, alice, events))
        assert refusal["error"]["code"] == "max_subscriptions"
    await socket.connection.close()

    async def can_open_two_streams():
        async with alice.stream("GET", events) as one, alice.stream("GET", events) as two:
            return one.is_success and two.is_success

    await until(can_open_two_streams)
    await alice.until_statuses("queued")


async def test_a_priority_above_max_priority_is_refused_and_a_default_priority_is_lowered(
    stack, fleet
):
    alice = await fleet.user(stack, "alice", max_priority="bulk")
    assert_over_limit(await post_job(alice, priority="normal"), "--max-priority")
    path, header = "/v1/chat/completions", {"X-Stoker-Priority": "interactive"}
    assert_over_limit(await alice.post(path, json=chat(), headers=header), "--max-priority")
    assert (await alice.post(path, json=chat())).is_success
    await alice.run(chat())
    jobs = await alice.until_statuses("succeeded", "succeeded")
    assert [job["priority"] for job in jobs] == ["bulk", "bulk"]


async def test_keys_share_a_worker_equally_however_many_batches_they_start_and_cancel(
    stack, api, engine
):
    alice, bob = await api.user(stack, "alice"), await api.user(stack, "bob")
    file = (await batch_client.upload(alice, jsonl([chat("Alice", max_tokens=2)] * 2_000))).json()

    async def start_alices_batch():
        return (await alice.post("/v1/batches", json={"input_file_id": file["id"]})).json()

    alices_batches = [await start_alices_batch() for _ in range(20)]
    bobs_batch = await batch_client.start(bob, [chat("Bob", max_tokens=2)] * 300)
    for user, batch in ((alice, alices_batches[0]), (bob, bobs_batch)):
        await batch_client.until_counted(user, batch, total=1)
        line_job_path = f"/v1/jobs/job_{batch['id'].removeprefix('batch_')}{100:08x}"
        while not (await user.get(line_job_path)).is_success:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    await stack.worker(engine.url, max_running=4)
    for batch in alices_batches[10:]:
        await batch_client.cancel(alice, batch)
        await start_alices_batch()
    await until(lambda: len(engine.received) >= 400)
    assert 180 <= sum(b"Bob" in body for body in list(engine.received)[:400]) <= 220


async def test_one_events_token_cannot_use_up_its_keys_subscriptions(stack, api):
    alice = await api.user(stack, "alice")
    job = await alice.submit(chat())
    events = f"/v1/jobs/{job['id']}/events"
    with_token = f"{events}?token={job['events_token']}"
    streams = [await stack.enter_async_context(api.stream("GET", with_token)) for _ in range(33)]
    assert [each.status_code for each in streams] == [200] * 32 + [429]
    assert (await stack.enter_async_context(alice.stream("GET", events))).is_success


async def test_a_change_of_a_keys_limits_applies_to_its_open_websocket(stack, redis):
    api = await Api.start(stack, model=[MODEL])
    alice = await api.user(stack, "alice")
    socket = await open_socket(stack, alice)
    await socket.send("submit", input=chat(), priority="interactive")
    assert (await anext(socket))["type"] == "accepted"
    await stoker("keys", "update", "alice", "--max-priority=bulk", f"--redis={stack.redis_url}")

    async def is_refused_over_http():
        reply = await alice.post("/v1/jobs", json={"input": chat(), "priority": "interactive"})
        return reply.status_code == 429

    await until(is_refused_over_http)
    await socket.send("submit", input=chat(), priority="interactive")
    assert (await anext(socket))["error"]["code"] == "max_priority"
