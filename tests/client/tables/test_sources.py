"""Folders, standard input and standard output."""

import asyncio
import json
import os

import pytest

from bench.simulator import text
from tests.support.batch_client import jsonl


async def test_a_folder_gives_a_row_for_each_file_in_name_order(workdir, fleet, engine):
    (workdir.path / "B").mkdir()
    files = {"c.txt": "One\r\nTwo", "a.md": "A".encode("utf-16"), "B/x.png": "X", "d.pdf": "%PDF-1"}
    for name, content in (files | {".hidden": "H", "Thumbs.db": "T"}).items():
        workdir.write(name, content)
    args = ".", "-o", "out.csv", "--template=Sum up: {prompt}", "--update"
    for _ in range(2):
        ran = await workdir.batch(*args)
        assert (ran.status, "neither plain text nor an image" in ran.err) == (1, True)
        assert [(row["path"], row["prompt"]) for row in workdir.rows("out.csv")] == [
            *(("a.md", "A"), ("B/x.png", ""), ("c.txt", "One\nTwo"), ("d.pdf", ""))
        ]
    assert sum(b"data:image/png;base64,WA==" in body for body in engine.received) == 1
    workdir.write("B/x.png", "Y")
    await workdir.batch(*args)
    assert len(engine.received) == 4


async def test_a_folder_says_what_it_lacks(workdir):
    workdir.write("a.png", "X")
    assert "--template 'Describe this.'" in (await workdir.batch(".", "--dry-run")).err
    workdir.write("b.txt", "Café".encode("cp1252"))
    ran = await workdir.batch(".", "--dry-run", "--template=Describe this.")
    assert "Row 2 (b.txt): The file is not an image" in ran.err
    ran = await workdir.batch(".", "--dry-run", "--template={prompt}")
    assert (ran.status, "Row 2 (b.txt) is not UTF-8" in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("content", "flags", "prompts"),
    [
        ("a, b\nprompt\n", [], ["a, b", "prompt"]),
        ("[Q] a\n{x}\n", [], ["[Q] a", "{x}"]),
        ("id,prompt\n1,a\n", [], ["a"]),
        ("A title\n\nid;review\n1;a\n", ["--template={review}"], ["a"]),
        ("1\ta\n", ["--no-header", "--template={column_2}"], ["a"]),
        (jsonl([{"prompt": "a"}, {"prompt": "b"}]).decode(), [], ["a", "b"]),
        ('["a", "b"]', [], ["a", "b"]),
    ],
)
async def test_standard_input_goes_to_standard_output(workdir, fleet, content, flags, prompts):
    ran = await workdir.batch("-", "-o", "-", *flags, stdin=content.encode())
    texts = [json.loads(line)["text"] for line in ran.out.splitlines()]
    assert (ran.status, texts) == (0, [text.answer(each, 24) for each in prompts])
    assert workdir.contents() == {}


async def test_sigterm_leaves_no_copy_of_standard_input_behind(workdir, fleet, engine):
    engine.faults.hung = True
    command = await workdir.started("-", "-o", "out.csv", stdin=asyncio.subprocess.PIPE)
    command.stdin.write(b"a\n")
    command.stdin.close()
    await command.stderr.readuntil(b"Started")
    command.terminate()
    await command.communicate()
    assert [each.name for each in workdir.path.iterdir()] == [".out.csv.stoker"]


async def test_a_run_to_standard_output_is_picked_up(workdir, fleet, engine):
    workdir.write("in.txt", "a")
    batch = await workdir.interrupted(engine, "in.txt", "-o", "-")
    ran = await workdir.batch("in.txt", "-o", "-")
    assert (f"Picking up {batch['id']}" in ran.err, json.loads(ran.out)["prompt"]) == (True, "a")


async def test_an_error_in_a_later_row_is_one_line_and_no_traceback(workdir):
    workdir.write("in.csv", b"prompt\nok\ncaf\xe9\n")
    # Development mode reports an error in a finalizer, as Python 3.13 always does.
    env = os.environ | {"PYTHONDEVMODE": "1"}
    command = await workdir.started("in.csv", "-o", "out.csv", env=env)
    (line,) = (await command.communicate())[1].splitlines()
    assert line.startswith(b"stoker: Line 3 is not UTF-8")
