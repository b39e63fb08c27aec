import csv
import json

import pytest

from stoker.tables.cells import Row
from stoker.tables.input.frames import Dicts
from stoker.tables.output.formats import OutputTable
from stoker.tables.output.records import OUTPUT, RecordLayout
from stoker.tables.output.text_formats import Csv
from stoker.tables.requests.schema import AnswerSchema

PROPERTIES = {"age": {"type": "integer"}, "text": {"type": "string"}}


def answered(text, finish_reason="stop"):
    choice = {"message": {"content": text}, "finish_reason": finish_reason}
    return {"error": None, "response": {"body": {"choices": [choice]}}}


@pytest.fixture
def records(tmp_path):
    (path := tmp_path / "schema.json").write_text(json.dumps({"properties": PROPERTIES}))
    return RecordLayout(["age", "text", "input_text"], AnswerSchema(path), OUTPUT)


def test_each_property_gets_a_column_and_no_name_hides_another(records):
    answer = '{"age": 7, "text": "t"}'
    record = records.input_cells(Row(1, {"age": 1, "text": 2, "input_text": 3}))
    record |= records.result_cells(answered(answer))
    assert list(record) == records.columns
    assert list(record.items())[:4] == [
        ("age", 1),
        ("input_input_text", 2),
        ("input_text", 3),
        ("text", answer),
    ]
    assert (record["answer_age"], record["answer_text"], record["error"]) == (7, "t", None)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (answered('{"age": 7}', "length"), "cut off"),
        (answered("Seven."), "not valid JSON"),
        (answered('{"age": "seven"}'), "$.age"),
        (answered("7"), "not an object"),
    ],
)
def test_an_answer_that_violates_the_schema_fails_its_row_and_keeps_its_text(
    records, result, message
):
    record = records.result_cells(result)
    assert message in record["error"]
    assert (record["answer_age"], bool(record["text"])) == (None, True)


def test_an_answer_of_the_responses_route_fills_the_same_columns():
    items = [{"type": "message", "content": [{"text": "Hi"}]}]
    usage = {"input_tokens": 3, "output_tokens": 2}
    body = {"object": "response", "status": "incomplete", "output": items, "usage": usage}
    record = RecordLayout([], None, None).result_cells({"error": None, "response": {"body": body}})
    assert list(record.values()) == ["Hi", "length", 3, 2, None]


def through_csv(path, cell):
    """Write a cell as a name and a value. Return what a spreadsheet gets, and what reads back."""
    layout = RecordLayout([str(cell)], None, None)
    Csv().write(path, OutputTable(Dicts([]), [], layout, iter([{str(cell): cell}])))
    with path.open(newline="") as file:
        return [row[0] for row in csv.reader(file)], next(iter(next(Csv().read(path)).items()))


@pytest.mark.parametrize("cell", ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " \n=1", "\uff1d1"])
def test_text_in_a_table_cannot_act_as_a_formula(tmp_path, cell):
    assert through_csv(tmp_path / "out.csv", cell) == ([f"'{cell}"] * 2, (cell, cell))


@pytest.mark.parametrize("cell", ["-5", -5, "-0.5", "+1e3", "-1,200.50", "a=b"])
def test_numbers_and_plain_text_stay_as_they_are(tmp_path, cell):
    assert through_csv(tmp_path / "out.csv", cell)[0] == [str(cell)] * 2


@pytest.mark.parametrize(
    "body",
    [
        {"results": [{"index": 0, "relevance_score": 0.5}]},
        {"data": [{"index": 0, "score": 0.5}]},
        {"object": "response", "status": "completed", "output": [{"type": "function_call"}]},
    ],
)
def test_a_table_gets_the_whole_of_a_response_that_its_columns_cannot_hold(body):
    records, result = RecordLayout([], None, None), {"error": None, "response": {"body": body}}
    assert (records.result_cells(result)["output"], records.columns[-1]) == (body, "output")
