"""Turns example rows into the earlier turns of a chat: each row's prompt, and then its `answer`."""

from collections.abc import Sequence
from dataclasses import replace

from stoker.errors import ClientError
from stoker.tables.cells import (
    Row,
    RowError,
    as_prompt_text,
    format_columns,
    is_empty,
    matching_columns,
)
from stoker.tables.input.source import Source
from stoker.tables.options import TableOptions
from stoker.tables.requests.builder import RequestBuilder, wanted_columns
from stoker.tables.requests.schema import AnswerSchema, check_choice
from stoker.wire import Json
from stoker.wire.surrogates import has_surrogates

ANSWER = "answer"
# Every request repeats the examples, so a larger file is more likely the input itself.
MAX_EXAMPLES = 1_000


def example_turns(
    source: Source, options: TableOptions, schema: AnswerSchema | None, columns: Sequence[str]
) -> list[Json]:
    """`columns` are the input's, so that the template is read in the same way for both."""
    builder = RequestBuilder(options.model_copy(update={"system": None}), schema, columns, source)
    turns: list[Json] = []
    for row in source.rows([*wanted_columns(options), ANSWER]):
        if len(turns) == 2 * MAX_EXAMPLES:
            raise ClientError(f"There are more than {MAX_EXAMPLES:,} rows.")
        try:
            row = _with_columns(row, [*builder.columns_in_prompt, ANSWER])
            answer = _answer_of(row, options, schema)
            turns += builder.line(row)["body"]["messages"]
        except RowError as error:
            raise ClientError(f"{source.place(row)}: {error}") from None
        turns.append({"role": "assistant", "content": answer})
    if not turns:
        raise ClientError("There are no rows.")
    return turns


def _with_columns(row: Row, needed: Sequence[str]) -> Row:
    """Keep only the `needed` columns, under these names whatever their letter case in the file."""
    if row.error:
        raise RowError(row.error)
    fields = {}
    for name in needed:
        if len(found := matching_columns(name, row.fields)) != 1:
            raise RowError(f"There is no `{name}`. The columns: {format_columns([*row.fields])}.")
        fields[name] = row.fields[found[0]]
    return replace(row, fields=fields)


def _answer_of(row: Row, options: TableOptions, schema: AnswerSchema | None) -> str:
    """Return the example's answer, which must be one that the model is allowed to give."""
    if is_empty(row.fields[ANSWER]):
        raise RowError(f"`{ANSWER}` is empty.")
    if has_surrogates(answer := as_prompt_text(row.fields[ANSWER])):
        raise RowError(f"`{ANSWER}` is not UTF-8 text. Save the file as UTF-8.")
    if schema:
        schema.read(answer, "stop")
    return check_choice(answer, "stop", options.choices) if options.choices else answer
