"""Sends each request to an engine directly and through Stoker, and compares the responses."""

import json
from itertools import groupby

import openai
import pytest

from bench.simulator.scheduler import Shape
from bench.simulator.server import Simulator
from cli.children import free_port
from tests.support.clients import picture_question
from tests.support.comparison import comparable

CHAT = {"messages": [{"role": "user", "content": "Name a river."}], "max_tokens": 8}
PROMPT = {"prompt": "1, 2, 3,", "max_tokens": 5}
USAGE = {"stream_options": {"include_usage": True}}
SCHEMA = {"type": "object", "properties": {"wet": {"type": "boolean"}}, "required": ["wet"]}
STRUCTURED = {"type": "json_schema", "json_schema": {"name": "river", "schema": SCHEMA}}
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": SCHEMA}}]
LONG_LIST = [f"{number}, {number + 1}," for number in range(70)]

# The package calls /v1/completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


@pytest.fixture
def connect_clients(stack, api):
    async def connect(engine):
        await stack.worker(engine)
        await api.until_workers(1)
        clients = [
            await stack.enter_async_context(
                openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="any", max_retries=0)
            )
            for url in (engine, api.url)
        ]
        return ClientPair(clients, (await clients[0].models.list()).data[0].id)

    return connect


class ClientPair:
    """Two OpenAI clients: the first for the engine, the second for Stoker in front of it."""

    def __init__(self, clients, model):
        self.clients, self.model = clients, model

    async def ask(self, client, route, body):
        stream, body = body.get("stream"), {"model": self.model, **body}
        match route:
            case "chat":
                create = client.chat.completions.create
                reply = await create(model="", messages=[], stream=stream, extra_body=body)
            case "completions":
                create = client.completions.create
                reply = await create(model="", prompt="", stream=stream, extra_body=body)
            case "embeddings":
                reply = await client.embeddings.create(**body)
            case "responses":
                reply = await client.responses.create(**body)
            case _:
                return comparable(await client.post(route, body=body, cast_to=object))
        if stream:
            return summarize_stream(
                [comparable(chunk.to_dict(warnings=False)) async for chunk in reply]
            )
        return comparable(reply.to_dict(warnings=False))

    async def assert_same_response(self, route, **body):
        if route in ("chat", "completions", "responses"):
            body = {"temperature": 0, **body}
        direct, proxied = [await self.ask(client, route, body) for client in self.clients]
        assert proxied == direct
        return proxied

    async def assert_same_streamed_or_not(self, route, **body):
        for options in ({"stream": False}, {"stream": True}, {"stream": True, **USAGE}):
            await self.assert_same_response(route, **body, **options)

    async def errors(self, route, **body):
        errors = []
        for client in self.clients:
            with pytest.raises(openai.APIStatusError) as raised:
                await self.ask(
                    client, route, {"stream": False, **body} if route == "chat" else body
                )
            errors.append(raised.value)
        direct, proxied = errors
        assert (type(proxied), proxied.status_code) == (type(direct), direct.status_code)
        return proxied.body, direct.body

    async def assert_same_error(self, route, **body):
        proxied, direct = await self.errors(route, **body)
        assert proxied == direct


def shape(value):
    """Describe the fields and types of a JSON value, without its contents."""
    match value:
        case dict():
            return json.dumps({field: shape(each) for field, each in value.items()}, sort_keys=True)
        case list():
            return str(sorted(set(map(shape, value))))
    return type(value).__name__


def summarize_stream(chunks):
    """Each choice's text, sequence of chunk shapes and usage.

    Chunks cannot be compared one by one, because vLLM merges tokens when a client reads slowly.
    """
    by_choice = {}
    for chunk in chunks:
        by_choice.setdefault(chunk["choices"][0]["index"] if chunk["choices"] else None, []).append(
            chunk
        )

    def texts(chunk):
        return [
            each.get("text") or each.get("delta", {}).get("content") for each in chunk["choices"]
        ]

    return {
        index: (
            "".join(piece or "" for chunk in its_chunks for piece in texts(chunk)),
            [each for each, _ in groupby(map(shape, its_chunks))],
            its_chunks[-1].get("usage"),
        )
        for index, its_chunks in by_choice.items()
    }


async def test_tool_calls_reasoning_and_many_choices_match_the_simulated_engine(
    stack, connect_clients
):
    both = await connect_clients(
        await stack.enter_async_context(Simulator(Shape()).serving(free_port()))
    )
    await both.assert_same_streamed_or_not("chat", **CHAT, tools=TOOLS, parallel_tool_calls=True)
    await both.assert_same_streamed_or_not("chat", **CHAT, reasoning_effort="low", tools=TOOLS)
    await both.assert_same_streamed_or_not("chat", **CHAT, n=3, logprobs=True)
    await both.assert_same_streamed_or_not("completions", prompt=LONG_LIST, n=2, max_tokens=20)
    await both.assert_same_error("chat", **CHAT, temperature=-1, stream=True)


@pytest.mark.vllm
async def test_a_text_models_responses_match_vllms(text_vllm, connect_clients):
    both = await connect_clients(text_vllm)
    direct, proxied = [comparable((await each.models.list()).to_dict()) for each in both.clients]
    assert proxied == direct
    for options in [
        {},
        {"logprobs": True, "top_logprobs": 2},
        {"stop": [" is"], "include_stop_str_in_output": True, "repetition_penalty": 1.1},
        {"return_token_ids": True},
        {"response_format": STRUCTURED},
        {"structured_outputs": {"choice": ["Nile", "Rhine"]}},
    ]:
        await both.assert_same_streamed_or_not("chat", **CHAT, **options)
    await both.assert_same_response("chat", **CHAT, stream=False, n=2, temperature=1, top_k=1)
    await both.assert_same_response(
        "chat", **CHAT, stream=True, n=2, temperature=1, top_k=1, **USAGE
    )
    running_usage = {"include_usage": True, "continuous_usage_stats": True}
    await both.assert_same_response("chat", **CHAT, stream=True, stream_options=running_usage)
    await both.assert_same_streamed_or_not("completions", **PROMPT)
    await both.assert_same_streamed_or_not("completions", **PROMPT, echo=True, logprobs=1)
    await both.assert_same_response("completions", prompt=[[1, 2], [3]], max_tokens=2, stream=False)
    await both.assert_same_response("completions", prompt=LONG_LIST, max_tokens=1, stream=False)
    await both.assert_same_response("responses", input="Name a river.", max_output_tokens=8)


@pytest.mark.vllm
async def test_a_text_models_errors_match_vllms(text_vllm, connect_clients):
    both = await connect_clients(text_vllm)
    for mistake in [
        {"temperature": -1},
        {"temperature": -1, "stream": True},
        {"max_tokens": 100_000},
        {"max_tokens": "many"},
        {"messages": "Hello"},
        {"messages": []},
        {"messages": [{"role": "user", "content": "word " * 3_000}], "stream": True},
        {"tools": TOOLS, "tool_choice": "auto"},
        {"n": 0},
        USAGE,
        picture_question((0, 0, 0)),
    ]:
        await both.assert_same_error("chat", **CHAT | mistake)
    await both.assert_same_error("completions", prompt="", stream=False)
    await both.assert_same_error("completions", prompt=[*LONG_LIST, "word " * 3_000], stream=False)
    proxied, direct = await both.errors("chat", **CHAT, model="another")
    assert proxied["message"] == direct["message"]
    await both.errors("embeddings", input="A river.")


@pytest.mark.vllm
async def test_a_vision_models_responses_match_vllms(vision_vllm, connect_clients):
    both = await connect_clients(vision_vllm)
    await both.assert_same_response("chat", **picture_question((0, 0, 255)), stream=False)
    answer = await both.assert_same_response("chat", **picture_question((0, 0, 255)), stream=True)
    assert "blue" in answer[0][0].lower()
    broken = {"type": "image_url", "image_url": {"url": "data:image/png;base64,A"}}
    await both.assert_same_error("chat", messages=[{"role": "user", "content": [broken]}])


@pytest.mark.vllm
async def test_an_embedding_models_responses_match_vllms(embedding_vllm, connect_clients):
    both = await connect_clients(embedding_vllm)
    await both.assert_same_response("embeddings", input="A river.", encoding_format="base64")
    await both.assert_same_response(
        "embeddings", input=["A river.", "A hill."], encoding_format="float"
    )
    await both.assert_same_response("embeddings", input=LONG_LIST * 5)
    places = ["The Alps", "The Nile", "A desk"]
    await both.assert_same_response("/rerank", query="A river", documents=places)
    await both.assert_same_response("/score", queries=LONG_LIST * 4, documents=LONG_LIST * 4)
    # Only the results are compared. Usage differs, because each subrequest repeats the query.
    rerank = {"query": "A river", "documents": LONG_LIST + places, "top_n": 2}
    direct, proxied = [await both.ask(client, "/rerank", rerank) for client in both.clients]
    assert proxied["results"] == direct["results"]
    await both.assert_same_error("embeddings", input="word " * 3_000)
    await both.assert_same_error("embeddings", input="A river.", dimensions=7)
    await both.errors("chat", **CHAT)
