"""`stoker batch`, as a user runs it."""

import json
import os
import pty
import signal
import termios
from contextlib import suppress

import pytest

from bench.simulator import text
from bench.simulator.faults import Fault
from bench.simulator.machine import SimulatedModel
from tests.support import batch_client
from tests.support.batch_client import jsonl
from tests.support.clients import ENDLESS, Api, chat, until
from tests.support.fork_server import stoker


async def test_rows_come_out_in_input_order_whatever_order_they_finish_in(workdir, fleet):
    lengths = [200, 1, 100, 2]
    rows = [{"text": n, "body": chat(f"Q{n}", max_tokens=n)} for n in lengths]
    workdir.write("in.jsonl", jsonl(rows))
    ran = await workdir.batch("in.jsonl", "-o", "out.jsonl")
    assert (ran.status, "4 answers were cut off" in ran.err, "\x1b" in ran.err) == (0, True, False)
    out = workdir.rows("out.jsonl")
    assert [(row["input_text"], row["text"], row["completion_tokens"]) for row in out] == [
        (n, text.answer(f"Q{n}", n), n) for n in lengths
    ]
    assert list(out[0])[2:] == [
        *("text", "finish_reason", "prompt_tokens", "completion_tokens", "error", "output")
    ]


async def test_failures_are_grouped_by_cause_and_only_they_are_redone(workdir, fleet, engine):
    workdir.write("in.csv", "n,prompt\n1,a\n2,\n3,=c\n4,d,e\n5,\n")
    engine.faults.requests = [Fault(kind="status", status=400)]
    ran = await workdir.batch("in.csv", "-o", "out.csv")
    assert ran.status == 1
    assert "2  The prompt is empty. (lines 3, 6)" in ran.err
    assert "1  A simulated 400." in ran.err
    (kept,) = [row for row in workdir.rows("out.csv") if not row["error"]]
    assert (await workdir.batch("in.csv", "-o", "out.csv")).status == 1
    assert len(engine.received) == 2

    workdir.write("in.csv", "n,prompt\n1,a\n2,b\n3,=c\n4,d\n5,e\n")
    ran = await workdir.batch("in.csv", "-o", "out.csv", "--retry-failed", "--max-tokens=2")
    out = workdir.rows("out.csv")
    assert (ran.status, len(engine.received), kept in out) == (0, 6, True)
    assert [row["prompt"] for row in out] == ["a", "b", "'=c", "d", "e"]
    assert out[4]["text"] == text.answer("e", 2)


async def test_rows_of_a_limited_run_are_not_run_again_by_the_full_run(workdir, fleet, engine):
    workdir.write("in.txt", "\n".join(f"Q{n}" for n in range(10)))
    for flags, rows in ((["--limit=3"], 3), ([], 10), (["--limit=2"], 10)):
        assert (await workdir.batch("in.txt", "-o", "out.jsonl", *flags)).status == 0
        assert len(workdir.rows("out.jsonl")) == len(engine.received) == rows
    assert (await workdir.batch("in.txt", "-o", "out.jsonl", "--overwrite")).status == 0
    assert len(engine.received) == 20


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGKILL])
async def test_the_same_command_resumes_its_batch_and_runs_nothing_twice(
    workdir, stack, engine, signum
):
    workdir.write("in.txt", "\n".join(f"Q{n}" for n in range(300)))
    args = "in.txt", "-o", "out.jsonl", "--model=simulated"
    command = await workdir.started(*args)
    await command.stderr.readuntil(b"Waiting for a worker")
    command.send_signal(signum)
    _, stderr = await command.communicate()
    (batch,) = await workdir.batches()
    if signum == signal.SIGINT:
        assert f"stoker cancel --url {workdir.api.url} {batch['id']}" in stderr.decode()
    await stack.worker(engine.url)
    await batch_client.until_counted(workdir.api, batch, completed=1)
    ran = await workdir.batch(*args)
    assert (ran.status, f"Picking up {batch['id']}" in ran.err) == (0, True)
    assert len(workdir.rows("out.jsonl")) == len(engine.received) == 300


async def test_an_uncollected_batch_survives_other_commands_on_the_same_output(
    workdir, fleet, engine
):
    workdir.write("in.txt", "a\nb\nc\nd")
    args = "in.txt", "-o", "out.csv"
    await workdir.batch(*args, "--limit=1")
    batch = await workdir.interrupted(engine, *args, "--limit=3")
    assert (await workdir.batch(*args, "--limit=1")).status == 0
    refused = await workdir.batch(*args)
    assert (refused.status, batch["id"] in refused.err) == (2, True)
    for flags in (["--limit=3"], []):
        assert (await workdir.batch(*args, *flags)).status == 0
    assert len(workdir.rows("out.csv")) == len(engine.received) == 4


async def test_a_batch_whose_results_are_gone_does_not_block_the_command(workdir, fleet, engine):
    workdir.write("in.txt", "a")
    batch = await workdir.interrupted(engine, "in.txt", "-o", "out.csv")
    await fleet.delete(f"/v1/files/{(await batch_client.ended(fleet, batch))['output_file_id']}")
    assert [(await workdir.batch("in.txt", "-o", "out.csv")).status for _ in range(2)] == [2, 0]


async def test_an_output_that_is_edited_meanwhile_loses_neither_edit_nor_answer(
    workdir, fleet, engine
):
    workdir.write("in.txt", "a\nb")
    await workdir.batch("in.txt", "-o", "out.csv", "--limit=1")
    engine.faults.hung = True
    command = await workdir.started("in.txt", "-o", "out.csv")
    await command.stderr.readuntil(b"Started")
    workdir.write("out.csv", "mine")
    engine.faults.hung = False
    _, stderr = await command.communicate()
    (fallback,) = workdir.path.glob("out-*.csv")
    assert (command.returncode, fallback.name in stderr.decode()) == (2, True)
    assert (workdir.path / "out.csv").read_text() == "mine"
    assert [row["text"] for row in workdir.rows(fallback.name)] == [
        text.answer(q, 24) for q in "ab"
    ]


async def test_a_batch_whose_id_was_lost_is_found_by_its_idempotency_key(workdir):
    workdir.write("in.txt", "Q")
    for _ in range(2):
        command = await workdir.started("in.txt", "-o", "out.csv", "--model=m")
        await command.stderr.readuntil(b"Waiting for a worker")
        command.kill()
        await command.communicate()
        journal = json.loads((workdir.path / ".out.csv.stoker").read_text())
        del journal["started"]["batch_id"]
        workdir.write(".out.csv.stoker", json.dumps(journal))
    assert len(await workdir.batches()) == 1


async def test_progress_and_status_name_the_model_that_has_no_worker(workdir):
    workdir.write("in.txt", "Q")
    command = await workdir.started("in.txt", "-o", "out.csv", "--model=absent")
    await command.stderr.readuntil(b"0 of 1 rows, waiting for a worker for absent")
    command.kill()
    await command.communicate()
    shown = await stoker("status", f"--url={workdir.api.url}")
    (batch_row,) = (line for line in shown.out.splitlines() if "batch_" in line)
    assert batch_row.split()[-1] == "absent"
    assert "Needs a worker for" in shown.out


async def test_progress_names_the_swap_that_the_rows_wait_for(workdir, stack, api, machine):
    machine.models["b"] = SimulatedModel(load_seconds=600)
    await stack.worker_with_models(machine.install(), ["a", "b"])
    await api.until_workers(1)
    workdir.write("in.txt", "Q")
    command = await workdir.started("in.txt", "-o", "out.csv", "--model=b")
    await command.stderr.readuntil(b"0 of 1 rows, waiting for a worker to swap to b")
    command.kill()
    await command.communicate()


async def test_a_declared_model_waits_for_its_first_worker(workdir, stack):
    workdir.api = await Api.start(stack, model=["cold"])
    workdir.write("in.txt", "Q")
    ran = await workdir.batch("in.txt", "-o", "out.csv", "--model=clod")
    assert (ran.status, "Known models: cold." in ran.err) == (2, True)
    command = await workdir.started("in.txt", "-o", "out.csv", "--model=cold")
    await command.stderr.readuntil(b"Waiting for a worker")
    command.kill()
    await command.communicate()


async def test_a_missing_template_is_named_first_with_a_column_of_text(workdir):
    workdir.write("in.csv", "id,review,stars\n1,A good lamp,5\n")
    ran = await workdir.batch("in.csv", "-o", "out.csv")
    problem = "There is no column `prompt`. Say what to ask, as in --template '{review}'."
    assert ran.err.index(problem) < ran.err.index("--no-header")


async def test_the_command_survives_a_restart_of_the_api(workdir, stack, fleet, engine):
    workdir.write("in.txt", "\n".join(f"Q{n}" for n in range(3_000)))
    command = await workdir.started("in.txt", "-o", "out.jsonl", "--max-tokens=2")
    (batch,) = await until(workdir.batches)
    await batch_client.until_counted(fleet, batch, completed=500)
    engine.faults.hung = True
    assert (await batch_client.get(fleet, batch))["status"] == "in_progress"
    fleet.child.process.kill()
    await fleet.child.exited()
    engine.faults.hung = False
    await Api.start(stack, port=fleet.base_url.port)
    await command.communicate()
    assert command.returncode == 0
    texts = [row["text"] for row in workdir.rows("out.jsonl")]
    assert texts == [text.answer(f"Q{n}", 2) for n in range(3_000)]


async def test_status_shows_a_batch_and_cancel_ends_it_with_its_answers_kept(workdir, fleet):
    workdir.write("in.jsonl", jsonl([chat(), chat(max_tokens=ENDLESS)]))
    command = await workdir.started("in.jsonl", "-o", "out.jsonl")
    (batch,) = await until(workdir.batches)
    await batch_client.until_counted(fleet, batch, completed=1)
    shown = (await stoker("status", "--url", fleet.url)).out
    assert f"{batch['id']} - in.jsonl in_progress 1 0 2" in " ".join(shown.split())
    assert "cancel" in (await stoker("cancel", "--url", fleet.url, batch["id"])).out
    await command.communicate()
    first, second = workdir.rows("out.jsonl")
    assert (command.returncode, first["error"], "cancelled" in second["error"]) == (1, None, True)


async def test_no_other_file_is_replaced_without_overwrite(workdir, fleet, engine):
    workdir.write("in.csv", "prompt\na\n")
    workdir.write("other.csv", "prompt\nb\n")
    workdir.write("notes.csv", "mine")
    assert (await workdir.batch("in.csv", "-o", "out.csv")).status == 0
    before = {path: path.read_bytes() for path in workdir.path.iterdir()}
    for args in (
        ["in.csv", "-o", "notes.csv"],
        ["in.csv", "-o", "notes.csv", "--retry-failed"],
        ["in.csv", "-o", "in.csv", "--overwrite"],
        ["in.csv", "-o", "out.csv", "--system=Another."],
        ["other.csv", "-o", "out.csv"],
        ["other.csv", "-o", "out.csv", "--retry-failed"],
    ):
        assert (await workdir.batch(*args)).status == 2, args
    assert {path: path.read_bytes() for path in workdir.path.iterdir()} == before
    assert len(engine.received) == 1


async def test_what_cannot_run_starts_nothing_and_says_why(workdir, fleet):
    workdir.write("in.csv", "question,answer\na,b\n")
    workdir.write("empty.txt", "")
    asking = ["in.csv", "--template={question}"]
    for args, cause in (
        (["empty.txt"], "no rows"),
        (["absent.txt"], "no file"),
        (["in.csv"], "question, answer"),
        (["in.csv", "--template={qeustion}"], "question, answer"),
        ([*asking, "--image=photo"], "question, answer"),
        ([*asking, "--image=answer"], "Line 2"),
        ([*asking, "--param=stop=END"], "--param"),
        ([*asking, "--window=200h"], "--window"),
        ([*asking, "--schema=in.csv"], "--schema"),
        ([*asking, "--endpoint=embeddings", "--system=a"], "--system"),
        ([*asking, "-o", "out.xls"], ".parquet or .xlsx"),
        ([*asking, "--url=http://127.0.0.1:1"], "No API answers"),
    ):
        url = [] if "--url" in args[-1] else [f"--url={workdir.api.url}"]
        output = [] if "-o" in args else ["-o", "out.csv"]
        ran = await stoker("batch", *url, *output, *args, cwd=workdir.path)
        assert (ran.status, cause in ran.err, ran.err.count("\n")) == (2, True, 1), ran.err
    ran = await workdir.batch("-o", "out.csv", *asking, "--model=gpt")
    assert (ran.status, "simulated" in ran.err, ran.err.count("\n")) == (2, True, 1)
    assert await workdir.batches() == []
    assert not (workdir.path / "out.csv").exists()


async def test_batch_and_ask_point_to_their_own_flag_when_no_model_is_named(workdir):
    workdir.write("in.txt", "a")
    batch = await workdir.batch("in.txt", "-o", "out.csv")
    ask = await stoker("ask", f"--url={workdir.api.url}", "a")
    assert (batch.status, ask.status) == (2, 1)
    assert all("Name one with --model. Known models: none yet." in ran.err for ran in (batch, ask))


async def test_a_dry_run_shows_the_first_requests_and_touches_nothing(workdir):
    workdir.write("in.txt", "a\nb\nc\nd\n")
    ran = await workdir.batch("in.txt", "-o", "out.csv", "--dry-run", "--endpoint=/v1/completions")
    bodies = [json.loads(line)["body"] for line in ran.out.splitlines()]
    assert (ran.status, bodies) == (0, [{"prompt": each} for each in "abc"])
    assert ([path.name for path in workdir.path.iterdir()], await workdir.batches()) == (
        ["in.txt"],
        [],
    )


async def test_embeddings_get_a_column_in_a_table(workdir, fleet):
    workdir.write("in.txt", "a\n")
    assert (await workdir.batch("in.txt", "-o", "out.csv", "--endpoint=embeddings")).status == 0
    assert json.loads(workdir.rows("out.csv")[0]["embedding"]) == text.embedding("a")


async def test_a_terminal_gets_a_bar_with_rows_speed_and_time_left(workdir, fleet):
    workdir.write("in.jsonl", jsonl([chat(max_tokens=200), chat(max_tokens=ENDLESS)]))
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    termios.tcsetwinsize(terminal, (24, 120))
    env = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    command = await workdir.started("in.jsonl", "-o", "out.csv", stderr=terminal, env=env)
    shown = bytearray()

    def has_it_all():
        with suppress(BlockingIOError):
            shown.extend(os.read(screen, 65_536))
        return all(each.encode() in shown for each in ("█", "1 of 2 rows", "tokens/s", " left"))

    await until(has_it_all)
    command.send_signal(signal.SIGINT)
    assert await command.wait() == 130
    os.close(screen)
    os.close(terminal)
