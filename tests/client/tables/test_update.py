"""`--update` runs only what has changed, and identical requests run once."""

import json

import openpyxl
import pytest

from bench.simulator import text
from bench.simulator.faults import Fault
from bench.simulator.scheduler import Shape
from bench.simulator.server import Simulator
from cli.children import free_port
from tests.support.batch_client import jsonl
from tests.support.clients import until

every_format = pytest.mark.parametrize("out", ["out.csv", "out.jsonl", "out.parquet", "out.xlsx"])


@pytest.fixture
def update(workdir, fleet, engine):
    """A function that updates an output from these prompts, and returns the prompts that ran."""

    async def update(prompts, *flags, out="out.jsonl", status=0):
        workdir.write("in.jsonl", jsonl({"id": prompt * 2, "prompt": prompt} for prompt in prompts))
        before = len(engine.received)
        update.ran = await workdir.batch("in.jsonl", "-o", out, "--update", *flags)
        assert update.ran.status == status, update.ran.err
        bodies = map(json.loads, list(engine.received)[before:])
        return "".join(sorted(body["messages"][-1]["content"] for body in bodies))

    return update


@every_format
async def test_only_edited_and_added_rows_run_wherever_the_others_have_moved(workdir, update, out):
    assert await update("abc=", out=out) == "=abc"
    assert await update("=xcay", out=out) == "xy"
    rows = [(row["id"].lstrip("'"), row["text"]) for row in workdir.rows(out)]
    assert rows == [(each * 2, text.answer(each, 24)) for each in "=xcay"]
    assert len(workdir.contents()) == 4  # The input, the output, its journal and its origins.


@pytest.mark.parametrize("rows", ["a", "wxyz"])
async def test_an_update_that_drops_answers_keeps_a_copy(workdir, update, rows):
    await update("abc")
    before = workdir.contents()["out.jsonl"]
    await update(rows)
    assert [row["prompt"] for row in workdir.rows("out.jsonl")] == list(rows)
    assert [each.read_bytes() for each in workdir.path.glob("out-previous-*")] == [before]


async def test_an_older_copy_of_the_output_does_not_pass_for_the_newer(workdir, update):
    await update("ab", "--template=Old {prompt}", out="out.csv")
    old = workdir.contents()["out.csv"]
    await update("ab", out="out.csv")
    for flags in ([], ["--retry-failed"]):
        workdir.write("out.csv", old)
        await workdir.batch("in.jsonl", "-o", "out.csv", *flags)
        assert await update("ab", out="out.csv") == "ab"


async def test_a_sample_stays_with_its_own_row(workdir, fleet, answer_with):
    for ids in ("1", "21", "312"):
        workdir.write("in.csv", "id,prompt\n" + "".join(f"{each},x\n" for each in ids))
        answer_with(f"For {ids[0]}")
        await workdir.batch("in.csv", "-o", "out.csv", "--update")
    assert [row["text"] for row in workdir.rows("out.csv")] == ["For 3", "For 1", "For 2"]


async def test_extra_columns_are_kept_whatever_the_input_is_called(workdir, fleet, engine):
    for header in ("prompt", "prompt,logprobs,text "):
        workdir.write("in.jsonl", jsonl([dict.fromkeys(header.split(","), "a")]))
        flags = "--param=logprobs=true", "--param=n=2", "--update"
        for _ in range(2):
            await workdir.batch("in.jsonl", "-o", "out.xlsx", *flags)
    (row,) = workdir.rows("out.xlsx")
    assert (row["text"], row["text_2"]) == (text.answer("a", 24), text.answer("a", 24, 1))
    assert (row["logprobs"], "content" in row["answer_logprobs"]) == ("a", True)
    assert len(engine.received) == 1


async def test_another_prompt_or_option_keeps_no_answer(update):
    await update("a")
    for flags in (["--template=x{prompt}"], ["--system=Be brief."], ["--param=seed=1"], []):
        assert "a" in await update("a", *flags)
        assert await update("a", *flags, "--name=Other", "--window=1h") == ""


async def test_another_model_keeps_no_answer_even_if_the_command_names_none(
    stack, fleet, worker, update
):
    await update("a")
    assert await update("a", "--model=simulated") == ""
    other = Simulator(Shape(step_seconds=0.001), ("other",))
    url = await stack.enter_async_context(other.serving(free_port()))
    worker.process.terminate()
    await worker.exited()
    await stack.worker(url)

    async def is_default():
        return (await fleet.status())["default_model"] == "other"

    await until(is_default)
    await update("a")
    assert len(other.received) == 1


async def test_a_higher_limit_runs_only_cut_off_and_failed_rows(
    workdir, update, answer_with, engine
):
    answer_with("Short")
    await update("a", "--max-tokens=5")
    engine.faults.requests = [Fault(kind="status", status=400)]
    assert await update("ab", "--max-tokens=5", status=1) == "b"
    assert await update("abc", "--max-tokens=5") == "bc"
    assert "Raise --max-tokens and add --update" in update.ran.err
    assert "add --update" in (await workdir.batch("in.jsonl", "-o", "out.jsonl")).err
    assert await update("abc", "--max-tokens=9") == "bc"
    assert [row["text"] for row in workdir.rows("out.jsonl")][:2] == ["Short", text.answer("b", 9)]
    assert await update("a", "--max-tokens=2") == ""
    assert await update("a", "--max-tokens=1") == "a"


async def test_a_cut_off_answer_is_kept_only_if_it_would_come_again(update):
    greedy = "--temperature=0", "--max-tokens=2"
    assert [await update("a", *greedy) for _ in range(2)] == ["a", ""]
    assert await update("a", "--param=temperature=0", "--max-tokens=2") == ""
    assert await update("a", "--temperature=0", "--max-tokens=3") == "a"
    assert [await update("a", "--max-tokens=3") for _ in range(2)] == ["a", "a"]


async def test_identical_requests_run_once_unless_they_sample(workdir, update, engine):
    assert await update("aaba", "--temperature=0") == "ab"
    assert "2 rows repeated a request" in update.ran.err
    assert [row["text"] for row in workdir.rows("out.jsonl")] == [
        text.answer(q, 24) for q in "aaba"
    ]
    assert await update("aaaab", "--temperature=0") == ""
    assert [await update("aa"), await update("aaa")] == ["aa", "a"]
    before = len(engine.received)
    await workdir.batch("in.jsonl", "-o", "vectors.parquet", "--endpoint=embeddings")
    assert [row["embedding"] for row in workdir.rows("vectors.parquet")] == [
        text.embedding("a")
    ] * 3
    assert len(engine.received) == before + 1


async def test_a_retry_with_other_flags_leaves_each_answer_with_its_own_prompt(
    workdir, update, engine
):
    await update("a")
    engine.faults.requests = [Fault(kind="status", status=400)]
    await update("ab", status=1)
    await workdir.batch("in.jsonl", "-o", "out.jsonl", "--retry-failed", "--system=Other.")
    assert await update("ab", "--system=Other.") == "a"


async def test_an_edited_output_is_backed_up_and_only_a_changed_answer_runs_again(workdir, update):
    await update("abc", out="out.xlsx")
    book = openpyxl.load_workbook(path := workdir.path / "out.xlsx")
    sheet = book.active
    sheet.append([cell.value for cell in sheet[2]])
    sheet.delete_rows(2)
    sheet["C2"], sheet["B3"], sheet["J1"], sheet["J2"] = "Corrected", "Not c", "notes", "Mine"
    book.save(path)
    edited = path.read_bytes()
    assert await update("abc", out="out.xlsx") == "b"
    texts = [row["text"] for row in workdir.rows("out.xlsx")]
    assert texts == [text.answer(each, 24) for each in "abc"]
    assert [each.read_bytes() for each in workdir.path.glob("out-previous-*")] == [edited]


async def test_an_update_that_would_lose_answers_or_cannot_judge_them_is_refused(workdir, update):
    await update("abc")
    before = workdir.contents()["out.jsonl"]
    await update("abc", "--limit=1", status=2)
    await update("abc", "--overwrite", status=2)
    await update("abc", "--model=mistyped", status=2)
    next(workdir.path.glob(".out.jsonl.stoker-*")).unlink()
    await update("abc", status=2)
    assert "no record of the prompts" in update.ran.err
    assert workdir.contents()["out.jsonl"] == before


async def test_a_dry_run_counts_what_an_update_would_run(workdir, update):
    await update("ab", "--temperature=0")
    args = "in.jsonl", "-o", "out.jsonl", "--dry-run"
    assert "2 rows: 2 with an answer" in (await workdir.batch(*args, "--temperature=0")).err
    assert "2 rows: 2 to run" in (await workdir.batch(*args)).err
    assert await update("abcc ", "--temperature=0", "--dry-run") == ""
    assert (
        "5 rows: 1 to run, 2 with an answer that is kept, 1 repeating another row's request, "
        "1 that cannot be run."
    ) in update.ran.err


@every_format
async def test_an_update_says_why_rows_run(update, engine, answer_with, out):
    await update("a", out=out)
    answer_with("Cut", times=2, finish_reason="length")
    await update("abc", out=out)
    engine.faults.requests = [Fault(kind="status", status=400)]
    await update("abcd", "--dry-run", out=out)
    assert "Rows to run: 1 new or changed, 2 cut off by length last time." in update.ran.err
    await update("ad", out=out, status=1)
    assert await update("ead", out=out) == "de"
    assert "Rows to run: 1 new or changed, 1 failed last time." in update.ran.err
