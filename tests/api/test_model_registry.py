from shared.store import keys
from tests.support import batch_client
from tests.support.clients import ENDLESS, Api, chat, until

WITHOUT_MODEL = {"prompt": "Hello"}


async def submit_error(api, body):
    reply = await api.post("/v1/jobs", json={"input": body})
    return reply.status_code, reply.json()["error"]["message"]


async def test_while_no_model_is_known_any_name_is_accepted(api):
    assert (await api.submit(chat(model="later")))["model"] == "later"
    assert [model["model"] for model in (await api.status())["models"]] == ["later"]
    status, message = await submit_error(api, WITHOUT_MODEL)
    assert (status, "`input.model`" in message) == (400, True)


async def test_a_model_stays_known_after_its_worker_stops_and_an_unknown_model_is_a_404(
    fleet, worker
):
    await worker.stop()
    assert (await fleet.submit(WITHOUT_MODEL))["model"] == "simulated"
    assert await submit_error(fleet, chat(model="gpt")) == (
        404,
        "The model `gpt` does not exist. Valid aliases: simulated.",
    )


async def test_a_model_is_forgotten_30_days_after_its_last_worker(fleet, worker, store):
    await worker.stop()
    for days, known in ((29.9, 1), (0.2, 0)):
        await store.connection.redis.zincrby(keys.MODELS(), -days * 86_400e6, "simulated")
        assert len((await fleet.get("/v1/models")).json()["data"]) == known


async def test_the_model_may_be_left_out_when_just_one_has_a_live_worker(stack, fleet, worker):
    api = await Api.start(stack, model=["declared"])
    assert (await api.submit(WITHOUT_MODEL))["model"] == "simulated"
    await worker.stop()
    status, message = await submit_error(api, WITHOUT_MODEL)
    assert (status, "declared, simulated" in message) == (400, True)


async def test_a_worker_serves_a_model_that_its_engine_adds_later(fleet, engine):
    engine.models.append("an adapter")

    async def lists_both_models():
        return len((await fleet.get("/v1/models")).json()["data"]) == 2

    await until(lists_both_models)
    job = await fleet.run(chat(model="an adapter"))
    assert job["output"]["model"] == "an adapter"


async def test_an_alias_and_the_default_model_resolve_to_a_served_model(stack, fleet):
    api = await Api.start(stack, alias=["gpt-4o-mini=simulated"], default_model="b", model=["b"])
    assert (await api.submit(WITHOUT_MODEL))["model"] == "b"
    job = await api.run(chat(model="gpt-4o-mini"))
    assert (job["status"], job["model"]) == ("succeeded", "simulated")
    cards = (await api.get("/v1/models")).json()["data"]
    roots = {card["id"]: card["root"] for card in cards}
    assert roots == {"simulated": "simulated", "b": "b", "gpt-4o-mini": "simulated"}


async def test_status_shows_the_queues_and_the_workers(stack, api, engine):
    await stack.worker(engine.url, max_running=2)
    for priority in ("normal", "normal", "normal", "bulk", "bulk"):
        await api.submit(chat(max_tokens=ENDLESS), priority=priority)

    async def status_once_measured():
        status = await api.status()
        busy = [worker["running"] for worker in status["workers"]] == [2]
        return busy and status["models"][0]["tokens_per_second"] and status

    status = await until(status_once_measured)
    (model,), (worker,) = status["models"], status["workers"]
    assert model["queued"] == {"interactive": 0, "normal": 1, "bulk": 2}
    assert (model["running"], model["workers_wanted"], model["oldest_wait"] > 0) == (2, 1, True)
    assert (worker["models"], worker["state"], worker["limit"]) == (["simulated"], "ready", 2)
    assert 0 < worker["kv_usage"] < 1


async def test_the_default_model_is_listed_first_and_models_without_a_worker_last(
    stack, api, engine
):
    engine.models += ["z", "a"]
    await stack.worker(engine.url)
    await api.until_workers(1)
    api = await Api.start(stack, default_model="gpt", alias=["gpt=z"], model=["0"])
    names = [card["id"] for card in (await api.get("/v1/models")).json()["data"]]
    assert (names[0], set(names[1:3]), names[3:]) == ("z", {"a", "simulated"}, ["0", "gpt"])


async def test_an_error_lists_only_the_models_that_the_key_may_use(stack, redis):
    api = await Api.start(stack, model=["hers", "secret"], alias=["secret-alias=secret"])
    alice = await api.user(stack, "alice", allow_model=("hers",))
    replies = [
        (await alice.post(path, json=body)).text
        for path, body in [
            ("/v1/chat/completions", chat(model="gpt")),
            ("/v1/jobs", {"input": WITHOUT_MODEL}),
            ("/tokenize", {"model": "gpt", "prompt": "a"}),
            ("/v2/gpt/run", {"input": WITHOUT_MODEL}),
        ]
    ]
    batch = await batch_client.ended(alice, await batch_client.start(alice, [chat(model="gpt")]))
    for reply in (*replies, str(batch["errors"])):
        assert ("hers" in reply, "secret" in reply) == (True, False), reply
