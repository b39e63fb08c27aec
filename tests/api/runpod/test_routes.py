"""RunPod's job API, tested through the real `runpod` package wherever it has a method."""

import asyncio
import json
from functools import partial

import aiohttp
import pytest
import runpod
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from bench.simulator import text
from bench.simulator.server import MODEL
from tests.shared.store import shortcuts
from tests.support import batch_client
from tests.support.clients import ENDLESS, PENALTY, Api, chat, chunks_of, until
from tests.support.webhook_receiver import LOOPBACK, Receiver, settled

NAME = "org/model"
URL = f"/v2/{NAME}"
MESSAGES = chat()["messages"]


@pytest.fixture
async def api(stack, redis, monkeypatch):
    api = await Api.start(stack, model=[MODEL], alias=[f"{NAME}={MODEL}"], **LOOPBACK)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(runpod, "endpoint_url_base", f"{api.url}/v2")
    return api


@pytest.fixture
def endpoint(api):
    return runpod.Endpoint(NAME, api_key="unused")


def runpod_input(tokens, stream=True, **options):
    return {
        "prompt": "Hello",
        "stream": stream,
        "sampling_params": {"max_tokens": tokens, **options},
    }


async def post(api, job_input, operation="run", **fields):
    reply = await api.post(f"{URL}/{operation}", json={"input": job_input, **fields})
    assert reply.status_code == 200, reply.text
    return reply.json()


async def poll(api, job):
    return (await api.get(f"{URL}/stream/{job['id']}")).raise_for_status().json()


async def poll_to_end(api, job):
    """Poll until the first reply with a final status, as RunPod's JavaScript SDK does."""
    outputs = []
    while True:
        reply = await poll(api, job)
        outputs += [piece["output"] for piece in reply["stream"]]
        if reply["status"] not in ("IN_QUEUE", "IN_PROGRESS"):
            return outputs, reply


async def first_piece(api, job):
    async def poll_outputs():
        return [piece["output"] for piece in (await poll(api, job))["stream"]]

    return await until(poll_outputs)


def joined_text(outputs, choice=0):
    return "".join(token for each in outputs for token in each["choices"][choice]["tokens"])


@pytest.mark.parametrize(
    ("job_input", "field"),
    [
        ({"prompt": "Hello"}, "prompt"),
        ({"messages": MESSAGES}, "messages"),
        ({"prompt": MESSAGES}, "messages"),
        ({"prompt": "Hello", "apply_chat_template": True, "max_batch_size": 50}, "messages"),
    ],
)
async def test_run_sync_returns_output_in_the_format_of_runpods_vllm_worker(
    fleet, engine, endpoint, job_input, field
):
    (output,) = await asyncio.to_thread(endpoint.run_sync, job_input)
    assert output == {
        "choices": [{"tokens": [text.answer("Hello", 100)]}],
        "usage": {"input": text.count_tokens("Hello"), "output": 100},
    }
    assert set(json.loads(engine.received[0])) == {field, "model", "max_tokens", "stream"}


async def test_a_job_is_run_polled_streamed_and_counted(fleet, endpoint):
    job = await asyncio.to_thread(endpoint.run, runpod_input(600))
    pieces = await asyncio.to_thread(list, job.stream())
    assert joined_text(pieces) == text.answer("Hello", 600)
    assert pieces[-1]["usage"]["output"] == 600
    assert await asyncio.to_thread(job.status) == "COMPLETED"
    status = (await fleet.get(f"{URL}/status/{job.job_id}")).json()
    assert set(status) == {"id", "status", "delayTime", "executionTime", "output"}
    assert joined_text(status["output"]) == text.answer("Hello", 600)
    assert await poll(fleet, status) == {"status": "COMPLETED", "stream": []}
    health = await asyncio.to_thread(endpoint.health)
    counts = {"completed": 1, "failed": 0, "inProgress": 0, "inQueue": 0, "retried": 0}
    assert (health["jobs"], health["workers"]["ready"]) == (counts, 1)


async def test_the_async_client_runs_and_cancels(fleet, engine):
    async with aiohttp.ClientSession() as http:
        endpoint = runpod.AsyncioEndpoint(NAME, http, api_key="unused")
        job = await endpoint.run(runpod_input(5, stream=False))
        assert joined_text([piece async for piece in job.stream()]) == text.answer("Hello", 5)
        job = await endpoint.run(runpod_input(ENDLESS))
        await until(lambda: engine.scheduler.has_work)
        assert (await job.cancel())["status"] == await job.status() == "CANCELLED"
    await until(lambda: not engine.scheduler.has_work)


async def test_concurrent_polls_through_two_apis_get_each_piece_exactly_once(stack, fleet, engine):
    other = await Api.start(stack)
    job = await post(fleet, runpod_input(500, n=2))
    outputs, has_ended = [], False
    while not has_ended:
        replies = await asyncio.gather(poll(fleet, job), poll(other, job))
        has_ended = any(reply["status"] == "COMPLETED" for reply in replies)
        pieces = [piece["output"] for reply in replies for piece in reply["stream"]]
        so_far = joined_text(outputs)
        whole = text.answer("Hello", 500)
        outputs += sorted(
            pieces, key=lambda each: not whole.startswith(so_far + joined_text([each]))
        )
    (whole,) = (await fleet.get(f"{URL}/status/{job['id']}")).json()["output"]
    assert len(outputs) > 1
    for choice in (0, 1):
        assert len(joined_text(outputs, choice)) == len(joined_text([whole], choice))
    assert joined_text(outputs) == joined_text([whole])


async def test_a_stream_polled_after_its_events_expire_gives_the_remaining_text(
    stack, redis, engine
):
    api = await Api.start(stack, keep_events=0, alias=[f"{NAME}={MODEL}"])
    await stack.worker(engine.url)
    job = await post(api, runpod_input(1_000))
    first = await first_piece(api, job)
    await api.until_status(job, "succeeded")
    assert joined_text(first + (await poll_to_end(api, job))[0]) == text.answer("Hello", 1_000)


async def test_a_stream_repeats_no_text_when_its_job_restarts(stack, api, engine):
    worker = await stack.worker(engine.url)
    job = await post(api, runpod_input(1_000, **PENALTY))
    first = await first_piece(api, job)
    await worker.stop()
    await stack.worker(engine.url)
    assert joined_text(first + (await poll_to_end(api, job))[0]) == text.answer("Hello", 1_000)


async def test_a_job_queued_during_a_restart_of_redis_streams_its_whole_text(
    stack, redis, api, engine
):
    streamed = chat(max_tokens=400, stream=True)
    job = await post(api, {"openai_route": "/v1/chat/completions", "openai_input": streamed})
    await redis.stop()
    await stack.redis()
    await stack.worker(engine.url)

    async def is_back():
        return (await api.get("/health")).is_success

    await until(is_back)
    pieces, last = await poll_to_end(api, job)
    deltas = (chunk["choices"][0]["delta"] for chunk in chunks_of("".join(pieces)))
    streamed_text = "".join(delta.get("content") or "" for delta in deltas)
    assert (last["status"], streamed_text) == ("COMPLETED", text.answer("Hello", 400))


async def test_openai_route_gives_the_response_or_its_stream(fleet, endpoint):
    run = partial(asyncio.to_thread, endpoint.run_sync)
    route = {"openai_route": "/v1/chat/completions"}
    (response,) = await run(route | {"openai_input": {"messages": MESSAGES}})
    assert response["choices"][0]["message"]["content"] == text.answer("Hello", 24)
    (models,) = await run({"openai_route": "/v1/models"})
    assert {card["id"] for card in models["data"]} == {MODEL, NAME}

    streamed = chat(max_tokens=300, stream=True, stream_options={"include_usage": True})
    pieces, _ = await poll_to_end(fleet, await post(fleet, route | {"openai_input": streamed}))
    for outputs in (pieces, await run(route | {"openai_input": streamed})):
        *chunks, last = chunks_of("".join(outputs))
        streamed_text = "".join(
            chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks
        )
        assert (streamed_text, last["usage"]["completion_tokens"]) == (
            text.answer("Hello", 300),
            300,
        )


async def test_openais_client_works_under_the_endpoint(fleet):
    http, base = DefaultAsyncHttpxClient(trust_env=False), f"{fleet.url}{URL}/openai/v1"
    async with AsyncOpenAI(base_url=base, api_key="unused", http_client=http) as client:
        assert (await client.models.list()).data[0].id == MODEL
        stream = await client.chat.completions.create(**chat(stream=True))
        streamed_text = [chunk.choices[0].delta.content or "" async for chunk in stream]
    assert "".join(streamed_text) == text.answer("Hello", 24)
    reply = await fleet.post(f"{URL}/openai/v1/completions", json={"prompt": "Hello"})
    assert reply.json()["model"] == MODEL


async def test_failures_and_timeouts_have_runpods_statuses(fleet, engine):
    failed = await post(fleet, runpod_input(5, temperature=-1), "runsync")
    assert (failed["status"], "temperature" in failed["error"]) == ("FAILED", True)
    timed_out = await post(fleet, runpod_input(ENDLESS), "runsync", policy={"executionTimeout": 50})
    assert timed_out["status"] == (await poll_to_end(fleet, timed_out))[1]["status"] == "TIMED_OUT"
    timed_out = await post(fleet, runpod_input(ENDLESS), "runsync", policy={"ttl": 500})
    assert timed_out["status"] == "TIMED_OUT"
    engine.faults.hung = True
    job = await post(fleet, runpod_input(5), "runsync?wait=1")
    assert job["status"] in ("IN_QUEUE", "IN_PROGRESS")
    engine.faults.hung = False
    assert (await fleet.get(f"{URL}/status-sync/{job['id']}")).json()["status"] == "COMPLETED"


async def test_purging_removes_only_the_callers_queued_jobs(stack, api, engine, store):
    engine.faults.hung = True
    await stack.worker(engine.url, max_running=1)
    alice, bob = await api.user(stack, "alice"), await api.user(stack, "bob")
    running = await post(alice, runpod_input(5, stream=False))
    await alice.until_status(running, "running")
    for number in range(230):
        await post(
            alice, runpod_input(5, stream=number % 2 == 0), policy={"lowPriority": number < 9}
        )
    batch = await batch_client.start(alice, batch_client.questions(3))
    await batch_client.until_counted(alice, batch, total=3)
    await post(bob, runpod_input(5))
    endpoint = runpod.Endpoint(NAME, api_key=alice.key)
    assert await asyncio.to_thread(endpoint.purge_queue, 60) == {
        "removed": 230,
        "status": "completed",
    }
    jobs = (await asyncio.to_thread(endpoint.health, 60))["jobs"]
    assert (jobs["inProgress"], jobs["inQueue"]) == (1, 4)


async def test_purging_removes_a_job_that_waits_for_its_next_attempt(store):
    await shortcuts.submit(store)
    await store.claims.finish(await shortcuts.claim_one(store), shortcuts.FAULT)
    assert [await store.jobs.cancel_queued(owner, "m") for owner in ("bob", "-")] == [0, 1]


async def test_a_key_may_come_without_a_scheme_and_a_wrong_one_is_refused(stack, api):
    alice = await api.user(stack, "alice", max_priority="normal")
    reply = await api.post(
        f"{URL}/run", json={"input": runpod_input(5)}, headers={"authorization": alice.key}
    )
    assert reply.json() == {"id": reply.json()["id"], "status": "IN_QUEUE"}
    with pytest.raises(RuntimeError, match="401"):
        await asyncio.to_thread(runpod.Endpoint(NAME, api_key="wrong").health)


async def test_the_webhook_receives_the_jobs_runpod_status(stack, fleet):
    receiver = await Receiver().start(stack)
    job = await post(fleet, runpod_input(5), "runsync", webhook=receiver.url)
    await settled(fleet, job | {"object": "job"})
    assert [json.loads(body) for body, _ in receiver.got] == [job]


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/v2/other/run", {"input": {"prompt": "?"}}, 404, MODEL),
        (f"{URL}/run", {"prompt": "?"}, 400, "`input`"),
        (f"{URL}/run", {"input": {"text": "?"}}, 400, "`prompt`"),
        (f"{URL}/run", {"input": {"prompt": ["a", "b"]}}, 400, "must be a string"),
        (f"{URL}/run", {"input": {"prompt": "?", "sampling_params": 1}}, 400, "sampling_params"),
        (f"{URL}/run", {"input": {"openai_route": "/sleep"}}, 400, "/v1/completions"),
        (f"{URL}/run", {"input": {"openai_route": "/v1/completions"}}, 400, "openai_input"),
        (f"{URL}/run", {"input": {"prompt": "?"}, "policy": {"ttl": -1}}, 400, "policy.ttl"),
        (f"{URL}/cancel/job_0", {}, 404, "job_0"),
    ],
)
async def test_bad_input_is_refused_with_its_cause(api, path, body, status, cause):
    reply = await api.post(path, json=body)
    assert (reply.status_code, cause in reply.json()["error"]["message"]) == (status, True)


async def test_route_and_body_and_a_string_of_messages_run(api, worker):
    passthrough = {"route": "/v1/chat/completions", "body": {"messages": MESSAGES, "max_tokens": 3}}
    (response,) = (await post(api, passthrough, "runsync"))["output"]
    assert response["choices"][0]["message"]["content"] == text.answer("Hello", 3)
    (models,) = (await post(api, {"route": "/v1/models"}, "runsync"))["output"]
    assert MODEL in [card["id"] for card in models["data"]]

    job = await post(api, {"messages": "Hello", "sampling_params": {"max_tokens": 3}}, "runsync")
    assert joined_text(job["output"]) == text.answer("Hello", 3)
    assert (await api.get(f"/v1/jobs/{job['id']}/input")).json()["messages"] == MESSAGES
    refused = await api.post(f"{URL}/run", json={"input": {"route": "/sleep", "body": {"a": 1}}})
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "input.route")


async def test_the_model_list_has_only_the_models_that_the_key_may_use(stack, redis):
    api = await Api.start(stack, model=[MODEL, "forbidden"])
    alice = await api.user(stack, "alice", allow_model=(MODEL,))
    models = (await alice.get(f"/v2/{MODEL}/openai/v1/models")).json()["data"]
    assert [card["id"] for card in models] == [MODEL]
