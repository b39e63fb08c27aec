"""What the queue adds to a proxied request: priority, cancellation, retries and fan-out."""

import asyncio
import json
from contextlib import suppress

import httpx
import openai
import pytest

from bench.simulator import text
from bench.simulator.faults import Fault
from bench.simulator.scheduler import Shape
from bench.simulator.server import MODEL, Simulator
from cli.children import free_port
from tests.support.clients import (
    ENDLESS,
    PENALTY,
    Api,
    assert_hang_ups_cancel,
    chat,
    chunks_of,
    running,
    until,
)

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
streamed_and_unstreamed = pytest.mark.parametrize("stream", [False, True])


async def job_of(api, reply):
    return await api.get(f"/v1/jobs/{reply.headers['x-stoker-job']}")


def streamed_text(chunks):
    return "".join(each["delta"]["content"] for chunk in chunks for each in chunk["choices"])


@streamed_and_unstreamed
async def test_a_proxied_request_is_an_interactive_job_unless_a_header_sets_its_priority(
    fleet, stream
):
    for headers, priority in [({}, "interactive"), ({"X-Stoker-Priority": "bulk"}, "bulk")]:
        reply = await fleet.post(CHAT, json=chat(stream=stream), headers=headers)
        job = (await job_of(fleet, reply)).json()
        assert (job["priority"], job["text"]) == (priority, text.answer("Hello", 24))


@streamed_and_unstreamed
async def test_a_delivered_job_is_kept_only_as_long_as_its_events(stack, fleet, store, stream):
    api = await Api.start(stack, keep_events=0)
    reply = await api.post(CHAT, json=chat(stream=stream))
    assert not stream or streamed_text(chunks_of(reply.text)) == text.answer("Hello", 24)

    async def is_gone():
        return not await store.connection.redis.keys(f"*{reply.headers['x-stoker-job']}*")

    await until(is_gone)


@streamed_and_unstreamed
async def test_a_disconnect_cancels_a_queued_or_running_job(stack, api, engine, stream):
    await stack.worker(engine.url, max_running=1)
    await assert_hang_ups_cancel(api, engine, stream)


async def test_bad_input_is_refused_with_the_routes_own_field_names(fleet):
    for path, body, status, cause in [
        (CHAT, [], 400, "JSON object"),
        (CHAT, chat(model="another", stream=True), 404, MODEL),
        (CHAT, chat(stream="perhaps"), 400, "`stream` must"),
        (CHAT, chat(n=257), 400, "at most 256"),
        (COMPLETIONS, {"prompt": chat()["messages"]}, 400, "as `messages`"),
        ("/v1/responses", {"input": "Hello", "background": True}, 400, "`background`"),
        ("/v1/embeddings", {"input": "Hello", "encoding_format": "bytes"}, 400, "base64"),
    ]:
        reply = await fleet.post(path, json=body)
        assert (reply.status_code, cause in reply.json()["error"]["message"]) == (status, True)
    assert (await fleet.post(CHAT, content=json.dumps(chat()))).status_code == 400
    wrong = await fleet.post(CHAT, json=chat(), headers={"X-Stoker-Priority": "first"})
    assert (wrong.status_code, wrong.json()["error"]["param"]) == (400, "x-stoker-priority")
    await fleet.until_statuses()


@streamed_and_unstreamed
async def test_the_openai_package_does_not_retry_a_request_that_stoker_already_retried(
    fleet, engine, stream
):
    engine.faults.requests = [Fault(kind="status", times=99)]
    async with openai.AsyncOpenAI(base_url=f"{fleet.url}/v1", api_key="any") as client:
        with pytest.raises(openai.InternalServerError, match="A simulated 500"):
            await client.chat.completions.create(**chat(stream=stream))
    assert len(engine.received) == 3


@pytest.mark.parametrize("kind", ["abort", "error", "cut"])
async def test_a_stream_is_silently_retried_only_before_its_first_token(fleet, engine, kind):
    engine.faults.requests = [Fault(kind=kind, after_tokens=0)]
    reply = await fleet.post(CHAT, json=chat(stream=True))
    assert streamed_text(chunks_of(reply.text)) == text.answer("Hello", 24)

    engine.faults.requests = [Fault(kind=kind, after_tokens=3)]
    *chunks, last = chunks_of((await fleet.post(CHAT, json=chat(stream=True, **PENALTY))).text)
    assert (streamed_text(chunks), last["error"]["code"]) == (
        text.answer("Hello", 3),
        "engine_error",
    )
    failed, _ = await fleet.until_statuses("failed", "succeeded")
    assert failed["error"]["code"] == "engine_error"


async def test_a_request_whose_job_another_client_cancels_gets_an_error_that_forbids_a_retry(fleet):
    async with running(fleet.post(CHAT, json=chat(max_tokens=ENDLESS))) as request:
        (job,) = await fleet.until_statuses("running")
        await fleet.cancel(job)
        reply = await request
    assert (reply.json()["error"]["code"], reply.headers["x-should-retry"]) == (
        "cancelled",
        "false",
    )


@pytest.mark.parametrize(("stream", "wait"), [(False, 1), (True, 12)])
async def test_a_model_with_no_worker_gets_a_503_even_past_a_keep_alive(stack, redis, stream, wait):
    api = await Api.start(stack, worker_wait=wait)
    reply = await api.post(CHAT, json=chat(stream=stream))
    assert (reply.status_code, "retry-after" in reply.headers) == (503, True)
    assert f"serve `{MODEL}` for {wait} s" in reply.json()["error"]["message"]
    await api.until_statuses("cancelled")


async def test_a_request_waits_for_a_worker_to_start_and_for_a_draining_worker_to_finish_it(
    stack, redis, engine
):
    api = await Api.start(stack, worker_wait=60)
    async with running(api.post(CHAT, json=chat())) as request:
        await api.until_statuses("queued")
        worker = await stack.worker(engine.url, grace=600)
        assert (await request).status_code == 200

    no_wait = await Api.start(stack, worker_wait=0)
    engine.faults.hung = True
    async with running(no_wait.post(CHAT, json=chat())) as request:
        await api.until_statuses("running", "succeeded")
        worker.process.terminate()
        await api.until_workers(1, "draining")
        assert (await no_wait.post(CHAT, json=chat())).status_code == 503
        engine.faults.hung = False
        assert (await request).status_code == 200


@streamed_and_unstreamed
async def test_a_stopping_api_lets_proxied_requests_finish_within_its_grace_period(
    stack, fleet, engine, stream
):
    engine.faults.hung = True
    long_grace, no_grace = await Api.start(stack, grace=600), await Api.start(stack, grace=0)
    async with (
        running(long_grace.post(CHAT, json=chat(stream=stream))) as answered,
        running(no_grace.post(CHAT, json=chat(stream=stream))) as cut_short,
    ):
        await fleet.until_statuses("running", "running")
        long_grace.child.process.terminate()
        no_grace.child.process.terminate()
        assert "api_stopping" in (await cut_short).text
        assert await no_grace.child.exited() == 0
        engine.faults.hung = False
        assert (await job_of(fleet, await answered)).json()["status"] == "succeeded"
        assert "error" not in (await answered).text
    assert await long_grace.child.exited() == 0


async def test_an_api_that_stops_while_redis_is_unresponsive_tells_every_waiting_client(
    stack, redis
):
    relay, url = await stack.relay()
    api = await Api.start(stack, redis=url, model=[MODEL], worker_wait=600)
    address = api.url.removeprefix("http://").split(":")
    async with running(api.post(CHAT, json=chat())) as request:
        await api.until_statuses("queued")
        reader, writer = await asyncio.open_connection(*address)
        writer.write(
            b"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\n"
            b"Content-Length: 9\r\nExpect: 100-continue\r\n\r\n"
        )
        await reader.readuntil(b"100 Continue")
        relay.partition()
        api.child.process.terminate()
        assert (await request).json()["error"]["code"] == "api_stopping"
    assert b"api_stopping" in await reader.read()
    writer.close()
    assert await api.child.exited() == 0


@streamed_and_unstreamed
async def test_a_proxied_request_survives_a_restart_of_redis(stack, redis, fleet, engine, stream):
    engine.faults.hung = True
    async with running(fleet.post(CHAT, json=chat(stream=stream))) as request:
        await until(lambda: engine.scheduler.has_work)
        await redis.stop()
        engine.faults.hung = False
        await stack.redis()
        reply = await request
    answer = (
        streamed_text(chunks_of(reply.text))
        if stream
        else reply.json()["choices"][0]["message"]["content"]
    )
    assert answer == text.answer("Hello", 24)


@pytest.fixture
async def two_engines(stack, api):
    engines = [Simulator(Shape(slots=32, step_seconds=0.005)) for _ in range(2)]
    for engine in engines:
        await stack.worker(await stack.enter_async_context(engine.serving(free_port())))
    await api.until_workers(2)
    return engines


async def test_a_split_request_fills_two_engines_and_blocks_no_chat(api, two_engines):
    body = {"prompt": [f"Prompt {number}" for number in range(2_000)], "max_tokens": ENDLESS}

    async def has_a_backlog():
        return (await api.status())["models"][0]["queued"]["normal"] > 1_800

    async with running(api.post(COMPLETIONS, json=body)):
        await until(lambda: all(each.scheduler.stats.running == 32 for each in two_engines))
        await until(has_a_backlog)
        assert (await api.post(CHAT, json=chat(max_tokens=1))).status_code == 200
        assert await has_a_backlog()


async def test_a_split_request_returns_the_results_of_two_engines_in_order(api, two_engines):
    prompts = [f"Prompt {number}" for number in range(2_000)]
    reply = await api.post(COMPLETIONS, json={"prompt": prompts, "max_tokens": 40})
    assert all(engine.received for engine in two_engines)
    assert [(each["index"], each["text"]) for each in reply.json()["choices"]] == [
        (index, text.answer(prompt, 40)) for index, prompt in enumerate(prompts)
    ]
    assert reply.json()["usage"]["completion_tokens"] == 2_000 * 40


async def test_a_disconnect_cancels_every_subrequest_of_a_split_request_and_keeps_one_job(
    stack, fleet, engine
):
    fleet = await Api.start(stack, keep_events=0)
    body = {"prompt": ["Hello"] * 20_000, "max_tokens": ENDLESS}
    async with running(fleet.post(COMPLETIONS, json=body)):
        await until(lambda: engine.scheduler.stats.running == 256)

    async def is_empty():
        (model,) = (await fleet.status())["models"]
        return not (model["running"] or model["queued"]["normal"] or engine.scheduler.has_work)

    await until(is_empty)
    await fleet.until_statuses("cancelled")


async def test_a_disconnect_while_redis_is_down_cancels_the_job_when_redis_is_back(
    stack, redis, fleet, engine
):
    async with running(fleet.post(CHAT, json=chat(max_tokens=ENDLESS))):
        await fleet.until_statuses("running")
        await redis.stop()
    assert (await fleet.get("/health")).status_code == 503
    await stack.redis()
    await fleet.until_statuses("cancelled")


async def test_many_streams_at_once_each_get_their_own_text(fleet):
    replies = await asyncio.gather(
        *(fleet.post(CHAT, json=chat(f"Chat {number}", stream=True)) for number in range(50))
    )
    assert [streamed_text(chunks_of(reply.text)) for reply in replies] == [
        text.answer(f"Chat {number}", 24) for number in range(50)
    ]


async def test_the_proxied_jobs_of_a_killed_api_are_cancelled_and_free_their_slots(
    stack, redis, engine
):
    await stack.worker(engine.url, max_running=2)
    api, other = await Api.start(stack), await Api.start(stack)
    plain_job = await api.submit(chat(max_tokens=ENDLESS))
    await api.until_status(plain_job, "running")

    async def send_chat():
        with suppress(httpx.TransportError):
            await api.post("/v1/chat/completions", json=chat(max_tokens=ENDLESS))

    async with running(send_chat()), running(send_chat()):
        await until(lambda: engine.scheduler.stats.running == 2)
        await other.until_statuses("queued", "running", "running")
        api.child.process.kill()
        jobs = await other.until_statuses("cancelled", "cancelled", "running")
    assert jobs[0]["error"]["code"] == "api_lost"
    await until(lambda: engine.scheduler.stats.running == 1)
