"""An output is resumed only with the flags that began it, or with a note that flags are mixed."""

import hashlib
import json

import pytest

from bench.simulator import text
from bench.simulator.faults import Fault
from stoker.tables.options import TableOptions
from stoker.tables.output.fingerprint import Fingerprint
from stoker.tables.output.version_1 import possible_hashes
from tests.support import batch_client
from tests.support.clients import MODEL, chat

ARGS = "in.txt", "-o", "out.csv"
OLD, NEW = "--template=Old {prompt}", "--template=New {prompt}"


async def test_different_flags_are_reported_and_add_no_rows_to_a_limited_run(
    workdir, fleet, engine
):
    workdir.write("in.txt", "a\nb\nc\nd")
    await workdir.batch(*ARGS, OLD, "--limit=2")
    before = workdir.contents()
    ran = await workdir.batch(*ARGS, NEW, "--max-tokens=3")
    assert (ran.status, "--retry-failed" in ran.err) == (2, False)
    assert "What differs: --max-tokens, --template." in ran.err
    ran = await workdir.batch(*ARGS, NEW, "--retry-failed")
    assert "2 rows keep their answers" in ran.err
    assert "were not run (2)" in ran.err
    assert (workdir.contents(), len(engine.received)) == (before, 2)
    assert (await workdir.batch(*ARGS, NEW)).status == 2
    assert (await workdir.batch(*ARGS, OLD, "--retry-failed")).status == 0
    assert len(workdir.rows("out.csv")) == len(engine.received) == 4


async def test_a_retry_with_other_flags_runs_only_failed_rows_and_the_mix_is_remembered(
    workdir, fleet, engine
):
    workdir.write("in.txt", "a\nb\nc\nd")
    engine.faults.requests = [Fault(kind="status", status=400)]
    assert (await workdir.batch(*ARGS, OLD, "--limit=3")).status == 1
    for flags, status, message in (
        (["--retry-failed"], 0, "2 rows keep their answers"),
        (["--retry-failed"], 0, "2 rows keep their answers"),
        (["--limit=3"], 0, "2 rows keep their answers"),
        ([], 2, "other options (2 of its rows)"),
    ):
        ran = await workdir.batch(*ARGS, NEW, *flags)
        assert (ran.status, message in ran.err) == (status, True), ran.err
        assert (len(workdir.rows("out.csv")), len(engine.received)) == (3, 4)


async def test_the_error_tells_a_changed_input_from_an_edited_output(workdir, fleet):
    workdir.write("in.txt", "a")
    await workdir.batch(*ARGS)
    workdir.write("out.csv", workdir.contents()["out.csv"] + b"\r\n")
    assert "has been edited" in (await workdir.batch(*ARGS)).err
    workdir.write("in.txt", "a\nb")
    assert "input changed" in (await workdir.batch(*ARGS)).err


async def test_a_running_batch_with_other_flags_is_reported_and_overwrite_cancels_it(
    workdir, fleet
):
    workdir.write("in.txt", "a")
    command = await workdir.started(*ARGS, "--max-tokens=30000")
    await command.stderr.readuntil(b"Started")
    command.kill()
    await command.communicate()
    (batch,) = await workdir.batches()
    assert "What differs: --max-tokens." in (await workdir.batch(*ARGS)).err
    assert (await workdir.batch(*ARGS, "--overwrite")).status == 0
    assert (await batch_client.ended(fleet, batch))["status"] == "cancelled"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


@pytest.mark.parametrize("flags", [{}, {"encoding": "cp1252"}])
async def test_a_limited_run_with_a_version_1_journal_is_resumed(workdir, fleet, engine, flags):
    source = b'prompt\r\n"caf\xe9\r\nnoir"\r\nb\r\n'
    header = '"prompt","text","finish_reason","prompt_tokens","completion_tokens","error"\r\n'
    output = (header + '"café\nnoir","Kept","stop","1","1",""\r\n').encode("utf-8-sig")
    recipe = sha256(compact([sha256(source), {"max_tokens": 2, **flags}, None]))
    written = {"recipe": recipe, "output": sha256(output), "batch_id": "batch_1"}
    workdir.write("in.csv", source)
    workdir.write("out.csv", output)
    workdir.write(".out.csv.stoker", json.dumps({"format": 1, "written": written}))
    args = "in.csv", "-o", "out.csv", "--encoding=cp1252"
    assert (await workdir.batch(*args, "--max-tokens=3")).status == 2
    assert (await workdir.batch(*args, "--max-tokens=2")).status == 0
    rows = [(row["prompt"], row["text"]) for row in workdir.rows("out.csv")]
    assert (rows, len(engine.received)) == (
        [("café\r\nnoir", "Kept"), ("b", text.answer("b", 2))],
        1,
    )
    assert json.loads(workdir.contents()[".out.csv.stoker"])["format"] == 2


def test_every_flag_of_version_1_is_hashed_in_that_versions_order():
    flags = {
        "template": "{a}",
        "system": "Be brief.",
        "model": "m",
        "max_tokens": 2,
        "param": ["seed=1"],
        "image": "photo",
        "endpoint": "/v1/chat/completions",
        "encoding": "cp1252",
    }
    hashes = possible_hashes(Fingerprint(source="s", flags={}), TableOptions(**flags), None)
    assert sha256(compact(["s", flags, None])) in hashes


async def test_a_batch_with_a_version_1_journal_is_resumed(workdir, fleet, engine):
    sent = [{"url": "/v1/chat/completions", "body": chat(each)} for each in ("a\nb", "NaN")]
    batch = await batch_client.start(fleet, sent)
    requests = sha256(b"".join(compact(line) + b"\n" for line in sent))
    started = {"requests": requests, "key": "k", "batch_id": batch["id"]}
    workdir.write(".out.csv.stoker", json.dumps({"format": 1, "started": started}))
    workdir.write("in.jsonl", '"a\\r\\nb"\n{"prompt": NaN}\n')
    args = "in.jsonl", "-o", "out.csv", f"--model={MODEL}"
    assert (await workdir.batch(*args, "--system=Other.")).status == 2
    assert f"Picking up {batch['id']}" in (await workdir.batch(*args)).err
    assert [row["text"] for row in workdir.rows("out.csv")] == [text.answer("a\nb", 24), ""]
    assert len(await workdir.batches()) == 1


async def test_a_journal_from_a_newer_version_is_rejected(workdir):
    workdir.write("in.txt", "a")
    workdir.write(".out.csv.stoker", '{"format": 3, "written": []}')
    ran = await workdir.batch(*ARGS)
    assert (ran.status, "newer Stoker" in ran.err) == (2, True)
