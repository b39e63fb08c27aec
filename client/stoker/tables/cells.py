"""One row of the input, whatever its source, and functions on its cells and columns.

A cell is a JSON value, a date, a time, a duration, a Decimal or a `NonText`. Those may be nested.
"""

import base64
import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

from pydantic_core import to_json

from stoker.wire import Json
from stoker.wire.surrogates import has_surrogates, without_surrogates

PROMPT = "prompt"
# Bounds what a reader buffers after an unclosed quote or bracket.
MAX_ROW_CHARS = 64 << 20
# A float holds every integer up to this one.
MAX_EXACT_INTEGER = 2**53

_MAX_COLUMNS_SHOWN = 30


@dataclass(frozen=True, slots=True)
class Row:
    number: int  # where the user finds the row: its first line in a text file, or its position
    fields: Json  # the cells, by column name
    error: str | None = None  # the error message, if the row is malformed and cannot be run
    has_undecoded_bytes: bool = False  # `fields` holds such bytes as lone surrogates
    image: Path | None = None  # the file, if the row is an image in a folder

    def writable_fields(self) -> Json:
        """Return `fields` itself, or a copy with U+FFFD for each lone surrogate if it has any."""
        return without_surrogates(self.fields) if has_surrogates(self.fields) else self.fields


class NonText:
    """A cell that cannot go into a prompt: binary data, or a Python object of an unknown type."""

    def __init__(self, value: object) -> None:
        self.data = value if isinstance(value, bytes) else None
        self.kind = "binary data" if self.data is not None else f"a `{type(value).__name__}`"
        self._text = str(value) if self.data is None else ""

    def __str__(self) -> str:
        return self._text if self.data is None else base64.b64encode(self.data).decode()


class RowError(Exception):
    """Fails one row, and not the command. The message goes into the row's `error` column."""


def as_json(value: object) -> bytes:
    """Serialize a cell or a record, with null for NaN, which JSON cannot hold."""
    return to_json(value, inf_nan_mode="null", fallback=str)


def as_text(value: object) -> str:
    """Format a cell as text: a date in ISO form, and a list or dict as JSON."""
    if isinstance(value, str):
        return value
    if is_missing(value):
        return ""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return f"{value:f}"
    return str(value) if isinstance(value, timedelta | NonText) else as_json(value).decode()


def as_prompt_text(value: object) -> str:
    """Format a cell for a prompt. A timestamp at midnight with no time zone becomes its date.

    pandas and Excel store a date as such a timestamp.
    """
    return value if isinstance(value, str) else as_text(_with_dates(value))


def _with_dates(value: object) -> object:
    if isinstance(value, list):
        return list(map(_with_dates, value))
    if isinstance(value, dict):
        return {name: _with_dates(each) for name, each in value.items()}
    return simplified(value) if isinstance(value, datetime) else value


def simplified(value: object) -> object:
    """Drop what a file format may add to a value: 3.0 becomes 3, and a midnight becomes a date."""
    match value:
        case float() if value.is_integer() and abs(value) <= MAX_EXACT_INTEGER:
            return int(value)
        case datetime() if value.time() == time() and not value.tzinfo:
            return value.date()
        case list():
            return list(map(simplified, value))
        case dict():
            return {name: simplified(each) for name, each in value.items()}
    return value


def non_text_in(value: object) -> NonText | None:
    if isinstance(value, list | dict):
        parts = value.values() if isinstance(value, dict) else value
        return next(filter(None, map(non_text_in, parts)), None)
    return value if isinstance(value, NonText) else None


def is_missing(value: object) -> bool:
    """Whether the cell is null or not finite. A missing value of pandas is saved as NaN."""
    return value is None or (isinstance(value, float) and not math.isfinite(value))


def is_empty(value: object) -> bool:
    return is_missing(value) or value in ([], {}) or (isinstance(value, str) and not value.strip())


def matching_columns(name: str, columns: Iterable[str]) -> list[str]:
    """Return the column `name`, or else those that differ from it only in case or padding."""
    if name in (columns := list(columns)):
        return [name]
    return [column for column in columns if column.strip().casefold() == name.casefold()]


def format_columns(columns: Sequence[str]) -> str:
    """List column names for a message, shortened if they are long or many."""
    more = ", ..." if len(columns) > _MAX_COLUMNS_SHOWN else ""
    return ", ".join(name[:60] for name in columns[:_MAX_COLUMNS_SHOWN]) + more


def comparable(cell: object) -> str:
    """The cell as text, without what a format or an editor may have changed in it."""
    return as_text(simplified(cell)).replace("\r\n", "\n").replace("\r", "\n")


def digest_of(value: object, size: int) -> bytes:
    return hashlib.blake2b(as_json(value), digest_size=size).digest()


def cells_digest(cells: Json) -> bytes:
    """A hash that does not depend on the order of the columns, or on empty cells."""
    texts = ((name, comparable(cell)) for name, cell in cells.items())
    return digest_of(sorted(each for each in texts if each[1]), 8)
