import re

from cli.children import Child, free_port
from tests.support import batch_client
from tests.support.clients import STOKER, Api, chat, until
from tests.support.fork_server import stoker


async def test_a_key_is_created_used_counted_revoked_and_replaced(stack, fleet, tmp_path):
    async def keys(*args):
        return await stoker("keys", *args, f"--redis={stack.redis_url}")

    created = await keys("create", "alice", "--max-priority=normal")
    assert re.fullmatch(r"sk-\S+\n", created.out)
    assert re.search(r"whsec_\S{44}", created.err)
    assert "STOKER_API_KEY" in created.err
    assert (await keys("create", "alice")).status == 1
    alice, url = await fleet.holding(stack, created.out.strip()), f"--url={fleet.url}"
    job = await alice.run(chat(stream=True))
    batch = await batch_client.ended(
        alice, await batch_client.start(alice, batch_client.questions(3))
    )
    input_tokens = job["output"]["usage"]["prompt_tokens"] + batch["usage"]["input_tokens"]
    row = (await keys("list")).out.splitlines()[1].split()
    assert row[:2] + row[3:5] + row[6:] == [
        "alice",
        "user",
        f"{input_tokens}",
        "33",
        "--max-priority=normal",
    ]

    (tmp_path / "in.txt").write_text("Hi")
    for command in (["ask", "Hi"], ["status"], ["batch", "in.txt", "-o", "out.csv"]):
        rejected = await stoker(*command, url, cwd=tmp_path)
        assert (bool(rejected.status), "--api-key" in rejected.err) == (True, True), rejected.err
        assert "STOKER_API_KEY" in rejected.err
        ran = await stoker(*command, url, f"--api-key={alice.key}", cwd=tmp_path)
        assert (ran.status, "o worker" in ran.out + ran.err) == (0, False), ran

    assert [(await keys("revoke", name)).status for name in ("alice", "bob")] == [0, 1]
    assert "revoked" in (await keys("list")).out
    again = await fleet.holding(stack, (await keys("create", "alice")).out.strip())
    assert await again.job(job) == job
    assert (await alice.get("/v1/jobs")).status_code == 401
    with_old_token = await fleet.get(f"/v1/jobs/{job['id']}?token={job['events_token']}")
    assert with_old_token.status_code == 401


async def test_ask_says_which_limit_of_its_key_it_waits_for(stack, fleet, tmp_path):
    created = await stoker(
        "keys", "create", "alice", "--tokens-per-day=1", f"--redis={stack.redis_url}"
    )
    alice = await fleet.holding(stack, created.out.strip())
    await alice.run(chat())
    command = [STOKER, "ask", "Hi", f"--url={fleet.url}", f"--api-key={alice.key}"]
    ask = await stack.enter_async_context(Child("ask", command, log=tmp_path / "ask-0.log"))
    await until(lambda: ask.check() or "Ctrl-C cancels" in ask.log.read_text())
    assert "--tokens-per-day" in ask.log.read_text()


async def test_keys_finds_the_redis_of_stoker_up_whether_or_not_it_is_running(
    stack, engine, tmp_path
):
    folder, port = f"--data-dir={tmp_path}/data", free_port()
    assert (await stoker("keys", "list", folder)).status == 1
    before = await stoker("keys", "create", "alice", folder)
    command = [STOKER, "up", folder, f"--port={port}", f"--engine={engine.url}"]
    up = await stack.enter_async_context(Child("up", command, log=tmp_path / "up-0.log"))
    await until(lambda: up.check() or "STOKER_API_KEY" in up.log.read_text())
    during = await stoker("keys", "create", "bob", folder)
    api = await stack.enter_async_context(Api(f"http://127.0.0.1:{port}"))
    for created in (before, during):
        user = await api.holding(stack, created.out.strip())
        assert (await user.run(chat()))["status"] == "succeeded"
