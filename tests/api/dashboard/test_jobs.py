"""On the dashboard, each action on a job happens once, and what is shown is current."""

import re

import pytest
from playwright.async_api import expect

from bench.simulator.server import MODEL
from tests.support.clients import ENDLESS, Api, chat
from tests.support.dashboard import button, open_as, row_of


async def test_a_double_click_on_send_runs_one_prompt_and_keeps_the_focus(fleet, engine, page):
    await page.goto(fleet.url)
    await page.get_by_label("Prompt").fill("Hello")
    await page.get_by_label("Max tokens").fill("200")
    await button(page, "Send").dblclick(delay=100)
    await expect(page.locator("#answer-note")).to_contain_text(re.compile("succeeded.*200 tokens"))
    await expect(button(page, "Send")).to_be_focused()
    await fleet.until_statuses("succeeded")


async def test_retry_runs_one_copy_and_links_to_it(fleet, page):
    job = await fleet.cancel(await fleet.submit(chat(max_tokens=ENDLESS)))
    await page.goto(fleet.url)
    for outcome in ("Retried as job_", "Already retried as job_"):
        await page.reload()
        await button(row_of(page, job), "Retry").dblclick()
        await expect(page.locator("#job-notice")).to_contain_text(outcome)
        copy, _ = await fleet.until_statuses("running", "cancelled")
    await row_of(page, job).get_by_role("link", name="Retried").click()
    await expect(page.locator("#job-id")).to_have_text(copy["id"])


async def test_a_job_is_found_by_id_and_its_dialog_follows_its_status(stack, redis, engine, page):
    api = await Api.start(stack, model=[MODEL])
    job = await api.submit(chat(max_tokens=ENDLESS, stream=True))
    await page.goto(api.url)
    await page.get_by_role("searchbox").fill(job["id"])
    await page.keyboard.press("Enter")
    await expect(page).to_have_url(f"{api.url}/#{job['id']}")
    await expect(page.locator("#job-facts")).to_contain_text("queued")
    await stack.worker(engine.url)
    await expect(page.locator("#job-text")).not_to_be_empty()
    assert (await page.locator("#job-facts").text_content()).startswith("running")
    await api.cancel(job)
    await expect(page.locator("#job-facts")).to_contain_text("cancelled")

    await page.goto(f"{api.url}/#job_0123")
    await expect(page.locator("#job-failure")).to_contain_text("job_0123")
    await expect(page.locator("#job-facts")).to_be_empty()


async def test_a_preview_shows_the_question_and_not_a_long_system_prompt(api, page):
    system = {"role": "system", "content": 'Quote {"role":"user","content":"this"}. ' * 1_000}
    await api.submit(chat() | {"messages": [system, {"content": "Why?", "role": "user"}]})
    job = await api.submit(chat() | {"messages": [system, *chat("long " * 9_000)["messages"]]})
    await page.goto(api.url)
    await expect(page.locator("#jobs .input")).to_have_text([job["id"], "Why?"])


@pytest.mark.parametrize(
    ("load", "shown"),
    [
        ({"running": 24, "limit": 21, "ceiling": 24}, "24 running, full at 24 ·"),
        ({"running": 26, "limit": 27, "ceiling": 24}, "24 running, full at 24, 2 waiting"),
        ({"running": 24, "limit": 21, "ceiling": None}, "24 of 24 ·"),
    ],
)
async def test_a_workers_load_agrees_with_itself(fleet, page, load, shown):
    status = (await fleet.get("/dashboard/status")).json()
    status["workers"][0] |= load
    await page.route("**/dashboard/status", lambda route: route.fulfill(json=status))
    await page.goto(fleet.url)
    await expect(page.locator("#workers .load")).to_contain_text(shown)


async def test_an_error_does_not_stay(fleet, page):
    await page.clock.install()
    await page.goto(fleet.url)
    await page.get_by_label("Prompt").fill("Hello")
    await page.route("**/v1/jobs", lambda route: route.abort())
    await button(page, "Send").click()
    await expect(page.locator("#try-notice")).to_have_text("The API does not answer.")
    await page.clock.fast_forward(10_000)
    await expect(page.locator("#try-notice")).to_be_empty()


async def test_a_preview_of_a_long_last_message_shows_no_other_turn(api):
    def turns(*texts):
        roles = ("user", "assistant", "user")
        messages = [{"role": r, "content": t} for r, t in zip(roles, texts, strict=True)]
        return chat() | {"messages": messages}

    await api.submit(turns("Older", "Short answer", "q" * 20_000))
    await api.submit(turns("Older", "a" * 20_000, "q" * 20_000))
    previews = (await api.get("/dashboard/jobs")).json()["data"]
    assert [each["input"] for each in previews] == ["", "q" * 200]


async def test_no_engine_is_full_while_no_job_runs(fleet, page):
    status = (await fleet.get("/dashboard/status")).json()
    status["workers"][0] |= {"bottleneck": "slots", "running": 8}
    await page.route("**/dashboard/status", lambda route: route.fulfill(json=status))
    await page.goto(fleet.url)
    await expect(page.locator("#summary")).to_contain_text("1 engine · 0 jobs running")
    status["models"][0]["running"] = 8
    await expect(page.locator("#summary")).to_contain_text("1 at full capacity · 8 jobs running")


async def test_a_prompt_that_waits_says_why_and_only_allowed_models_are_offered(
    stack, redis, engine, page
):
    api = await Api.start(stack, model=["forbidden", MODEL])
    alice = await api.user(stack, "alice", max_running=1, allow_model=(MODEL,))
    await alice.submit(chat(max_tokens=ENDLESS), priority="interactive")
    await open_as(page, alice)
    for menu in ("#model", "#upload-model"):
        await expect(page.locator(f"{menu} option")).to_have_text([MODEL])
    await page.get_by_label("Prompt").fill("Hello")
    await button(page, "Send").click()
    await expect(page.locator("#answer-note")).to_contain_text("No worker is ready")
    await stack.worker(engine.url)
    await expect(page.locator("#answer-note")).to_contain_text("limit of running jobs")


async def test_a_dialog_follows_its_job_despite_a_429(fleet, page):
    def refuse(route):
        return route.fulfill(status=429, json={"error": {"message": "Too many."}})

    job = await fleet.submit(chat(max_tokens=ENDLESS, stream=True))
    await page.route(f"**/v1/jobs/{job['id']}", refuse, times=1)
    await page.route("**/events?*", refuse)
    await page.goto(f"{fleet.url}/#{job['id']}")
    await expect(page.locator("#job-facts")).to_contain_text("running")
    await fleet.cancel(job)
    await expect(page.locator("#job-facts")).to_contain_text("cancelled")


async def test_direction_marks_are_escaped(api, page):
    await api.submit(chat("a\u200e\u200f\u061c"))
    await page.goto(api.url)
    await expect(page.locator("#jobs .input")).to_have_text(r"a\u200e\u200f\u061c")


async def test_the_row_of_a_queued_job_says_what_it_waits_for(api, page):
    job = await api.submit(chat())
    await page.goto(api.url)
    await expect(row_of(page, job)).to_contain_text(f"No worker is ready for {MODEL}.")


async def test_no_line_breaks_inside_a_flag_and_no_duration_is_cut_off(stack, fleet, page):
    alice = await fleet.user(stack, "alice-of-the-data-platform-team", admin=True)
    await alice.run(chat(), priority="interactive")
    status = (await alice.get("/dashboard/status")).json()
    status["workers"][0]["diagnosis"] = "Raise its --max-running. " * 9
    await page.route("**/dashboard/status", lambda route: route.fulfill(json=status))
    await open_as(page, alice)
    flags = page.locator("#workers .flag")
    await expect(flags).to_have_count(9)
    assert await flags.evaluate_all("all => all.every((one) => one.getClientRects().length == 1)")
    facts = page.locator("#jobs .facts")
    assert await facts.evaluate("facts => facts.scrollWidth <= facts.clientWidth")
