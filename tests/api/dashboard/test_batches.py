"""Batches on the dashboard, in real Chromium."""

import re

from playwright.async_api import expect

from api.dashboard.batch_reports import BatchReports
from bench.simulator.server import MODEL
from tests.support import batch_client
from tests.support.batch_client import questions
from tests.support.clients import ENDLESS, Api, chat, until
from tests.support.dashboard import (
    CONTROL_CHARS,
    ESCAPED,
    MARKUP,
    button,
    downloaded_lines,
    open_as,
    row_of,
)


async def drop(page, name, content):
    make = """([name, content]) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([content], name));
        return transfer;
    }"""
    transfer = await page.evaluate_handle(make, [name, content.decode()])
    await page.dispatch_event("main", "drop", {"dataTransfer": transfer})


async def batches_of(api):
    return (await api.get("/v1/batches")).json()["data"]


async def test_someone_else_sees_whose_batch_it_is_why_lines_failed_and_its_results(
    stack, fleet, page
):
    alice, admin = await fleet.user(stack, "alice"), await fleet.user(stack, "root", admin=True)
    too_long = [chat(max_tokens=10**7 + n) | {"custom_id": f"long{n}"} for n in range(2)]
    batch = await batch_client.start(alice, [*questions(3), *too_long, b"{oops"], name="Reviews")
    await batch_client.ended(alice, batch)
    await open_as(page, admin)
    await expect(row_of(page, batch)).to_contain_text("by alice · created just now")
    await page.get_by_role("link", name="Reviews").click()
    await expect(page.locator("#batch .figures")).to_have_text("3 answered of 6 lines · 3 failed")
    await expect(page.locator("#causes .lines")).to_have_text(
        ["Lines 4 (long0), 5 (long1)", re.compile("^Line 6")]
    )
    await expect(page.locator("#causes .message")).to_contain_text(["max_model_len", "JSON"])
    results = await downloaded_lines(page, "Download results")
    assert results == await batch_client.results(alice, batch)
    errors = await downloaded_lines(page, "Download errors")
    assert sorted(each["line"] for each in errors) == [4, 5, 6]


async def test_answered_failed_and_not_run_are_told_apart_and_retried_once(fleet, page):
    endless = [chat(max_tokens=ENDLESS)] * 4
    batch = await batch_client.start(fleet, [*questions(3), b"{oops", *endless])
    await batch_client.until_counted(fleet, batch, completed=3, failed=1)
    await page.goto(f"{fleet.url}/#{batch['id']}")
    await expect(page.locator("#causes .count")).to_have_text(["1 line"])
    page.on("dialog", lambda dialog: dialog.accept())
    await button(page.locator("#batch"), "Cancel batch").click()
    figures = "3 answered of 8 lines · 1 failed · 4 not run"
    await expect(page.locator("#batch .figures")).to_have_text(figures)
    await expect(row_of(page, batch).locator(".figures")).to_have_text(figures)
    await expect(page.locator("#causes .count")).to_have_text(["1 line"])

    for _ in range(2):
        await button(page, "Retry unanswered lines").click()
        await expect(page.locator("#batch .figures")).to_contain_text("of 5 lines")
        await page.go_back()
        await expect(page.locator("#batch .figures")).to_have_text(figures)
    assert len(await batches_of(fleet)) == 2


async def test_batches_are_paged_found_by_id_and_linked_to(fleet, page):
    running = await batch_client.start(fleet, [chat(max_tokens=ENDLESS)], name="Running")
    batches = [await batch_client.start(fleet, questions(1), name=f"No. {n}") for n in range(7)]
    for batch in batches:
        await batch_client.ended(fleet, batch)
    await page.goto(fleet.url)
    names = page.locator("#batches .name")
    await expect(names).to_have_text([*(f"No. {n}" for n in range(6, 1, -1)), "Running"])
    await button(page, "Older batches").click()
    await expect(names).to_have_text(["No. 1", "No. 0", "Running"])

    await page.get_by_role("searchbox").fill(f" {running['id']} ")
    await page.keyboard.press("Enter")
    await expect(page.locator("#batch-name")).to_have_text("Running")
    await page.reload()
    await expect(page.locator("#batch-name")).to_have_text("Running")
    await page.keyboard.press("Escape")
    await expect(page).to_have_url(f"{fleet.url}/")


async def test_a_link_to_another_keys_batch_shows_nothing_of_it(stack, api, page):
    alice, bob = await api.user(stack, "alice"), await api.user(stack, "bob")
    batch = await batch_client.start(alice, questions(1), name="Hers")
    await open_as(page, bob, f"#{batch['id']}")
    await expect(page.locator("#batch-failure")).to_contain_text("There is no batch")
    await expect(page.locator("#batch-failure")).to_contain_text("belong to another key")
    await expect(page.locator("#batch-details")).to_be_hidden()
    assert (await bob.get("/dashboard/batches")).json()["data"] == []
    for path in ("batches", f"batches/{batch['id']}", "history", "key", "status"):
        assert (await api.get(f"/dashboard/{path}")).status_code == 401


async def test_a_batchs_name_and_errors_show_as_text(fleet, page):
    text = MARKUP + CONTROL_CHARS
    line = chat(model=MARKUP) | {"custom_id": "<b>" + CONTROL_CHARS}
    batch = await batch_client.start(fleet, [*questions(1), line], name=text)
    await page.goto(f"{fleet.url}/#{batch['id']}")
    for selector in ("#batch-name", "#batches .name"):
        await expect(page.locator(selector)).to_have_text(MARKUP + ESCAPED)
    await expect(page.locator("#causes .lines")).to_have_text(f"Line 2 (<b>{ESCAPED})")
    await expect(page.locator("#causes .message")).to_contain_text("<img src=x")
    assert await page.evaluate("[window.broken, document.images.length]") == [None, 1]


async def test_a_dropped_file_starts_one_batch(fleet, page):
    await page.goto(fleet.url)
    await expect(page.locator("#workers li")).to_be_visible()
    lines = [{"messages": chat()["messages"], "max_tokens": 2}] * 3
    await drop(page, "reviews.jsonl", batch_client.jsonl(lines))
    await page.locator("#upload-priority").select_option("normal")
    await button(page, "Start").dblclick()
    await expect(page.locator("#batch .figures")).to_have_text("3 answered of 3 lines")
    (batch,) = await batches_of(fleet)
    assert (batch["name"], batch["priority"]) == ("reviews.jsonl", "normal")

    for name in ("a.csv", "a.TSV", "a.xlsx", "a.parquet", "a.csv.gz"):
        await drop(page, name, b"id,text\n1,Hello\n")
        await expect(page.locator("#upload-notice")).to_contain_text(f"{name} is a table")
        await expect(page.locator("#upload-start")).to_be_hidden()

    await drop(page, "table.txt", b"id,text\n1,Hello\n")
    await expect(page.locator("#upload-notice")).to_contain_text("table.txt is not JSONL")
    await button(page, "Start").click()
    await expect(page.locator("#batch-name")).to_have_text("table.txt")
    await expect(page.locator("#batch-details")).to_contain_text("JSON")
    await expect(page.locator("#batch .badge")).to_have_text("all lines failed")
    await expect(page.locator("#batch .badge")).to_have_attribute("data-tone", "bad")


async def test_a_report_counts_errors_across_parts_and_says_when_their_file_is_gone(stack, fleet):
    lines = [b"{oops"] * 2_500 + [chat(max_tokens=ENDLESS)] * 3
    batch = await batch_client.start(fleet, [*questions(1), *lines])
    await batch_client.until_counted(fleet, batch, completed=1, failed=2_500)
    await batch_client.cancel(fleet, batch)
    batch = await batch_client.ended(fleet, batch)

    async def finished_report(api):
        report = (await api.get(f"/dashboard/batches/{batch['id']}")).json()
        return report["error_scan"] != "partial" and report

    report = await until(lambda: finished_report(fleet))
    (cause,) = report["causes"]
    assert (report["failed"], report["not_run"], cause["count"]) == (2_500, 3, 2_500)
    assert [number for number, _ in cause["lines"]] == list(range(2, 22))

    await fleet.delete(f"/v1/files/{batch['error_file_id']}")
    report = await finished_report(fleet)
    assert (report["error_scan"], report["causes"]) == ("unavailable", [])
    await until(lambda: batch["error_file_id"] not in batch_client.stored(stack))
    other_api = await type(fleet).start(stack)
    report = await until(lambda: finished_report(other_api))
    assert (report["error_scan"], report["failed"]) == ("unavailable", 2_503)


async def test_a_batch_that_is_erased_while_it_is_listed_is_left_out(api, store):
    started = await batch_client.start(api, questions(1))
    batch = (await store.batches.get(started["id"])).as_batch()
    erased = batch.model_copy(update={"id": "batch_0123", "status": "cancelled"})
    reports = await BatchReports(store.partitions, files=None).counts([erased, batch])
    assert [each.batch.id for each in reports] == [batch.id]


async def test_a_rejected_batch_shows_the_line_at_fault_and_a_blank_name_its_id(fleet, page):
    batch = await batch_client.start(fleet, questions(2) + questions(1), name="  ")
    await page.goto(f"{fleet.url}/#{batch['id']}")
    for place in (page.locator("#batch"), row_of(page, batch)):
        await expect(place.locator(".batch-error")).to_contain_text("Line 3: The custom_id ")
        await expect(place.locator(".batch-error code")).to_have_text("custom_id")
        await expect(place.locator(".figures")).to_be_empty()
        await expect(place.locator(".name")).to_have_text(batch["id"])


async def test_a_running_batch_shows_no_token_count_of_zero(fleet, page):
    batch = await batch_client.start(fleet, [chat(max_tokens=ENDLESS)])
    await page.goto(f"{fleet.url}/#{batch['id']}")
    await expect(page.locator("#batch-more")).to_contain_text("counted up to 30 s late")
    await expect(page.locator("#batch-more")).not_to_contain_text("0 input")


async def test_a_batch_is_not_stalled_while_one_of_its_models_has_a_worker(
    stack, redis, engine, page
):
    api = await Api.start(stack, model=[MODEL, "other"])
    await stack.worker(engine.url)
    await api.until_workers(1)
    batch = await batch_client.start(api, [*questions(3, model="other"), chat(max_tokens=ENDLESS)])
    await page.goto(api.url)
    await expect(row_of(page, batch)).to_contain_text("its lines for other wait for a worker")
    await expect(row_of(page, batch).locator(".badge")).to_have_text("waiting")


async def test_no_batch_moves_under_the_pointer(fleet, page):
    first = await batch_client.start(fleet, [chat(max_tokens=ENDLESS)], name="First")
    await page.goto(fleet.url)
    await page.clock.set_fixed_time(first["created_at"])
    await row_of(page, first).hover()
    await batch_client.start(fleet, questions(1), name="Second")
    await fleet.post(f"/v1/batches/{first['id']}/pause")
    await expect(row_of(page, first).locator(".badge")).to_have_text("paused")
    await expect(page.locator("#batches .name")).to_have_text(["First"])
    await page.locator("h1").hover()
    await expect(page.locator("#batches .name")).to_have_text(["Second", "First"])


async def test_a_dialog_hides_the_controls_of_a_batch_that_is_gone(fleet, page):
    batch = await batch_client.start(fleet, [chat(max_tokens=ENDLESS)])
    await page.goto(f"{fleet.url}/#{batch['id']}.")
    await expect(button(page, "Cancel batch")).to_be_visible()
    gone = {"error": {"message": "Gone."}}
    await page.route("**/batches/batch_*", lambda route: route.fulfill(status=404, json=gone))
    await expect(page.locator("#batch-failure")).to_have_text("Gone.")
    await expect(button(page, "Cancel batch")).to_be_hidden()
    await expect(page.locator("#batch-details")).to_be_hidden()
    await page.keyboard.press("Escape")
    await expect(page).to_have_url(f"{fleet.url}/")
