"""Jobs from the API to real vLLM and back."""

import asyncio
import json

import httpx
import pytest
import runpod

from bench.subscriptions import text_of
from cli.engines.launch import CPU_MODEL
from tests.support import batch_client
from tests.support.clients import picture_question, types, until, until_limited_by, up_to
from tests.support.fork_server import stoker
from worker.engine.metrics import parse_metrics

pytestmark = pytest.mark.vllm

QUESTION = {"messages": [{"role": "user", "content": "Name a river."}], "temperature": 0}


async def ask_vllm(engine, path, body):
    """Send a request straight to vLLM, bypassing Stoker."""
    async with httpx.AsyncClient(timeout=None, trust_env=False) as http:
        return (await http.post(engine + path, json=body)).json()


@pytest.fixture
def start_worker(stack, api):
    """A function that starts a worker for an engine, and waits until the worker is ready."""

    async def start(engine):
        await stack.worker(engine)
        await api.until_workers(1)

    return start


async def test_a_stream_is_assembled_into_vllms_unstreamed_response(text_vllm, api, start_worker):
    await start_worker(text_vllm)
    body = {**QUESTION, "max_tokens": 12, "logprobs": True}
    expected = await ask_vllm(text_vllm, "/v1/chat/completions", body)
    events = await api.events(await api.submit({**body, "stream": True}))
    job = events[-1]["job"]
    (ours,), (theirs,) = job["output"]["choices"], expected["choices"]
    assert types(events) == ["started", "delta", "done"]
    assert text_of(events) == job["text"] == theirs["message"]["content"]
    assert ours["finish_reason"] == theirs["finish_reason"]
    assert len(ours["logprobs"]["content"]) == len(theirs["logprobs"]["content"])
    assert job["output"]["usage"]["total_tokens"] == expected["usage"]["total_tokens"]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_prompt_list_gets_one_choice_per_prompt(text_vllm, api, start_worker, stream):
    await start_worker(text_vllm)
    body = {"prompt": ["1, 2, 3,", "a, b, c,"], "max_tokens": 4, "temperature": 0}
    expected = await ask_vllm(text_vllm, "/v1/completions", body)
    job = await api.run({**body, "stream": stream})
    assert [each["text"] for each in job["output"]["choices"]] == [
        each["text"] for each in expected["choices"]
    ]


async def test_a_prompt_that_is_too_long_fails_with_vllms_message(text_vllm, api, start_worker):
    await start_worker(text_vllm)
    body = {"prompt": "word " * 3_000}
    rejection = await ask_vllm(text_vllm, "/v1/completions", body)
    job = await api.run(body)
    assert (job["status"], job["attempts"], job["error"]["status"]) == ("failed", 1, 400)
    assert job["error"]["message"] == rejection["error"]["message"]


async def test_a_cancel_frees_the_slot(text_vllm, api, start_worker):
    async def running():
        return parse_metrics((await api.get(f"{text_vllm}/metrics")).content).running

    async def idle():
        return not await running()

    await start_worker(text_vllm)
    job = await api.submit({**QUESTION, "max_tokens": 2_000, "ignore_eos": True, "stream": True})
    async with api.following(job) as events:
        await up_to(events, "delta")
    await until(running)
    before = parse_metrics((await api.get(f"{text_vllm}/metrics")).content).generation_tokens
    await api.cancel(job)
    await until(idle)
    after = parse_metrics((await api.get(f"{text_vllm}/metrics")).content).generation_tokens
    assert after - before < 1_000


async def test_a_chat_goes_on_from_its_text_on_another_worker(text_vllm, stack, api):
    worker = await stack.worker(text_vllm)
    await api.until_workers(1)
    body = {**QUESTION, "max_tokens": 150, "ignore_eos": True, "stream": True}
    async with api.following(await api.submit(body)) as events:
        before = [await anext(events) for _ in range(8)]
        worker.process.kill()
        await stack.worker(text_vllm)
        before += await up_to(events, "started")
        after = await up_to(events, "done")
    start = {"role": "assistant", "content": text_of(before)}
    rest = {"messages": [*QUESTION["messages"], start], "max_tokens": 3, "temperature": 0}
    rest |= {"continue_final_message": True, "add_generation_prompt": False}
    theirs = await ask_vllm(text_vllm, "/v1/chat/completions", rest)
    job = after[-1]["job"]
    assert types(before + after) == [*["started", "delta"] * 2, "done"]
    assert text_of(after).startswith(theirs["choices"][0]["message"]["content"])
    assert job["text"] == text_of(before + after)
    assert job["output"]["usage"]["completion_tokens"] == 150


async def test_a_backlog_of_more_jobs_than_slots_all_succeeds(text_vllm, api, start_worker):
    jobs = [
        await api.submit({"model": CPU_MODEL, "prompt": f"{n},", "max_tokens": 8})
        for n in range(80)
    ]
    await start_worker(text_vllm)
    ended = await asyncio.gather(*map(api.ended, jobs))
    assert {(job["status"], job["attempts"]) for job in ended} == {("succeeded", 1)}


async def test_embeddings_equal_vllms(embedding_vllm, api, start_worker):
    await start_worker(embedding_vllm)
    expected = await ask_vllm(embedding_vllm, "/v1/embeddings", {"input": "A river."})
    assert (await api.run({"input": "A river."}))["output"]["data"] == expected["data"]
    assert "does not serve" in (await api.run(QUESTION))["error"]["message"]


async def test_a_chat_can_hold_an_image(vision_vllm, api, start_worker):
    await start_worker(vision_vllm)
    job = await api.run({**picture_question((255, 0, 0)), "stream": True})
    assert "red" in job["text"].lower()


async def test_the_openai_package_runs_a_batch_from_upload_to_download(
    text_vllm, api, start_worker
):
    await start_worker(text_vllm)
    bodies = {"short": {**QUESTION, "max_tokens": 8}, "long": {**QUESTION, "max_tokens": 9_999}}
    url = "/v1/chat/completions"
    lines = [
        {"custom_id": name, "method": "POST", "url": url, "body": {"model": CPU_MODEL, **body}}
        for name, body in bodies.items()
    ]
    async with batch_client.openai_at(api) as client:
        file = await client.files.create(
            file=("in.jsonl", batch_client.jsonl(lines)), purpose="batch"
        )
        batch = await client.batches.create(
            input_file_id=file.id, endpoint=url, completion_window="24h"
        )
        await batch_client.ended(api, batch.to_dict())
        batch = await client.batches.retrieve(batch.id)
        good = (await client.files.content(batch.output_file_id)).json()
        bad = (await client.files.content(batch.error_file_id)).json()
    theirs = await ask_vllm(text_vllm, url, bodies["short"])
    assert batch_client.text_in(good) == theirs["choices"][0]["message"]["content"]
    assert batch.usage.total_tokens == theirs["usage"]["total_tokens"]
    assert (bad["custom_id"], bad["response"]["status_code"]) == ("long", 400)


async def stoker_batch(api, folder, table, *flags):
    (folder / "in.csv").write_text(table)
    command = "batch", "in.csv", "-o", "out.jsonl", f"--url={api.url}", *flags
    ran = await stoker(*command, "--param=temperature=0", cwd=folder)
    assert ran.status == 0, ran.err
    return [json.loads(line) for line in (folder / "out.jsonl").read_text().splitlines()]


async def test_stoker_batch_fills_columns_from_a_schema(text_vllm, api, start_worker, tmp_path):
    await start_worker(text_vllm)
    properties = {"mood": {"enum": ["happy", "sad"]}}
    schema = {"type": "object", "properties": properties, "required": ["mood"]}
    (tmp_path / "schema.json").write_text(json.dumps(schema | {"additionalProperties": False}))
    flags = "--template=Give the mood as JSON: {review}", "--schema=schema.json", "--max-tokens=60"
    rows = await stoker_batch(api, tmp_path, "review\nI love it.\nIt broke.\n", *flags)
    assert [row["mood"] in ("happy", "sad") for row in rows] == [True, True]


async def test_stoker_batch_shows_each_row_its_own_image(vision_vllm, api, start_worker, tmp_path):
    await start_worker(vision_vllm)
    for name, rgb in (("a", [255, 0, 0]), ("b", [0, 0, 255])):
        (tmp_path / f"{name}.ppm").write_bytes(b"P6 64 64 255\n" + bytes(rgb) * 64 * 64)
    table = "photo,prompt\na.ppm,What colour is this?\nb.ppm,What colour is this?\n"
    red, blue = await stoker_batch(api, tmp_path, table, "--image=photo", "--max-tokens=12")
    assert ("red" in red["text"].lower(), "blue" in blue["text"].lower()) == (True, True)


async def test_short_prompts_are_limited_by_slots_and_long_prompts_by_prefill(
    text_vllm, api, start_worker
):
    await start_worker(text_vllm)
    short = [{"prompt": f"{n}.", "max_tokens": 200, "ignore_eos": True} for n in range(100)]
    long = [{"prompt": f"{n} " + "and so on, " * 200, "max_tokens": 4} for n in range(100)]
    for lines, bottleneck in ((short, "slots"), (long, "prefill")):
        batch = await batch_client.start(api, lines)
        assert await until_limited_by(api, bottleneck)
        await batch_client.ended(api, await batch_client.cancel(api, batch))


async def test_runpods_client_gets_vllms_text_streamed_and_unstreamed(
    text_vllm, api, start_worker, monkeypatch
):
    await start_worker(text_vllm)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(runpod, "endpoint_url_base", f"{api.url}/v2")
    endpoint = runpod.Endpoint(CPU_MODEL, api_key="unused")
    body = {"prompt": "1, 2, 3, 4, 5,", "max_tokens": 40, "temperature": 0}
    expected = await ask_vllm(text_vllm, "/v1/completions", body)
    given = {"prompt": body.pop("prompt"), "sampling_params": body}
    (output,) = await asyncio.to_thread(endpoint.run_sync, given)
    job = await asyncio.to_thread(endpoint.run, given | {"stream": True})
    pieces = await asyncio.to_thread(list, job.stream())
    streamed = "".join(piece["choices"][0]["tokens"][0] for piece in pieces)
    assert output["choices"][0]["tokens"] == [streamed] == [expected["choices"][0]["text"]]
    usage = {"input": expected["usage"]["prompt_tokens"], "output": 40}
    assert output["usage"] == pieces[-1]["usage"] == usage
