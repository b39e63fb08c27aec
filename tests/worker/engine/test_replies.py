"""A large answer must not block the event loop for so long that the worker loses its lease."""

import asyncio
import json
from itertools import repeat

import pytest

from bench.simulator.faults import Fault
from shared.models.job import Request
from shared.models.outcome import Succeeded
from stoker.wire.endpoint import Endpoint
from tests.support.clients import ENDLESS, chat, until
from worker.engine.replies import LARGE_ANSWER_BYTES, MAX_ANSWER_BYTES, TOO_LARGE, ReplyReader
from worker.engine.streams import ChoiceStream

MEGABYTE = 1 << 20


def completion(size):
    return json.dumps({"choices": [{"text": "x" * size, "finish_reason": "stop"}]})


def request(stream):
    return Request(Endpoint.COMPLETIONS, stream, b"{}")


async def as_stream(reads):
    for read in reads:
        yield read


@pytest.mark.parametrize(
    "read",
    [b"x" * MEGABYTE, b"data: " + b"x" * MEGABYTE + b"\n", f"data: {completion(MEGABYTE)}\n\n"],
    ids=["one line", "one event", "many events"],
)
async def test_a_stream_without_end_is_read_only_up_to_the_limit(read):
    reads = repeat(read if isinstance(read, bytes) else read.encode(), 100)
    stream = ChoiceStream(request(True), lambda *_: None)
    assert await ReplyReader().stream(stream, as_stream(reads)) == TOO_LARGE
    assert 100 - len(list(reads)) <= MAX_ANSWER_BYTES // MEGABYTE + 1


@pytest.mark.parametrize("status", [200, 400])
async def test_a_body_without_end_is_read_only_up_to_the_limit(status):
    reads = repeat(b"x" * MEGABYTE, 100)
    outcome = await ReplyReader().whole(request(False), status, as_stream(reads))
    assert outcome.error.status == (413 if status == 200 else status)
    assert 100 - len(list(reads)) == MAX_ANSWER_BYTES // MEGABYTE + 1


async def test_fields_that_every_chunk_repeats_do_not_count_against_the_limit():
    chunk = {"id": "x" * MEGABYTE, "choices": [{"text": "a", "finish_reason": "stop"}]}
    reads = [*repeat(f"data: {json.dumps(chunk)}\n\n".encode(), 40), b"data: [DONE]\n\n"]
    outcome = await ReplyReader().stream(
        ChoiceStream(request(True), lambda *_: None), as_stream(reads)
    )
    assert isinstance(outcome, Succeeded)


async def test_other_tasks_run_between_large_answers_that_arrive_together():
    reader, body = ReplyReader(), completion(2 * LARGE_ANSWER_BYTES).encode()
    tasks = [
        asyncio.create_task(reader.whole(request(False), 200, as_stream([body]))) for _ in range(4)
    ]
    done_counts = set()
    while not all(task.done() for task in tasks):
        done_counts.add(sum(task.done() for task in tasks))
        await asyncio.sleep(0)
    assert done_counts == {0, 1, 2, 3}


async def test_an_answer_past_the_limit_fails_alone_and_one_below_it_succeeds(fleet, engine):
    stream = await fleet.submit(chat(stream=True, max_tokens=ENDLESS))
    await until(lambda: engine.received)
    sizes = MAX_ANSWER_BYTES, MAX_ANSWER_BYTES - 100
    engine.faults.requests = [Fault(kind="garbage", body=completion(size)) for size in sizes]
    job = await fleet.run({"prompt": "a"})
    assert (job["attempts"], job["error"]["code"]) == (1, "answer_too_large")
    assert len((await fleet.run({"prompt": "a"}))["text"]) == sizes[1]
    job = await fleet.job(stream)
    assert (job["status"], job["attempts"], len(engine.received)) == ("running", 1, 3)
