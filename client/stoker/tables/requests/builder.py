"""Builds the batch line for each row, from the row's cells and the options."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

from stoker.errors import ClientError
from stoker.messages import option
from stoker.tables.cells import (
    PROMPT,
    Row,
    RowError,
    as_prompt_text,
    format_columns,
    is_empty,
    matching_columns,
    non_text_in,
)
from stoker.tables.input.decoding import encoding_error
from stoker.tables.input.source import Source
from stoker.tables.options import TableOptions
from stoker.tables.requests import raw_requests
from stoker.tables.requests.chat_turns import with_examples, with_image, with_system
from stoker.tables.requests.column_order import ColumnOrderCheck
from stoker.tables.requests.common_fields import COMMON_OPTIONS, common_fields, for_route
from stoker.tables.requests.images import image_url
from stoker.tables.requests.schema import AnswerSchema
from stoker.tables.requests.template import Template, placeholder_names
from stoker.wire import Json
from stoker.wire.endpoint import Endpoint
from stoker.wire.requests import is_image
from stoker.wire.surrogates import HALF_CHARACTER, has_surrogates, model_input

_ROWS_SAMPLED = 20
_MESSAGES_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*(["'])role\1\s*:.*\}\s*\]\s*""", re.DOTALL)


def wanted_columns(options: TableOptions) -> list[str]:
    """Return the names of the columns that these options may read."""
    default = [PROMPT, *raw_requests.REQUEST_COLUMNS]
    names = placeholder_names(options.template) if options.template else default
    names += placeholder_names(options.system or "")
    names += [name.partition(".")[0] for name in names if "." in name]
    return [*names, options.image] if options.image else names


class RequestBuilder:
    def __init__(
        self,
        options: TableOptions,
        schema: AnswerSchema | None,
        columns: Sequence[str],
        source: Source,
        rows: Iterable[Row] = (),
    ) -> None:
        """`rows` are read only to suggest a template, if one is missing."""
        self._options = options
        self._endpoint = options.endpoint or Endpoint.CHAT
        self._source = source
        self._columns = columns
        self._common_fields = common_fields(options, schema)
        self._prompt_column = next(iter(matching_columns(PROMPT, columns)), PROMPT)
        self._template = self._parse_template("template", options.template)
        self._system = self._parse_template("system", options.system)
        self._templates = [each for each in (self._template, self._system) if each]
        self._check_columns(rows)
        self.example_turns: list[Json] = []
        self.column_order = ColumnOrderCheck()  # of the rows whose lines have been built

    @property
    def columns_in_prompt(self) -> list[str]:
        """The columns that a row's user message is made from."""
        columns = self._template.columns if self._template else [self._prompt_column]
        return [*columns, self._options.image] if self._options.image else columns

    def warnings(self) -> list[str]:
        """Point out names and columns that the user may expect to be sent, but that are not."""
        unknown = dict.fromkeys(name for each in self._templates for name in each.unknown_names)
        warnings = [f"{{{name}}} matches no column, so it is sent as text." for name in unknown]
        named = {name.casefold() for name in wanted_columns(self._options)}
        unsent = [name for name in self._columns if name in {*COMMON_OPTIONS, "system"} - named]
        has_requests = not set(raw_requests.REQUEST_COLUMNS).isdisjoint(self._columns)
        if unsent and not self._template and not has_requests:
            warnings.append(
                f"These columns are copied to the output but not sent: {format_columns(unsent)}. "
                f"Put a row's options in `sampling_params`, or name a column in {option('system')}."
            )
        return warnings

    def line(self, row: Row) -> Json:
        """Return the row's batch line. Raises RowError if the row cannot be run."""
        if row.error:
            raise RowError(row.error)
        fields = row.writable_fields()
        endpoint = self._options.endpoint
        raw = None if self._template else raw_requests.raw_request(fields, endpoint)
        self._check_cells(row, is_request=bool(raw), has_replaced_text=fields is not row.fields)
        url, body = raw or (self._endpoint, self._build_body(row, fields))
        common = for_route(url, self._common_fields)
        body = body | {name: value for name, value in common.items() if body.get(name) is None}
        if model := self._options.model:
            body["model"] = model
        if image := self._image_url(row, fields):
            body = with_image(url, body, image)
        if self.example_turns:
            body = with_examples(body, self.example_turns)
        body = with_system(url, body, lambda: self._system_text(fields))
        return {"url": url, "body": body} if url else {"body": body}

    def _parse_template(self, name: str, text: str | None) -> Template | None:
        return Template(name, text, self._columns, self._options.keep_braces) if text else None

    def _check_columns(self, rows: Iterable[Row]) -> None:
        columns, image = self._columns, self._options.image
        if image and image not in columns:
            raise self._missing_column(f"{option('image')} must name one of the columns.")
        has_images = image or self._source.has_images
        if self._template:
            if not has_images and not any(each.columns for each in self._templates):
                raise self._missing_column(
                    f"{option('template')} names no column. Put one in braces."
                )
        elif {self._prompt_column, *raw_requests.REQUEST_COLUMNS}.isdisjoint(columns):
            example = "Describe this." if has_images else f"{{{_text_column(columns, rows)}}}"
            raise self._missing_column(
                f"There is no column `{PROMPT}`. Say what to ask, as in "
                f"{option('template', example)}."
            )

    def _missing_column(self, problem: str) -> ClientError:
        columns = format_columns(self._columns)
        return MissingColumnError(f"{problem} The columns: {columns.removesuffix('.')}.")

    def _check_cells(self, row: Row, *, is_request: bool, has_replaced_text: bool) -> None:
        """Raise if a cell that is not proper text would reach the model.

        Half of an emoji fails one row. Binary data and undecodable bytes stop the command, since
        a wrong column or encoding may spoil every row.
        """
        if not (has_replaced_text or non_text_in(row.fields)):
            return
        for name, cell in self._cells_in_prompt(row.fields, is_request=is_request).items():
            if name != self._options.image and (found := non_text_in(cell)):
                raise ClientError(
                    f"{self._source.place(row)} has {found.kind} in `{name}`, which cannot be "
                    "text, so nothing was sent. Convert the column, or attach images with "
                    f"{option('image')}."
                )
            if has_replaced_text and has_surrogates(cell):
                if row.has_undecoded_bytes:
                    raise encoding_error(self._source.place(row), self._options.encoding)
                raise RowError(f"`{name}` {HALF_CHARACTER}")

    def _cells_in_prompt(self, fields: Json, *, is_request: bool) -> Json:
        if self._template:
            cells = self._template.cells(fields)
        elif not is_request:
            cells = {self._prompt_column: fields.get(self._prompt_column)}
        elif isinstance(body := fields.get("body"), dict):
            cells = model_input(body) | {"messages": [body.get("messages"), fields.get("messages")]}
        else:
            cells = model_input(fields) | ({} if fields.get("messages") else {"body": body})
        if image := self._options.image:
            cells[image] = fields.get(image)
        return cells | (self._system.cells(fields) if self._system else {})

    def _build_body(self, row: Row, fields: Json) -> Json:
        if self._template:
            if not row.image:
                self._reject_empty_cells(self._template, fields)
            pieces = self._template.pieces(fields)
            system_pieces = self._system.pieces(fields) if self._system else []
            self.column_order.add(system_pieces + pieces)
            text = "".join(piece.text for piece in pieces)
        elif row.image:
            raise RowError(f"Say what to ask about an image, with {option('template')}.")
        else:
            text = _prompt_text(fields, self._prompt_column)
        own = raw_requests.nested_options(fields)
        if self._endpoint is Endpoint.CHAT:
            return own | {"messages": [{"role": "user", "content": text}]}
        return own | {"input" if self._endpoint is Endpoint.EMBEDDINGS else "prompt": text}

    def _reject_empty_cells(self, template: Template, fields: Json) -> None:
        """Fail a row whose cells would add nothing to the prompt."""
        cells = template.cells(fields)
        if not cells and not self._options.image:
            if not (self._system and self._system.columns):  # A text among a folder's images.
                raise RowError(f"The file is not an image, and the template has no {{{PROMPT}}}.")
            cells = self._system.cells(fields)
        if cells and all(map(is_empty, cells.values())):
            names = " and ".join(f"`{name}`" for name in cells)
            raise RowError(f"The prompt is empty: there is nothing in {names}.")

    def _system_text(self, fields: Json) -> str | None:
        text = self._system.fill(fields) if self._system else ""
        return text if text.strip() else None

    def _image_url(self, row: Row, fields: Json) -> str | None:
        if row.image:
            return image_url(str(row.image.absolute()), self._source.folder)
        if not (column := self._options.image):
            return None
        if is_empty(fields.get(column)):
            raise RowError(f"The image column `{column}` is empty.")
        return image_url(fields[column], self._source.folder)


class MissingColumnError(ClientError):
    """The input lacks a column that the options need."""


def _text_column(columns: Sequence[str], rows: Iterable[Row]) -> str:
    """The column with the most text in the first rows."""
    lengths = Counter[str]()
    for row in islice(rows, _ROWS_SAMPLED):
        lengths.update({name: len(c) for name, c in row.fields.items() if isinstance(c, str)})
    return max(columns, key=lengths.__getitem__, default=PROMPT)


def _prompt_text(fields: Json, column: str) -> str:
    cell = fields.get(column)
    if is_empty(cell):
        raw_requests.reject_malformed_request(fields)
        raise RowError("The prompt is empty.")
    text = as_prompt_text(cell)
    if _is_messages(cell):
        raise RowError("The prompt holds chat messages. Name that field `messages`.")
    if isinstance(cell, list):
        raise RowError(
            "The prompt is a list. Give each prompt a row, or send the list as JSON with "
            f"{option('template', f'{{{column}}}')}."
        )
    if is_image(text):
        raise RowError(f"The prompt is a base64 image. Attach one with {option('image')}.")
    return text


def _is_messages(cell: object) -> bool:
    """Whether the cell holds chat messages, as a list or as the text of one."""
    match cell:
        case [{"role": _}, *_]:
            return True
    return isinstance(cell, str) and bool(_MESSAGES_AS_TEXT.fullmatch(cell))
