"""Excel workbooks, as input and as output."""

import json
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
from msoffcrypto.format.ooxml import OOXMLFile

from bench.simulator import text
from stoker.errors import ClientError
from stoker.tables.input.workbook import Workbook
from stoker.tables.output.output_file import OutputFile
from tests.support.batch_client import jsonl

HEADER = ["id", "review", "day", "at", "time", "took", "is_new", "zip"]
ROWS = [
    [
        1,
        "Good",
        date(2024, 5, 1),
        datetime(2024, 5, 1),
        time(9, 30),
        timedelta(hours=30),
        True,
        "007",
    ],
    [2.5, " Bad\n", None, datetime(2024, 5, 1, 9, 30, 15), None, None, False, "#N/A"],
]


def save(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


def cells(path):
    return [list(row.fields.values()) for row in Workbook(path).rows(["review", "prompt"])]


async def test_a_titled_sheet_among_several_keeps_every_cell(workdir, fleet):
    offset = [[None, *row] for row in (["Review"], [], HEADER, ROWS[0], [], ROWS[1], [3])]
    save(workdir.path / "in.xlsx", Notes=[["Read me"]], Data=[[], *offset], Empty=[])
    args = "in.xlsx", "-o", "out.xlsx", "--template={review}{day} {at}"
    assert (await workdir.batch(*args, "--limit=2")).status == 0
    ran = await workdir.batch(*args)
    assert (ran.status, "'Data'" in ran.err, "(row 8)" in ran.err) == (1, True, True), ran.err
    given, out = (openpyxl.load_workbook(workdir.path / name) for name in ("in.xlsx", "out.xlsx"))
    expected = [row[1:] for row in given["Data"].values if any(row)][1:]
    assert [row[: len(HEADER)] for row in out.active.values] == expected
    assert workdir.rows("out.xlsx")[0]["text"] == text.answer("Good2024-05-01 2024-05-01", 24)
    await workdir.batch("in.xlsx", "-o", "out.parquet", "--template={review}", "--limit=2")
    assert [list(row.values())[: len(HEADER)] for row in workdir.rows("out.parquet")] == ROWS


async def test_text_stays_text_and_numbers_keep_every_digit(workdir, fleet):
    values = ["=1+1", "{=A1}", "+1", "@a", "http://example.com", "<r>&<t>x</t></r>", "_x0041_"]
    values += ["a\x01\r\nb", "12", 0.1 + 0.2, 1e300, 10**15 - 1]
    rows = [{"prompt": "a", "=value": value} for value in [*values, 2**60 + 1]]
    workdir.write("in.jsonl", jsonl(rows))
    await workdir.batch("in.jsonl", "-o", "out.xlsx", "--temperature=0")
    assert [row[1] for row in cells(workdir.path / "out.xlsx")] == [*values, str(2**60 + 1)]
    sheet = openpyxl.load_workbook(workdir.path / "out.xlsx").active
    assert not [cell for row in sheet for cell in row if cell.data_type == "f" or cell.hyperlink]


async def test_a_text_too_long_for_a_cell_is_kept_whole(workdir, fleet, engine, answer_with):
    prompt, answer = "\N{FIRE}" * 17_000, "=word " * 20_000
    workdir.write("in.jsonl", jsonl([{"prompt": prompt}]))
    answer_with(answer)
    for flags in ([], ["--update"], []):
        ran = await workdir.batch("in.jsonl", "-o", "out.xlsx", *flags)
        assert "2 texts did not fit in a cell" in ran.err
        assert cells(workdir.path / "out.xlsx")[0][:2] == [prompt, answer]
    book = openpyxl.load_workbook(workdir.path / "out.xlsx")
    assert book.active["B2"].value.endswith("row 2 of the sheet 'Long cells'.]")
    assert "".join(cell.value for cell in book["Long cells"][2]) == answer
    assert len(engine.received) == 1


def test_too_many_rows_for_a_workbook_are_refused(tmp_path):
    OutputFile(tmp_path / "out.xlsx").check_size(1_048_575)
    with pytest.raises(ClientError, match="holds 1,048,575 rows"):
        OutputFile(tmp_path / "out.xlsx").check_size(1_048_576)


async def test_a_sheet_can_be_named_and_may_have_no_header(workdir):
    save(workdir.path / "in.xlsx", One=[["prompt"], ["a"]], Two=[["b", 1]])
    flags = "--sheet=two", "--no-header", "--template={column_1}{column_2}", "--dry-run"
    ran = await workdir.batch("in.xlsx", *flags)
    assert json.loads(ran.out)["body"]["messages"][0]["content"] == "b1"


async def test_a_bad_workbook_names_its_cause_and_sends_nothing(workdir, fleet):
    save(path := workdir.path / "in.xlsx", May=[["prompt"], ["a"]], June=[["prompt"], ["b"]])
    save(workdir.path / "other.xlsx", May=[["A title"], ["id", "review"], [1, "a"]])
    save(workdir.path / "empty.xlsx", May=[])
    workdir.write("cut.xlsx", path.read_bytes()[:-100])
    workdir.write("text.xlsx", "prompt\na\n")
    with path.open("rb") as plain, (workdir.path / "secret.xlsx").open("wb") as encrypted:
        OOXMLFile(plain).encrypt("word", encrypted)
    for name, flags, cause in (
        ("in", [], "Name one with --sheet: May, June."),
        ("in", ["--sheet=July"], "no sheet 'July'. Its sheets: May, June."),
        ("in", ["--template={promt}"], "`promt`. Did you mean `prompt`, in the sheet 'May'?"),
        ("in", ["--template={city}"], "or a sheet with --sheet: May (prompt), June (prompt)."),
        ("other", [], "The columns: id, review."),
        ("empty", [], "no rows"),
        ("empty", ["--sheet=May"], "no rows"),
        ("cut", [], "damaged"),
        ("text", [], "not a workbook"),
        ("secret", [], "protected by a password"),
    ):
        ran = await workdir.batch(f"{name}.xlsx", "-o", "out.xlsx", *flags)
        assert (ran.status, cause in ran.err) == (2, True), ran.err
    assert await workdir.batches() == []


def test_a_cell_that_is_merged_over_rows_counts_for_each(tmp_path):
    rows = [
        [],
        [None, "product", "review"],
        [None, "Lamp", "a"],
        [None, None, "b"],
        [None, None, "c"],
    ]
    save(path := tmp_path / "in.xlsx", Data=rows)
    book = openpyxl.load_workbook(path)
    book.active.merge_cells("B3:B4")
    book.save(path)
    assert cells(path) == [["Lamp", "a"], ["Lamp", "b"], [None, "c"]]
