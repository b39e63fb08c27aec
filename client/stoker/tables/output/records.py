"""Builds the output's records: each row's input cells, and the cells of its result."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from narwhals.dtypes import DType
from pydantic_core import from_json

from stoker.tables.cells import Row, RowError, as_text
from stoker.tables.column_types import ANY_JSON, INTEGER, TEXT, VECTOR, conform
from stoker.tables.output.extra_columns import EXTRA_COLUMN, TEXT_FIELDS, extra_columns
from stoker.tables.requests.schema import AnswerSchema, check_choice
from stoker.wire import Json
from stoker.wire.answers import finish_reasons, text_of
from stoker.wire.usage import tokens_of

_BASIC_TYPES: dict[str, DType] = {
    "text": TEXT,
    "finish_reason": TEXT,
    "prompt_tokens": INTEGER,
    "completion_tokens": INTEGER,
    "error": TEXT,
}
RESULT_COLUMNS = tuple(_BASIC_TYPES)
# The whole response, which JSONL has in place of the extra columns.
OUTPUT = "output"
EMBEDDING = "embedding"
# The key under which `answer_in` puts the extra cells, by their plain names. No column has it.
_EXTRAS = ""


class RecordLayout:
    """Names the output's columns, and turns a row or a result into the cells of those columns."""

    def __init__(
        self,
        input_columns: Sequence[str],
        schema: AnswerSchema | None,
        response_column: str | None,
        choices: Sequence[str] | None = None,
    ) -> None:
        """`response_column` is the column that every record ends in: OUTPUT, EMBEDDING or None."""
        self._schema = schema
        self._choices = choices
        self._response_column = response_column
        last = [response_column] if response_column else []
        fixed = [*RESULT_COLUMNS, OUTPUT, *last]
        # These two map an input's column, and a property of the schema, to its name in the output.
        self.input_columns = _unique_names(input_columns, fixed, "input_")
        properties = schema.types if schema else {}
        taken = [*fixed, *self.input_columns.values()]
        self.schema_columns = _unique_names(list(properties), taken, "answer_")
        self._fixed_types = _BASIC_TYPES | {
            self.schema_columns[name]: kind for name, kind in properties.items()
        }
        self._blank: Json = dict.fromkeys([*self._fixed_types, *last])
        self._taken = {*self.input_columns.values(), *self._fixed_types}
        # None until a value has shown the column's type.
        self._extra_types: dict[str, DType | None] = dict.fromkeys(last)

    @property
    def result_types(self) -> dict[str, DType]:
        """The result columns. They include an extra column once a record has a value for it."""
        extras = {name: kind or VECTOR for name, kind in self._extra_types.items()}
        return self._fixed_types | extras

    @property
    def columns(self) -> list[str]:
        return [*self.input_columns.values(), *self.result_types]

    def input_cells(self, row: Row) -> Json:
        return {self.input_columns[name]: value for name, value in row.writable_fields().items()}

    def error_cells(self, message: str) -> Json:
        return self._blank | {"error": message}

    def result_cells(self, result: Json) -> Json:
        """Return the cells for a line of a batch's results."""
        if error := result["error"]:
            return self.error_cells(error["message"])
        output = result["response"]["body"]
        usage = output.get("usage") or {}
        has_input_tokens = "prompt_tokens" in usage or "input_tokens" in usage
        text, reason = text_of(output), next(iter(finish_reasons(output)), None)
        cells = self._blank | {
            "text": text,
            "finish_reason": reason,
            "prompt_tokens": tokens_of(output)[0] if has_input_tokens else None,
            "completion_tokens": usage.get("completion_tokens", usage.get("output_tokens")),
        }
        keeps_response = self._response_column == OUTPUT
        cells |= {OUTPUT: output} if keeps_response else self._named(extra_columns(output))
        return self._checked(cells)

    def kept_cells(self, earlier: Json) -> Json:
        """Return the cells for an earlier output's record, given without its input cells."""
        cells = {name: earlier.get(name) for name in self._fixed_types}
        if self._response_column == OUTPUT:
            return self._blank | cells | {OUTPUT: earlier.get(OUTPUT)}
        cells = {name: _parsed(cell, self._fixed_types[name]) for name, cell in cells.items()}
        extras = self._extras_in(earlier, self.schema_columns.values())
        return self._blank | cells | self._named(extras)

    def answer_in(self, earlier: Json, schema_columns: Collection[str]) -> Json:
        """Return the model's answer in a record, which is given without its input cells.

        The `schema_columns` are left out, since they are derived from the answer's text.
        """
        if self._response_column == OUTPUT:
            return {name: earlier.get(name) for name in (*RESULT_COLUMNS, OUTPUT)}
        basic = {name: _parsed(earlier.get(name), kind) for name, kind in _BASIC_TYPES.items()}
        return basic | {_EXTRAS: self._extras_in(earlier, schema_columns)}

    def cells_for(self, answer: Json) -> Json:
        """Turn an answer from `answer_in` into cells, checked against this run's options."""
        cells = self._blank | answer
        extras = cells.pop(_EXTRAS, {})
        return self._checked(cells | self._named(extras))

    def expand_response(self, cells: Json) -> Json:
        """Replace the whole response with the extra columns, for a table in memory."""
        if self._response_column != OUTPUT:
            return cells
        if not self._extra_types.get(OUTPUT):
            self._extra_types.pop(OUTPUT, None)
        cells = dict(cells)
        output = cells.pop(OUTPUT)
        return cells | self._named(extra_columns(output)) if output else cells

    def _checked(self, cells: Json) -> Json:
        """Check the answer against the choices or the schema, and fill the schema's columns."""
        text, reason = cells["text"] or "", cells["finish_reason"]
        try:
            if self._choices:
                cells["text"] = check_choice(text, reason, self._choices)
            if self._schema:
                answer = self._schema.read(text, reason)
                cells |= {column: answer[name] for name, column in self.schema_columns.items()}
        except RowError as invalid:
            cells["error"] = str(invalid)
        return cells

    def _extras_in(self, earlier: Json, schema_columns: Collection[str]) -> Json:
        return {
            found["name"]: _parsed(cell, TEXT if found["field"] in TEXT_FIELDS else ANY_JSON)
            for name, cell in earlier.items()
            if (found := EXTRA_COLUMN.fullmatch(name))
            and name not in (*RESULT_COLUMNS, *schema_columns)
            and cell not in (None, "")
        }

    def _named(self, extras: Json) -> Json:
        """Give extra cells column names that are free, and record the columns' types."""
        cells = {}
        for name, value in extras.items():
            kind = _type_of(name, value)
            while name in self._taken:
                name = "answer_" + name
            known = self._extra_types.get(name)
            self._extra_types[name] = kind if known is None or known == kind else ANY_JSON
            cells[name] = value
        return cells


def _type_of(name: str, value: object) -> DType:
    if name == EMBEDDING and isinstance(value, list) and isinstance(value[0], int | float):
        return VECTOR
    is_text = name.rstrip("_0123456789") in (*TEXT_FIELDS, EMBEDDING)
    return TEXT if is_text and isinstance(value, str | None) else ANY_JSON


def _parsed(cell: object, kind: DType) -> object:
    """Restore a value that a format has stored as text. A cell that was edited may not fit."""
    if cell is None or cell == "":
        return None
    if kind == TEXT:
        return as_text(cell)
    with suppress(ValueError):
        return conform(from_json(cell) if isinstance(cell, str) else cell, kind)
    return cell


def _unique_names(names: Sequence[str], taken: Sequence[str], prefix: str) -> dict[str, str]:
    """Map each name to a column, adding `prefix` to a taken name until it is unique."""
    columns, used = {}, {*names, *taken}
    for name in names:
        column = name
        while name.strip() in taken and (column in used or column == name):
            column = prefix + column
        used.add(column)
        columns[name] = column
    return columns
