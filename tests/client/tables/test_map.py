"""`Client.map` on tables in memory."""

import asyncio
import json
import signal
import sys
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Literal

import numpy
import pandas
import polars
import pyarrow
import pyarrow.parquet
import pytest
from pydantic import BaseModel, field_validator

import stoker
from bench.simulator import text
from tests.support.clients import MODEL, run, running, until


class Size(Enum):
    SMALL = 1
    LARGE = 2


class Item(BaseModel):
    name: str
    price: float | None


class Review(BaseModel):
    mood: Literal["happy", "sad"]
    stars: int
    is_spam: bool = False
    size: Size
    items: list[Item]
    other: dict[str, int]

    @field_validator("stars")
    @classmethod
    def _at_most_five(cls, stars):
        if stars > 5:
            raise ValueError("too many")
        return stars


ANSWER = {
    "mood": "sad",
    "stars": 4,
    "size": 2,
    "items": [{"name": "a", "price": 1}],
    "other": {"a": 1},
}


@pytest.fixture
def client(fleet):
    with stoker.Client(fleet.url) as client:
        yield client


@pytest.fixture
def map_table(client):
    """The simulator runs on this event loop, so the sync client needs a thread."""
    return lambda table, **options: asyncio.to_thread(client.map, table, **options)


def prompts(engine):
    return sorted(json.loads(body)["messages"][-1]["content"] for body in engine.received)


async def test_a_pandas_frame_keeps_its_index_and_types_and_gets_typed_columns(
    map_table, answer_with, engine
):
    frame = pandas.DataFrame(
        {
            "text": pandas.Categorical(["Good", None, "Bad"]),
            "count": pandas.array([2**62, None, None], dtype="Int64"),
            "when": pandas.to_datetime(["2024-05-01 10:00", None, None], utc=True),
            7: [numpy.array([1, 2]), None, object()],
        }
    ).set_axis(pandas.MultiIndex.from_tuples([("b", 1), ("a", 1), ("a", 1)], names=["x", "y"]))
    before = frame.copy()
    answer_with(json.dumps(ANSWER), times=2)
    out = await map_table(frame, template="{text} {count} {when}", schema=Review, system="{x}")
    assert prompts(engine) == ["Bad  ", f"Good {2**62} 2024-05-01T10:00:00+00:00"]
    assert sorted(json.loads(body)["messages"][0]["content"] for body in engine.received) == [
        "a",
        "b",
    ]
    pandas.testing.assert_frame_equal(frame, before)
    pandas.testing.assert_frame_equal(out.iloc[:, :4], frame.rename(columns={"text": "input_text"}))
    assert out.error.isna().tolist() == [True, False, True]
    assert out.dtypes[["stars", "is_spam", "size"]].tolist() == ["Int64", "boolean", "Int64"]
    assert out.iloc[0][list(Review.model_fields)].to_dict() == ANSWER | {"is_spam": False}


@pytest.mark.parametrize("make", [polars.DataFrame, pyarrow.table])
async def test_polars_and_arrow_tables_get_typed_columns(map_table, answer_with, make):
    table = make(
        {"review": ["Good", ""], "day": [date(2024, 5, 1), None], "sum": [Decimal("1.50")] * 2}
    )
    answer_with(json.dumps(ANSWER))
    out = await map_table(table, template="{review}", schema=Review)
    assert type(out) is type(table)
    assert out.select(["review", "day", "sum"]).equals(table)
    frame = polars.DataFrame(out)
    items = polars.List(polars.Struct({"name": polars.String, "price": polars.Float64}))
    kinds = [polars.String, polars.Int64, polars.Boolean, polars.Int64, items, polars.String]
    assert frame.select(list(Review.model_fields)).dtypes == kinds
    assert frame["items"].to_list() == [ANSWER["items"], None]
    assert frame["other"].to_list() == ['{"a":1}', None]


async def test_a_list_gets_dicts_back_with_the_same_objects(map_table):
    rows = [{"prompt": "a", "mine": (marker := object())}, "b"]
    out = await map_table(rows, endpoint="embeddings")
    assert (out[0]["mine"], list(rows[0])) == (marker, ["prompt", "mine"])
    assert [row["embedding"] for row in out] == [text.embedding("a"), text.embedding("b")]


async def test_a_limit_a_dry_run_and_an_empty_table(map_table, engine):
    frame = polars.DataFrame({"prompt": ["a", "b", "c"]})
    assert (await map_table(frame, dry_run=True)) is frame
    empty = await map_table(frame.head(0), schema=Review)
    assert (empty.height, empty["stars"].dtype, await map_table([])) == (0, polars.Int64, [])
    assert not engine.received
    assert (await map_table(frame, limit=2))["text"].to_list() == [text.answer(q, 24) for q in "ab"]


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (ANSWER | {"stars": 9}, "too many at $.stars"),
        (ANSWER | {"stars": -(10**30)}, "more than 64 bits"),
    ],
)
async def test_an_answer_that_does_not_fit_fails_only_its_row(
    map_table, answer_with, answer, error
):
    answer_with(json.dumps(answer))
    (row,) = (await map_table(polars.DataFrame({"prompt": ["a"]}), schema=Review)).to_dicts()
    assert (error in row["error"], json.loads(row["text"]), row["stars"]) == (True, answer, None)


async def test_what_cannot_run_raises_in_pythons_words_and_sends_nothing(map_table, fleet):
    rows = [{"review": "a", "blob": b"\x00"}]
    twins = pandas.DataFrame([["a", "b"]], columns=["prompt", "prompt"])
    for table, options, kind, message in (
        (rows, {}, stoker.ClientError, "as in template='{review}'"),
        (rows, {"template": "{blob}"}, stoker.ClientError, "binary data in `blob`"),
        ([{"prompt": [print]}], {}, stoker.ClientError, "cannot be text"),
        (rows, {"max_token": 5}, TypeError, "Did you mean `max_tokens`"),
        (rows, {"seed": 5}, TypeError, "param={'seed'"),
        (rows, {"max_tokens": 0}, stoker.ClientError, "`max_tokens`: "),
        (rows, {"schema": int}, stoker.ClientError, "not a JSON Schema"),
        (rows, {"update": True}, stoker.ClientError, "`output`"),
        (rows, {"sheet": "A"}, stoker.ClientError, "no effect"),
        (twins, {}, stoker.ClientError, "same name"),
        (polars.LazyFrame(rows), {}, TypeError, "Collect a lazy frame"),
        ("rows.csv", {}, TypeError, "map_file"),
    ):
        with pytest.raises(kind) as raised:
            await map_table(table, **options)
        assert message in str(raised.value)
    assert (await fleet.get("/v1/batches")).json()["data"] == []


async def test_a_cancelled_map_is_picked_up_and_a_finished_one_runs_again(
    stack, api, engine, tmp_path
):
    async def batches():
        return (await api.get("/v1/batches")).json()["data"]

    def is_remembered():
        return any("batch_" in path.read_text() for path in tmp_path.rglob("pending/*.json"))

    async with stoker.AsyncClient(api.url) as client:
        async with running(client.map(["a", "b"], model=MODEL)):
            await until(is_remembered)
        await stack.worker(engine.url)
        out = await client.map(["a", "b"], model=MODEL)
        assert [row["text"] for row in out] == [text.answer(q, 24) for q in "ab"]
        assert (len(await batches()), len(engine.received)) == (1, 2)
        await asyncio.gather(*(client.map(["a", "b"], model=MODEL) for _ in range(2)))
        assert (len(await batches()), len(engine.received)) == (3, 6)
    assert not list(tmp_path.rglob("pending/*"))


NOTEBOOK = """
import asyncio, sys, types
import stoker

sys.modules["ipykernel"] = types.ModuleType("ipykernel")

async def cell():
    print(stoker.Client(sys.argv[1]).map(["a"], model="simulated")[0]["text"])

asyncio.new_event_loop().run_until_complete(cell())
"""


async def test_in_a_notebooks_event_loop_an_interrupted_map_is_picked_up(stack, api, engine):
    command = sys.executable, "-c", NOTEBOOK, api.url
    cell = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE)
    await cell.stderr.readuntil(b"| 0 of 1 rows")
    cell.send_signal(signal.SIGINT)
    assert b"client.cancel_batch('batch_" in (await cell.communicate())[1]
    await stack.worker(engine.url)
    ran = await run(*command)
    assert (ran.out, len(engine.received)) == (text.answer("a", 24) + "\n", 1)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
async def test_with_an_output_a_kept_answer_has_the_same_types_as_a_new_one(
    map_table, answer_with, engine, tmp_path, suffix
):
    frame = polars.DataFrame({"review": ["a", "b"], "at": [datetime(2024, 5, 1)] * 2})
    options = {"template": "{review}", "schema": Review, "output": tmp_path / f"out.{suffix}"}
    answer_with(json.dumps(ANSWER), times=2)
    first = await map_table(frame, **options)
    assert (await map_table(frame, **options)).equals(first)
    assert (await map_table(frame.reverse(), update=True, **options)).equals(first.reverse())
    assert len(engine.received) == 2


@pytest.mark.parametrize("convert", [pyarrow.Table.to_pandas, polars.DataFrame, pyarrow.table])
async def test_a_parquet_output_has_the_tables_own_types(map_table, tmp_path, convert):
    numbers = {"n": pyarrow.array([1], "int32"), "x": pyarrow.array([0.1], "float32")}
    numbers["at"] = pyarrow.array([1], pyarrow.timestamp("ns"))
    await map_table(
        convert(pyarrow.table({"prompt": ["a"], **numbers})), output=tmp_path / "a.parquet"
    )
    written = pyarrow.parquet.read_table(tmp_path / "a.parquet", columns=list(numbers))
    assert written.equals(pyarrow.table(numbers))


async def test_a_pandas_column_of_dates_is_sent_as_dates_and_keeps_its_type(map_table, engine):
    frame = pandas.DataFrame({"prompt": pandas.to_datetime(["2026-03-01"])})
    out = await map_table(frame)
    assert json.loads(engine.received[0])["messages"][0]["content"] == "2026-03-01"
    assert out["prompt"].equals(frame["prompt"])
