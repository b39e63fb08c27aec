import pytest

from bench.simulator import text
from bench.subscriptions import text_of
from tests.support.clients import ENDLESS, Api, chat, open_socket, up_to


@pytest.fixture
async def socket(stack, fleet):
    return await open_socket(stack, fleet)


async def test_one_socket_carries_many_jobs(socket):
    await socket.send("auth", key="ignored while there are no keys")
    for ref in "abc":
        await socket.send("submit", ref=ref, input=chat(ref, stream=True), priority="interactive")
    messages = [message for _ in "abc" for message in await up_to(socket, "done")]
    accepted = {each["ref"]: each["job"]["id"] for each in messages if each["type"] == "accepted"}
    assert list(accepted) == list("abc")
    for ref, job_id in accepted.items():
        events = [each for each in messages if each.get("job_id") == job_id]
        assert text_of(events) == text.answer(ref, 24)


async def test_unsubscribe_stops_the_events_and_cancel_ends_the_job(socket):
    await socket.send("submit", ref=1, input=chat(stream=True, max_tokens=ENDLESS))
    job_id = (await anext(socket))["job"]["id"]
    seen = await up_to(socket, "delta")
    await socket.send("unsubscribe", job_id=job_id)
    await socket.send("cancel", job_id=job_id)
    await socket.send("submit", ref=2, input=chat())
    seen += (await up_to(socket, "accepted"))[:-1]
    assert [each["type"] for each in await up_to(socket, "done")] == ["started", "done"]

    await socket.send("subscribe", job_id=job_id, after=seen[-1]["seq"])
    seen += await up_to(socket, "done")
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert seen[-1]["job"]["status"] == "cancelled"


async def test_http_and_websocket_submits_share_idempotency_keys(socket, fleet):
    headers = {"Idempotency-Key": "k"}
    job = (await fleet.post("/v1/jobs", json={"input": chat()}, headers=headers)).json()
    await socket.send("submit", ref="again", input=chat(), idempotency_key="k")
    assert (await anext(socket))["job"]["id"] == job["id"]


async def test_a_bad_message_gets_an_error_and_the_socket_stays_open(stack, redis):
    socket = await open_socket(stack, await Api.start(stack, max_body=1_000))
    for message, ref, cause in [
        ("{", None, "not valid JSON"),
        ("", None, "not valid JSON"),
        (b"\xff", None, "not valid JSON"),
        ("[]", None, "JSON object"),
        (" " * 1_001, None, "over the limit"),
        ('{"ref": "r"}', "r", "`op` must be one of"),
        ('{"op": [], "ref": {}}', None, "`op` must be one of"),
        ('{"op": "submit", "ref": 7}', 7, "`input` is required"),
        ('{"op": "submit", "input": {"prompt": "a"}, "colour": 1}', None, "`colour`"),
        ('{"op": "subscribe", "job_id": "job_0"}', None, "no job 'job_0'"),
        ('{"op": "subscribe", "job_id": "job_0", "after": -1}', None, "`after`"),
        ('{"op": "subscribe", "batch_id": "batch_0"}', None, "no batch"),
        ('{"op": "cancel"}', None, "either `job_id` or `batch_id`"),
    ]:
        await socket.connection.send(message)
        reply = await anext(socket)
        assert (reply["type"], reply["ref"]) == ("error", ref)
        assert cause in reply["error"]["message"]
    await socket.send("submit", input=chat())
    assert (await anext(socket))["type"] == "accepted"


async def test_only_a_submit_is_advised_to_move_an_unknown_field_into_input(stack, api):
    socket = await open_socket(stack, api)
    for op, fields in ("submit", {"input": chat()}), ("cancel", {"job_id": "job_0"}):
        await socket.send(op, colour=1, **fields)
        message = (await anext(socket))["error"]["message"]
        assert ("inside `input`" in message) == (op == "submit")
