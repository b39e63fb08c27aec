"""Joining the responses of a split request takes little memory, and is limited in size."""

import json
import tempfile

import pytest

from api.proxy import joined_response
from api.proxy.fan_out import FanOut, Subrequest
from api.proxy.joined_response import JoinedResponse
from bench.simulator import text
from bench.simulator.server import MODEL
from shared.errors import StokerError
from stoker.wire.endpoint import Endpoint
from tests.support.clients import Api, chunks_of
from tests.support.memory import peak_memory

TEXTS = [f"text {number}" for number in range(4_000)]


def rerank_response(*values):
    results = [{"index": index, "relevance_score": each} for index, each in enumerate(values)]
    return {"results": results, "usage": {"tokens": 2, "details": {"cached": 1}, "no": None}}


@pytest.mark.parametrize(("top_n", "order"), [(3, [33, 0, 32]), (0, [33, 0, 32, 1])])
async def test_rerank_results_are_sorted_and_cut_to_top_n_across_subrequests(top_n, order):
    joined = JoinedResponse(FanOut(Endpoint.RERANK, {"documents": TEXTS, "top_n": top_n}), 1_000)
    joined.add(Subrequest({}, [32, 33]), rerank_response(0.2, 0.9))
    joined.add(Subrequest({}, [0, 1]), rerank_response(0.5, 0.1))
    length, pieces = joined.encoded()
    body = b"".join([piece async for piece in pieces])
    joined.close()
    assert len(body) == length
    assert [each["index"] for each in json.loads(body)["results"]] == order
    assert json.loads(body)["usage"] == {"tokens": 4, "details": {"cached": 2}, "no": None}


def test_an_unwritable_temporary_folder_gets_an_error_that_names_tmpdir(monkeypatch, tmp_path):
    monkeypatch.setattr(joined_response, "MAX_IN_MEMORY", 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    joined = JoinedResponse(FanOut(Endpoint.RERANK, {"documents": TEXTS}), 1_000)
    with pytest.raises(StokerError, match="TMPDIR"):
        joined.add(Subrequest({}, [0, 1]), rerank_response(0.5))
    joined.close()


async def test_a_split_request_takes_less_memory_than_the_size_of_its_response(fleet):
    await fleet.post("/v1/embeddings", json={"input": TEXTS[:40]})
    before = peak_memory(fleet.child)
    reply = await fleet.post("/v1/embeddings", json={"input": TEXTS, "dimensions": 768})
    assert peak_memory(fleet.child) - before < len(reply.content)
    data = reply.json()["data"]
    assert [each["index"] for each in data] == list(range(len(TEXTS)))
    assert [each["embedding"] for each in data[::97]] == [
        text.embedding(each, 768) for each in TEXTS[::97]
    ]


async def test_embeddings_that_would_exceed_max_reply_are_refused_after_the_first_subrequest(
    stack, worker, engine
):
    api = await Api.start(stack, max_reply="5MB", model=[MODEL])
    await api.until_workers(1)
    texts = TEXTS * 50
    reply = await api.post("/v1/embeddings", json={"input": texts})
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "reply_too_large")
    # The refusal comes long before the engine has computed 5 MB, or about 25,000 embeddings.
    assert sum(len(json.loads(each)["input"]) for each in engine.received) < 12_000


async def test_max_reply_limits_only_unstreamed_responses(stack, worker):
    api = await Api.start(stack, max_reply="2kB", model=[MODEL])
    body = {"prompt": TEXTS[:64], "max_tokens": 2}
    assert "--max-reply" in (await api.post("/v1/completions", json=body)).text
    chunks = chunks_of((await api.post("/v1/completions", json=body | {"stream": True})).text)
    assert {chunk["choices"][0]["index"] for chunk in chunks} == set(range(64))


async def test_a_proxied_request_with_too_many_sequences_queues_nothing(stack, redis):
    api = await Api.start(stack, model=[MODEL])
    reply = await api.post("/v1/completions", json={"prompt": TEXTS, "n": 200})
    assert (reply.status_code, "250,000 sequences" in reply.text) == (400, True)
    assert (await api.get("/v1/jobs")).json()["data"] == []
