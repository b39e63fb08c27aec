import asyncio
import json

from tests.support.clients import Api, chat

PNG = "iVBORw0KGgo" + "A" * 100
# Pairs of a request body and the text that its error message must contain.
BAD_BODIES = [
    (b'{"input": ', "not valid JSON"),
    (b"", "not valid JSON"),
    (b'{"input": {"prompt": "\xff"}}', "not valid JSON"),
    (b'{"input": {"prompt": "\\ud83d"}}', "not valid JSON"),
    (b'{"input": {"a": ' + b"[" * 100_000, "not valid JSON"),
    ([], "JSON object"),
    ({}, "`input` is required"),
    (chat(), '{"input": {"messages"'),
    ({"input": "Hello"}, "`input`"),
    ({"input": {}}, "`messages`"),
    ({"input": chat(), "max_tokens": 5}, "Unknown field `max_tokens`"),
    ({"input": chat(), "priority": "urgent"}, "'interactive', 'normal' or 'bulk'"),
    ({"input": chat(), "timeout": "60"}, "`timeout`"),
    ({"input": chat(), "timeout": 0}, "`timeout`"),
    ({"input": chat(), "expires_in": float("nan")}, "`expires_in`"),
    ({"input": chat(), "metadata": {"a": "x" * 20_000}}, "`metadata`"),
    ({"input": chat(), "endpoint": "/sleep"}, "`endpoint`"),
    ({"input": chat(), "webhook": "example.com/done"}, "`webhook`: expected a URL"),
    ({"input": chat(model=7)}, "`input.model`"),
    ({"input": chat(stream="maybe")}, "`input.stream`"),
    ({"input": chat(stream=True, stream_options={"include_usage": "maybe"})}, "include_usage`"),
    ({"input": chat(n="5000")}, "this one has 5000"),
    ({"input": chat(n=2**63)}, "at most 256 sequences"),
    ({"input": chat(stream=True, stream_options=1)}, "`input.stream_options`"),
    ({"input": chat(messages="Hello")}, "`input.messages` must be a list"),
    ({"input": {"input": "a", "background": True}, "endpoint": "/v1/responses"}, "background`"),
    ({"input": {"prompt": ["a"] * 129, "n": 2}}, "/v1/batches"),
    ({"input": {"prompt": chat()["messages"]}}, "`input.messages`"),
    ({"input": {"prompt": [chat()["messages"]] * 2}}, "`input.messages`"),
    ({"input": {"prompt": PNG}}, "base64 image"),
    ({"input": {"prompt": ["Describe:", f"data:image/png;base64,{PNG}"]}}, "base64 image"),
]


async def test_a_bad_body_gets_a_400_that_names_the_cause_and_queues_nothing(api):
    for body, cause in BAD_BODIES:
        content = body if isinstance(body, bytes) else json.dumps(body)
        reply = await api.post("/v1/jobs", content=content)
        assert reply.status_code == 400, (cause, reply.text)
        assert list(reply.json()["error"]) == ["message", "type", "param", "code"]
        assert cause in reply.json()["error"]["message"]
    assert (await api.get("/v1/jobs")).json()["data"] == []


async def test_token_ids_and_text_that_only_resembles_an_image_are_accepted(api):
    for prompt in ["/9j/ starts every JPEG in base64", list(range(1_000)), [[1, 2], [3]]]:
        assert (await api.submit({"model": "m", "prompt": prompt}))["status"] == "queued"


async def test_a_bad_query_method_or_route_gets_an_error_in_the_standard_format(api):
    for path, status, param in [
        ("/v1/jobs?limit=0", 400, "limit"),
        ("/v1/jobs?after=job_x", 400, "after"),
        ("/v1/jobs?status=lost", 400, "status"),
        ("/v1/jobs/x?wait=nan", 400, "wait"),
        ("/v1/jobs/x/events?after=-1", 400, "after"),
        ("/v1/jobs/x/cancel", 405, None),
        ("/v2/jobs", 404, None),
    ]:
        reply = await api.get(path)
        assert (reply.status_code, reply.json()["error"]["param"]) == (status, param)


async def test_an_unknown_route_is_named_with_a_hint_at_a_wrong_base_url(api):
    for path, expected in [
        ("/chat/completions", "`/chat/completions`. The path lacks /v1"),
        ("/v1/v1/messages", "`/v1/v1/messages`. The path has an extra /v1"),
        ("/v1/%0A%3Cb%3E", "`/v1/%0A%3Cb%3E`. See /docs."),
        ("/" + "a" * 9_000, f"`/{'a' * 199}`. See /docs."),
    ]:
        reply = await api.post(path, json={})
        assert (reply.status_code, expected in reply.json()["error"]["message"]) == (404, True)


async def test_a_body_over_the_limit_is_refused_before_it_is_fully_read(api):
    chunk = b"100000\r\n" + b" " * 2**20 + b"\r\n"
    for header, partial_body in [
        (b"Content-Length: 33554433", b""),
        (b"Transfer-Encoding: chunked", chunk * 33),
    ]:
        reader, writer = await asyncio.open_connection("127.0.0.1", api.base_url.port)
        writer.write(
            b"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\n%b\r\n\r\n%b" % (header, partial_body)
        )
        reply = await reader.readuntil(b"}}")
        writer.transport.abort()
        assert reply.startswith(b"HTTP/1.1 413")
        assert b"33,554,432 bytes" in reply


async def test_with_redis_down_a_submit_is_a_503_and_the_api_recovers(stack):
    api = await Api.start(stack)
    for _ in range(2):  # Before Redis's first start, and after Redis has stopped.
        reply = await api.post("/v1/jobs", json={"input": chat()})
        assert (reply.status_code, reply.json()["error"]["code"]) == (503, "redis_unavailable")
        assert "retry-after" in reply.headers
        assert (await api.get("/health")).status_code == 503
        redis = await stack.redis()
        assert (await api.get("/health")).status_code == 200
        await api.submit(chat())
        await redis.stop()
