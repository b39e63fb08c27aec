"""The programs in examples/ work against a running Stoker."""

import asyncio
import json
import os
import sys
from contextlib import AsyncExitStack

from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import expect

from bench.client import session
from bench.simulator import text
from cli.children import free_port
from tests.support.clients import CHECKOUT, ENDLESS, run, until

EXAMPLES = CHECKOUT / "examples"

expect.set_options(timeout=100_000)


def environment_for(api):
    return os.environ | {"STOKER_URL": api.url, "no_proxy": "*"}


async def ask(page, message):
    await page.get_by_label("Message").fill(message)
    await page.get_by_role("button", name="Ask").click()


async def until_shown(page, answer):
    async def is_shown():
        return await page.locator("#answer").text_content() == answer

    await until(is_shown)


async def test_curl_submits_and_polls(fleet):
    ran = await run(EXAMPLES / "submit_and_poll.sh", env=environment_for(fleet))
    assert (ran.status, json.loads(ran.out)["text"]) == (0, text.answer("Name three rivers.", 50))


async def test_the_openai_package_runs_many_chats(fleet):
    ran = await run(sys.executable, EXAMPLES / "many_chats.py", "120", env=environment_for(fleet))
    assert sorted(ran.out.splitlines()) == sorted(
        f"{number}: {text.answer(f'Say one thing about the number {number}.', 30)!r}"
        for number in range(120)
    )


async def test_the_scripts_take_a_key(stack, fleet):
    alice = await fleet.user(stack, "alice")
    env = environment_for(fleet) | {"STOKER_API_KEY": alice.key}
    assert (await run(EXAMPLES / "submit_and_poll.sh", env=env)).status == 0
    assert (await run(sys.executable, EXAMPLES / "many_chats.py", "1", env=env)).status == 0


async def test_the_back_end_streams_to_its_page_and_cancels_when_the_page_closes(
    stack, fleet, engine, page
):
    await page.goto(await stack.chat_backend(fleet.url))
    await ask(page, " Hello ")
    await until_shown(page, text.answer("Hello", 500))

    await ask(page, "Again")
    await until(lambda: engine.scheduler.stats.running)
    engine.faults.hung = True
    await page.close()
    await fleet.until_statuses("cancelled", "succeeded")


async def test_the_back_end_starts_a_new_chat_while_a_hundred_stream(stack, fleet, engine):
    url = await stack.chat_backend(fleet.url) + "/chat"
    async with session() as http, AsyncExitStack() as replies:

        async def first_text(message, **fields):
            post = http.post(url, json={"message": message, **fields}, read_bufsize=2**24)
            return json.loads(await (await replies.enter_async_context(post)).content.readline())

        await asyncio.gather(*(first_text("Hello", max_tokens=ENDLESS) for _ in range(100)))
        assert await first_text("Me too") == {"text": text.answer("Me too", 1)}
        assert engine.scheduler.stats.running >= 100
        assert "max_model_len" in (await first_text("Hello", max_tokens=10**7))["error"]
    await until(lambda: not engine.scheduler.has_work)


async def open_socket_page(stack, page):
    port, files = free_port(), web.Application()
    files.router.add_static("/", EXAMPLES)
    await stack.enter_async_context(TestServer(files, port=port))
    _, api = await stack.api(cors_origin=[f"http://127.0.0.1:{port}"])
    await page.goto(f"http://127.0.0.1:{port}/resume.html?api={api.replace('http', 'ws')}")
    await expect(page.get_by_role("status")).to_have_text("connected")


async def test_the_socket_page_resumes_after_a_reload(stack, fleet, engine, page):
    await open_socket_page(stack, page)
    state, answer = page.get_by_role("status"), page.locator("#answer")
    await ask(page, "Hello")
    await until(lambda: engine.scheduler.stats.generation_tokens >= 10)
    engine.faults.hung = True
    so_far = text.answer("Hello", engine.scheduler.stats.generation_tokens)
    await until_shown(page, so_far)
    await page.reload()
    await until_shown(page, so_far)
    engine.faults.hung = False
    await expect(state).to_have_text("succeeded")
    assert (await answer.text_content(), len(engine.received)) == (text.answer("Hello", 500), 1)


async def ask_twice(page, message):
    """Double-click on Ask, and then press Enter as well."""
    await page.get_by_label("Message").fill(message)
    await page.get_by_role("button", name="Ask").dblclick(delay=50)
    await page.get_by_label("Message").press("Enter")


async def test_the_back_end_takes_a_key_and_its_page_asks_once(
    stack, fleet, engine, page, monkeypatch
):
    alice = await fleet.user(stack, "alice")
    monkeypatch.setenv("STOKER_API_KEY", alice.key)
    await page.goto(await stack.chat_backend(fleet.url))
    engine.faults.hung = True
    await ask_twice(page, "Hello")
    await expect(page.get_by_role("status")).to_have_text("answering")
    engine.faults.hung = False
    await expect(page.get_by_role("status")).to_have_text("done")
    await alice.until_statuses("succeeded")


async def test_the_socket_page_takes_a_key_and_asks_once(stack, fleet, engine, page):
    alice = await fleet.user(stack, "alice")
    await open_socket_page(stack, page)
    state = page.get_by_role("status")
    await ask(page, "Hello")
    await expect(state).to_contain_text("needs a key")
    await page.get_by_label("API key").fill(alice.key)
    engine.faults.hung = True
    await ask_twice(page, "Hello")
    await expect(state).to_have_text("running")
    engine.faults.hung = False
    await expect(state).to_have_text("succeeded")
    await alice.until_statuses("succeeded")


async def test_the_openai_package_runs_a_file_in_bulk(fleet, tmp_path):
    prompts = [f"Question {number}" for number in range(40)]
    (tmp_path / "prompts.txt").write_text("\n".join(prompts))
    command = sys.executable, EXAMPLES / "bulk.py", tmp_path / "prompts.txt"
    ran = await run(*command, env=environment_for(fleet))
    answers = {row["prompt"]: row["text"] for row in map(json.loads, ran.out.splitlines())}
    assert answers == {prompt: text.answer(prompt, 30) for prompt in prompts}
