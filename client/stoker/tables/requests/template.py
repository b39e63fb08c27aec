"""Fills `{column}` placeholders in the template and the system message.

Any other brace is literal text, so a template can hold JSON or code without escaping.
"""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from pydantic_core import from_json

from stoker.errors import ClientError
from stoker.messages import option
from stoker.tables.cells import RowError, as_prompt_text, format_columns, matching_columns
from stoker.tables.requests.column_suggestions import suggest_column
from stoker.wire import Json

_BRACES = re.compile(r"\{([^{}]+)\}")
_UNCLOSED = re.compile(r"\{(\w+)(?=[)\]]|\s*\Z)")
# Matches the text before an argument of a LaTeX command, such as {a} or {b} in \frac{a}{b}.
# \nText and \tText do not match: the user more likely means a line break or a tab.
_LATEX_COMMAND = re.compile(r"\\(?![nt][A-Z])[a-zA-Z]{2,}(\{[^{}]*\})*\{?\Z")


def placeholder_names(template: str) -> list[str]:
    """Return every name in braces, whether or not a column has that name."""
    return _BRACES.findall(template)


@dataclass(frozen=True, slots=True)
class _Placeholder:
    column: str
    keys: tuple[str, ...]  # the path inside the cell: ("items", "0") for {order.items.0}

    @property
    def name(self) -> str:
        return ".".join([self.column, *self.keys])

    def value(self, fields: Json) -> object:
        value = fields.get(self.column, _ABSENT)
        for key in self.keys:
            value = _lookup(value, key)
        if value is _ABSENT:
            raise RowError(f"The row has no `{self.name}`.")
        return value


_ABSENT = object()


class Piece(NamedTuple):
    """A part of a filled template."""

    column: str | None  # None for the template's own text
    text: str


class Template:
    def __init__(
        self, name: str, text: str, columns: Sequence[str], keep_braces: Collection[str] = ()
    ) -> None:
        """Parse `text`, the value of the option `name`. `keep_braces` are never filled in."""
        self._option = option(name)
        self._text = text
        self._columns = columns
        # Keyed by the placeholder's offset in the text.
        self._placeholders: dict[int, _Placeholder] = {}
        # Names in braces that resemble no column, and are sent as literal text.
        self.unknown_names: list[str] = []
        keep_braces = {name.strip("{} ") for name in keep_braces}
        for match in _BRACES.finditer(text):
            if match[1].strip() not in keep_braces:
                self._resolve(match)
        for match in _UNCLOSED.finditer(text):
            if match[1] in columns and match[1] not in keep_braces:
                raise self._typo_error(match[0], match[1], match[1])

    @property
    def columns(self) -> list[str]:
        """The columns that the placeholders name."""
        return [each.column for each in self._placeholders.values()]

    def cells(self, fields: Json) -> Json:
        """Return the values that `fill` inserts, by placeholder name."""
        return {each.name: each.value(fields) for each in self._placeholders.values()}

    def fill(self, fields: Json) -> str:
        return "".join(piece.text for piece in self.pieces(fields))

    def pieces(self, fields: Json) -> list[Piece]:
        """Fill the placeholders in one pass, so that braces inside a cell are not expanded."""
        pieces: list[Piece] = []
        start = 0
        for offset, placeholder in self._placeholders.items():
            cell = as_prompt_text(placeholder.value(fields))
            pieces += Piece(None, self._text[start:offset]), Piece(placeholder.name, cell)
            start = self._text.index("}", offset) + 1
        return [*pieces, Piece(None, self._text[start:])]

    def _resolve(self, match: re.Match[str]) -> None:
        """Classify one pair of braces as a placeholder or as text, or raise if it is a typo."""
        name, before = match[1], self._text[: match.start()]
        is_exact = name in self._columns
        if _LATEX_COMMAND.search(before[-200:]):
            if is_exact:
                self._placeholders[match.start()] = _Placeholder(name, ())
            return
        # {{name}} is ambiguous: Mustache fills it in, and str.format turns it into {name}.
        is_doubled = before.endswith("{") and self._text.startswith("}", match.end())
        # x^{n} and ${HOME} are more often code than the columns `N` and `home`.
        may_be_code = not is_exact and (len(name) == 1 or before.endswith("$"))
        placeholder = self._placeholder(name)
        if placeholder and not is_doubled and not may_be_code:
            self._placeholders[match.start()] = placeholder
        elif meant := placeholder.name if placeholder else suggest_column(name, self._columns):
            raise self._typo_error(f"{{{match[0]}}}" if is_doubled else match[0], meant, name)
        elif all(map(str.isidentifier, name.split("."))):
            self.unknown_names.append(name)

    def _placeholder(self, name: str) -> _Placeholder | None:
        """Split `name` into a column and a path. Columns may hold dots, so the longest wins."""
        parts = name.split(".")
        for length in range(len(parts), 0, -1):
            found, keys = matching_columns(".".join(parts[:length]), self._columns), parts[length:]
            if len(found) == 1 and all(re.fullmatch(r"\w[\w -]*", key) for key in keys):
                return _Placeholder(found[0], tuple(keys))
        return None

    def _typo_error(self, written: str, meant: str, name: str) -> ClientError:
        return ClientError(
            f"{self._option}: {written} is not a column. Did you mean {{{meant}}}? To send the "
            f"braces as text, add {option('keep_braces', name.strip())}. "
            f"The columns: {format_columns(self._columns)}."
        )


def _lookup(value: object, key: str) -> object:
    """Return `value[key]` of an object or a list, or `_ABSENT`."""
    if isinstance(value, str):  # A CSV cell holds JSON as text.
        with suppress(ValueError, TypeError):
            value = from_json(value)
    if isinstance(value, dict) and len(names := matching_columns(key, value)) == 1:
        return value[names[0]]
    if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
        return value[int(key)]
    return _ABSENT
