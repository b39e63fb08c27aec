"""An output is continued only by the command that began it, or with its mix made known."""

import hashlib
import json

import pytest

from bench.simulator import text
from bench.simulator.faults import Fault
from tests import batching
from tests.driving import MODEL, chat

WORDS = "in.txt", "-o", "out.csv"
OLD, NEW = "--template=Old {prompt}", "--template=New {prompt}"


async def test_other_flags_are_named_and_add_no_rows_to_a_trial(here, fleet, engine):
    here.write("in.txt", "a\nb\nc\nd")
    await here.batch(*WORDS, OLD, "--limit=2")
    before = here.contents()
    ran = await here.batch(*WORDS, NEW, "--max-tokens=3")
    assert (ran.status, "--retry-failed" in ran.err) == (2, False)
    assert "What differs: --max-tokens, --template." in ran.err
    ran = await here.batch(*WORDS, NEW, "--retry-failed")
    assert "2 rows keep their answers" in ran.err
    assert "were not run (2)" in ran.err
    assert (here.contents(), len(engine.received)) == (before, 2)
    assert (await here.batch(*WORDS, NEW)).status == 2
    assert (await here.batch(*WORDS, OLD, "--retry-failed")).status == 0
    assert len(here.rows("out.csv")) == len(engine.received) == 4


async def test_a_retry_with_other_flags_runs_only_failed_rows_and_the_mix_is_remembered(
    here, fleet, engine
):
    here.write("in.txt", "a\nb\nc\nd")
    engine.faults.requests = [Fault(kind="status", status=400)]
    assert (await here.batch(*WORDS, OLD, "--limit=3")).status == 1
    for flags, status, words in (
        (["--retry-failed"], 0, "2 rows keep their answers"),
        (["--retry-failed"], 0, "2 rows keep their answers"),
        (["--limit=3"], 0, "2 rows keep their answers"),
        ([], 2, "other flags (2 of its rows)"),
    ):
        ran = await here.batch(*WORDS, NEW, *flags)
        assert (ran.status, words in ran.err) == (status, True), ran.err
        assert (len(here.rows("out.csv")), len(engine.received)) == (3, 4)


async def test_a_refusal_tells_a_changed_input_from_an_edited_output(here, fleet):
    here.write("in.txt", "a")
    await here.batch(*WORDS)
    here.write("out.csv", here.contents()["out.csv"] + b"\r\n")
    assert "has been edited" in (await here.batch(*WORDS)).err
    here.write("in.txt", "a\nb")
    assert "input file changed" in (await here.batch(*WORDS)).err


async def test_a_running_batch_of_other_flags_is_named_and_cancelled_once_given_up(here, fleet):
    here.write("in.txt", "a")
    command = await here.started(*WORDS, "--max-tokens=30000")
    await command.stderr.readuntil(b"Started")
    command.kill()
    await command.communicate()
    (batch,) = await here.batches()
    assert "What differs: --max-tokens." in (await here.batch(*WORDS)).err
    assert (await here.batch(*WORDS, "--overwrite")).status == 0
    assert (await batching.ended(fleet, batch))["status"] == "cancelled"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


@pytest.mark.parametrize("flags", [{}, {"encoding": "cp1252"}])
async def test_a_trial_with_a_record_of_version_1_is_continued(here, fleet, engine, flags):
    source = b'prompt\r\n"caf\xe9\r\nnoir"\r\nb\r\n'
    header = '"prompt","text","finish_reason","prompt_tokens","completion_tokens","error"\r\n'
    output = (header + '"café\nnoir","Kept","stop","1","1",""\r\n').encode("utf-8-sig")
    recipe = sha256(compact([sha256(source), {"max_tokens": 2, **flags}, None]))
    written = {"recipe": recipe, "output": sha256(output), "batch_id": "batch_1"}
    here.write("in.csv", source)
    here.write("out.csv", output)
    here.write(".out.csv.stoker", json.dumps({"format": 1, "written": written}))
    words = "in.csv", "-o", "out.csv", "--encoding=cp1252"
    assert (await here.batch(*words, "--max-tokens=3")).status == 2
    assert (await here.batch(*words, "--max-tokens=2")).status == 0
    rows = [(row["prompt"], row["text"]) for row in here.rows("out.csv")]
    assert (rows, len(engine.received)) == (
        [("café\r\nnoir", "Kept"), ("b", text.answer("b", 2))],
        1,
    )
    assert json.loads(here.contents()[".out.csv.stoker"])["format"] == 2


async def test_a_batch_with_a_record_of_version_1_is_picked_up(here, fleet, engine):
    sent = [{"url": "/v1/chat/completions", "body": chat(each)} for each in ("a\nb", "NaN")]
    batch = await batching.start(fleet, sent)
    requests = sha256(b"".join(compact(line) + b"\n" for line in sent))
    started = {"requests": requests, "key": "k", "batch_id": batch["id"]}
    here.write(".out.csv.stoker", json.dumps({"format": 1, "started": started}))
    here.write("in.jsonl", '"a\\r\\nb"\n{"prompt": NaN}\n')
    words = "in.jsonl", "-o", "out.csv", f"--model={MODEL}"
    assert (await here.batch(*words, "--system=Other.")).status == 2
    assert f"Picking up {batch['id']}" in (await here.batch(*words)).err
    assert [row["text"] for row in here.rows("out.csv")] == [text.answer("a\nb", 24), ""]
    assert len(await here.batches()) == 1


async def test_a_record_from_a_newer_version_is_refused(here):
    here.write("in.txt", "a")
    here.write(".out.csv.stoker", '{"format": 3, "written": []}')
    ran = await here.batch(*WORDS)
    assert (ran.status, "newer Stoker" in ran.err) == (2, True)
