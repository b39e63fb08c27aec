import json
import os
import signal
from pathlib import Path

import pytest

from bench.simulator import text
from bench.simulator.scheduler import Shape
from bench.simulator.server import Simulator
from bench.subscriptions import text_of
from cli.children import free_port
from cli.engines.launch import CPU_MODEL
from tests.support.clients import (
    chat,
    descendants,
    is_alive,
    run,
    streaming,
    types,
    until,
    up_to,
)
from tests.support.fork_server import stoker


async def run_printed_curl_line(api):
    (line,) = (line for line in api.child.log.read_text().splitlines() if "curl " in line)
    return json.loads((await run("sh", "-c", line, env=os.environ | {"no_proxy": "*"})).out)


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGKILL])
async def test_the_printed_line_works_and_no_child_is_left_behind(up, engine, signum):
    api = await up("--engine", engine.url)
    assert (await run_printed_curl_line(api))["status"] == "succeeded"
    children = descendants(api.child.process.pid)
    assert len(children) == 3
    api.child.process.send_signal(signum)
    assert await api.child.exited() == {signal.SIGINT: 0, signal.SIGKILL: -9}[signum]
    await until(lambda: not any(map(is_alive, children)))


@pytest.mark.parametrize("is_under_nohup", [False, True])
async def test_a_closed_terminal_stops_it_unless_it_runs_under_nohup(up, engine, is_under_nohup):
    earlier = signal.signal(signal.SIGHUP, signal.SIG_IGN if is_under_nohup else signal.SIG_DFL)
    try:
        api = await up("--engine", engine.url)
    finally:
        signal.signal(signal.SIGHUP, earlier)
    api.child.process.send_signal(signal.SIGHUP)
    if is_under_nohup:
        assert (await api.run(chat()))["status"] == "succeeded"
        assert "Stopping" not in api.child.log.read_text()
    else:
        assert await api.child.exited() == 0


async def test_each_engine_gets_a_worker(up, stack, engine):
    other = Simulator(Shape(), models=("another",))
    url = await stack.enter_async_context(other.serving(free_port()))
    api = await up("--engine", engine.url, "--engine", url)
    await api.until_workers(2)
    assert (await api.run(chat(model="another")))["status"] == "succeeded"


@pytest.mark.parametrize("default", ["first", "second"])
async def test_the_printed_line_asks_the_default_model(up, stack, default):
    engine = Simulator(Shape(), models=("first", "second"))
    url = await stack.enter_async_context(engine.serving(free_port()))
    api = await up("--engine", url, "--default-model", default)
    job = await run_printed_curl_line(api)
    assert (job["status"], job["model"]) == ("succeeded", default)


async def test_jobs_survive_a_restart(up, engine):
    api = await up("--engine", engine.url, "--grace=0")
    answered = await api.run(chat())
    engine.faults.hung = True
    running = await api.submit(chat("Later"))
    await api.until_status(running, "running")
    await api.child.stop()
    engine.faults.hung = False

    api = await up("--engine", engine.url)
    assert await api.job(answered) == answered
    assert (await api.ended(running))["text"] == text.answer("Later", 24)


async def test_a_child_that_dies_is_started_again(up, engine):
    api = await up("--engine", engine.url)
    job = await streaming(api, engine, chat(max_tokens=300))
    for child in descendants(api.child.process.pid):
        os.kill(child, signal.SIGKILL)
    await until(lambda: api.child.log.read_text().count("Listening on") == 2)
    engine.faults.hung = False

    async def is_healthy():
        return (await api.get("/health")).is_success

    await until(is_healthy)
    assert text_of(await api.events(job)) == text.answer("Hello", 300)
    assert len(descendants(api.child.process.pid)) == 3


async def test_a_second_stoker_up_refuses_a_data_dir_that_is_in_use(up, engine, tmp_path):
    await up("--engine", engine.url)
    flags = [f"--port={free_port()}", f"--data-dir={tmp_path}/data", f"--engine={engine.url}"]
    ran = await stoker("up", *flags)
    assert (ran.status, "Another `stoker up`" in ran.err) == (1, True)


@pytest.mark.vllm
async def test_it_starts_vllm_restarts_it_in_mid_answer_and_stops_it_again(up):
    api = await up("--model", CPU_MODEL)
    job = await run_printed_curl_line(api)
    assert (job["status"], job["model"], bool(job["text"])) == ("succeeded", CPU_MODEL, True)

    def kill(word):
        for pid in descendants(api.child.process.pid)[::-1]:
            if word in Path(f"/proc/{pid}/cmdline").read_text().split("\0"):
                os.kill(pid, signal.SIGKILL)

    # Counting gives the same answer even if a second prefill rounds differently.
    count = "Count on: " + ", ".join(map(str, range(1, 21))) + ","
    body = {"prompt": count, "max_tokens": 240, "temperature": 0, "stream": True}
    whole = await api.run(body)
    async with api.following(await api.submit(body)) as events:
        seen = []
        for word in ("worker", "--enforce-eager"):
            seen += await up_to(events, "started")
            seen += [await anext(events) for _ in range(10)]
            kill(word)
        seen += await up_to(events, "done")
    assert types(seen) == [*["started", "delta"] * 3, "done"]
    assert text_of(seen) == seen[-1]["job"]["text"] == whole["text"]
    assert seen[-1]["job"]["output"]["usage"] == whole["output"]["usage"]

    children = descendants(api.child.process.pid)
    api.child.process.send_signal(signal.SIGINT)
    assert await api.child.exited() == 0
    await until(lambda: not any(map(is_alive, children)))


@pytest.mark.vllm
async def test_an_interleaved_backlog_for_two_models_takes_at_most_two_swaps(up):
    embedder = "sentence-transformers/all-MiniLM-L6-v2"
    api = await up("--model", CPU_MODEL, "--model", embedder)
    jobs = []
    for number in range(20):
        question = chat(f"Name {number} colours.", model=CPU_MODEL, max_tokens=8)
        jobs.append(await api.submit({"model": embedder, "input": f"Text {number}"}))
        jobs.append(await api.submit(question))
    ended = [await api.ended(job) for job in jobs]
    assert {len(job["output"]["data"][0]["embedding"]) for job in ended[::2]} == {384}
    assert all(job["text"] for job in ended[1::2])
    assert 1 <= (await api.status())["workers"][0]["swaps"] <= 2
    assert not any(
        "GET /metrics" in log.read_text() for log in api.child.log.parent.glob("data/logs/*")
    )
