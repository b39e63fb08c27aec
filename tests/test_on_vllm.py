"""Jobs from the API to real vLLM and back."""

import asyncio

import httpx
import pytest

from bench.viewers import text_of
from cli.local_engine import CPU_MODEL
from tests.driving import picture_question, types, until, up_to
from worker.engine.load import read_load

pytestmark = pytest.mark.vllm

QUESTION = {"messages": [{"role": "user", "content": "Name a river."}], "temperature": 0}


async def direct(engine, path, body):
    async with httpx.AsyncClient(timeout=None, trust_env=False) as http:
        return (await http.post(engine + path, json=body)).json()


@pytest.fixture
def feed(stack, api):
    async def start(engine):
        await stack.worker(engine)
        await api.until_workers(1)

    return start


async def test_a_stream_is_assembled_into_the_response_that_vllm_gives_whole(text_vllm, api, feed):
    await feed(text_vllm)
    body = {**QUESTION, "max_tokens": 12, "logprobs": True}
    whole = await direct(text_vllm, "/v1/chat/completions", body)
    events = await api.events(await api.submit({**body, "stream": True}))
    job = events[-1]["job"]
    (ours,), (theirs,) = job["output"]["choices"], whole["choices"]
    assert types(events) == ["started", "delta", "done"]
    assert text_of(events) == job["text"] == theirs["message"]["content"]
    assert ours["finish_reason"] == theirs["finish_reason"]
    assert len(ours["logprobs"]["content"]) == len(theirs["logprobs"]["content"])
    assert job["output"]["usage"]["total_tokens"] == whole["usage"]["total_tokens"]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_prompt_list_gets_a_choice_for_each(text_vllm, api, feed, stream):
    await feed(text_vllm)
    body = {"prompt": ["1, 2, 3,", "a, b, c,"], "max_tokens": 4, "temperature": 0}
    whole = await direct(text_vllm, "/v1/completions", body)
    job = await api.run({**body, "stream": stream})
    assert [each["text"] for each in job["output"]["choices"]] == [
        each["text"] for each in whole["choices"]
    ]


async def test_a_prompt_that_is_too_long_fails_with_vllms_message(text_vllm, api, feed):
    await feed(text_vllm)
    body = {"prompt": "word " * 3_000}
    refusal = await direct(text_vllm, "/v1/completions", body)
    job = await api.run(body)
    assert (job["status"], job["attempts"], job["error"]["status"]) == ("failed", 1, 400)
    assert job["error"]["message"] == refusal["error"]["message"]


async def test_a_cancel_frees_the_slot(text_vllm, api, feed):
    async def running():
        return read_load((await api.get(f"{text_vllm}/metrics")).content).running

    async def idle():
        return not await running()

    await feed(text_vllm)
    job = await api.submit({**QUESTION, "max_tokens": 2_000, "ignore_eos": True, "stream": True})
    async with api.following(job) as events:
        await up_to(events, "delta")
    await until(running)
    before = read_load((await api.get(f"{text_vllm}/metrics")).content).generation_tokens
    await api.cancel(job)
    await until(idle)
    after = read_load((await api.get(f"{text_vllm}/metrics")).content).generation_tokens
    assert after - before < 1_000


async def test_a_backlog_of_more_jobs_than_slots_all_succeeds(text_vllm, api, feed):
    jobs = [
        await api.submit({"model": CPU_MODEL, "prompt": f"{n},", "max_tokens": 8})
        for n in range(80)
    ]
    await feed(text_vllm)
    ended = await asyncio.gather(*map(api.ended, jobs))
    assert {(job["status"], job["attempts"]) for job in ended} == {("succeeded", 1)}


async def test_embeddings_are_vllms_own(embedding_vllm, api, feed):
    await feed(embedding_vllm)
    whole = await direct(embedding_vllm, "/v1/embeddings", {"input": "A river."})
    assert (await api.run({"input": "A river."}))["output"]["data"] == whole["data"]
    assert "another kind" in (await api.run(QUESTION))["error"]["message"]


async def test_a_chat_can_hold_an_image(vision_vllm, api, feed):
    await feed(vision_vllm)
    job = await api.run({**picture_question((255, 0, 0)), "stream": True})
    assert "red" in job["text"].lower()
