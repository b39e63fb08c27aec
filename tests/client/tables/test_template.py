from datetime import UTC, datetime

import pytest

from stoker.errors import ClientError
from stoker.tables.cells import RowError
from stoker.tables.requests.template import Template

pytestmark = pytest.mark.usefixtures("as_command")

ROW = {
    "id": 7,
    "review": "Good",
    "Customer Name": "Ann",
    "order": {"note": "Knock", "items": ["tea"]},
    "cell": '{"size": 2}',
    "a.b": "dotted",
    "N": 3,
}


def filled(text, keep_braces=()):
    return Template("template", text, list(ROW), keep_braces).fill(ROW)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{Review} {ID} {customer name}", "Good 7 Ann"),
        ("{order.note} {Order.Items.0} {cell.size} {a.b}", "Knock tea 2 dotted"),
        ('{"review": {"id": {id}}}', '{"review": {"id": 7}}'),
        (r"\text{review} ${id}", r"\textGood $7"),
    ],
)
def test_a_name_that_can_mean_only_one_cell_is_filled(text, expected):
    assert filled(text) == expected


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *((each, "review") for each in ("{reveiw}", "{reviews}", "{ review }", "{{review}}")),
        *((each, "review") for each in ("{{ review }}", "{review!r}", "{review_text}", "{review")),
        *((each, "review") for each in ("{row.review}", "{row['review']}", "{review.upper()}")),
        *((each, "Customer Name") for each in ("{customer_name}", "{customerName}", "{name}")),
        *(("{id:03d}", "id"), ("{di}", "id"), ("{ordr.note}", "order"), ("{order[note]}", "order")),
        *(("{n}", "N"), (r"\nText{reveiw}", "review")),
    ],
)
def test_a_name_that_is_nearly_a_column_stops_the_run(written, meant):
    with pytest.raises(ClientError) as error:
        filled("{id} " + written)
    assert f"Did you mean {{{meant}}}?" in str(error.value)


@pytest.mark.parametrize(
    "text",
    [
        '{"review": "text", "id": 1} {"review"} {} {0} {review: string} {id, review}',
        "def f(x): return {'review': x, 'n': f'{x} {total}'}",
        "if (id) { return id; } function () { go() } ${HOME} a{2,3}",
        r"\frac{a}{n} \boxed{Review} {your review here} {good|bad}",
    ],
)
def test_json_and_code_stay_as_they_are(text):
    assert filled(text) == text


def test_a_name_can_be_kept_in_its_braces():
    assert filled("{id} { review } {N}", ["review", "{N}"]) == "7 { review } {N}"


def test_a_row_that_lacks_a_nested_field_fails():
    with pytest.raises(RowError, match=r"no `order\.nose`"):
        filled("{order.nose}")


def test_columns_that_differ_only_by_case_are_not_guessed_between():
    with pytest.raises(ClientError, match="Did you mean"):
        Template("template", "{TEXT}", ["text", "Text"])


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (datetime(2026, 3, 1), "2026-03-01"),
        ({"days": [datetime(2026, 3, 1), 3.0]}, '{"days":["2026-03-01",3.0]}'),
        (datetime(2026, 3, 1, 0, 0, 1), "2026-03-01T00:00:01"),
        (datetime(2026, 3, 1, tzinfo=UTC), "2026-03-01T00:00:00+00:00"),
    ],
)
def test_a_midnight_without_a_time_zone_is_filled_as_its_date(cell, expected):
    assert Template("template", "{at}", ["at"]).fill({"at": cell}) == expected
