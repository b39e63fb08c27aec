"""Reads the input, and decides for each row whether it is sent, has an answer already, or fails."""

import re
from collections.abc import Iterator
from itertools import repeat
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from stoker.connection import Connection
from stoker.errors import ClientError
from stoker.messages import note, option
from stoker.tables.cells import Row, RowError
from stoker.tables.input.file_source import file_source
from stoker.tables.input.frames import table_source
from stoker.tables.input.rows import Rows
from stoker.tables.input.source import Source
from stoker.tables.model_catalog import ModelCatalog
from stoker.tables.options import TableOptions
from stoker.tables.output.fingerprint import Fingerprint
from stoker.tables.output.origins import Origin
from stoker.tables.output.output_file import OutputFile, is_jsonl
from stoker.tables.output.records import EMBEDDING, OUTPUT, RecordLayout
from stoker.tables.requests.builder import MissingColumnError, RequestBuilder, wanted_columns
from stoker.tables.requests.examples import example_turns
from stoker.tables.requests.request_key import RequestKey
from stoker.tables.requests.schema import AnswerSchema
from stoker.tables.requests.template import placeholder_names
from stoker.tables.reruns.duplicates import Duplicates
from stoker.tables.reruns.resume import Resume, should_resume
from stoker.tables.reruns.row_result import RowResult
from stoker.tables.reruns.update import EarlierAnswers
from stoker.tables.temp_files import TempFiles
from stoker.wire import Json
from stoker.wire.endpoint import Endpoint

# Text in braces that may be the name of a column, and is not JSON or code.
_NAME = re.compile(r"\w[\w .-]*")


class SentRequest(NamedTuple):
    request: RequestKey
    line: int  # the batch's line: the row's own, or that of an earlier row with the same request


def schema_of(options: TableOptions) -> AnswerSchema | None:
    return None if options.answer_schema is None else AnswerSchema(options.answer_schema)


def layout_for(
    options: TableOptions, columns: list[str], schema: AnswerSchema | None
) -> RecordLayout:
    last = EMBEDDING if options.endpoint is Endpoint.EMBEDDINGS else None
    return RecordLayout(
        columns, schema, OUTPUT if is_jsonl(options.output) else last, options.choices
    )


class Planner:
    def __init__(
        self,
        connection: Connection,
        options: TableOptions,
        source: Source,
        output: OutputFile | None,
        temp: TempFiles,
    ) -> None:
        self.kept = self.repeated = 0  # rows, counted by `plan`
        self.first_error: str | None = None
        self._options = options
        self._source = source
        self._temp = temp
        schema = self._schema = schema_of(options)
        # A resumed output keeps its rows past the limit, so all of the input is needed.
        is_resumed = bool(output and should_resume(options, output))
        limit = None if is_resumed else options.limit
        self.rows = Rows(temp.file(), source.rows(wanted_columns(options)), limit)
        self._builder = self._make_builder()
        self.layout = layout_for(options, self.rows.columns, schema)

        # At most one of these two supplies earlier answers: row by row, or by request.
        self.resume: Resume | None = None
        self.earlier: EarlierAnswers | None = None
        self.fingerprint: Fingerprint | None = None
        if output:
            self.fingerprint = Fingerprint.of(options, source, schema, self._builder.example_turns)
            if is_resumed:
                self.resume = Resume(options, output, self.fingerprint, schema)
            elif options.update and output.has_content:
                self.earlier = EarlierAnswers(
                    output, self.rows, self.layout, ModelCatalog(connection), temp
                )
                self.earlier.check_limit(options.limit)

    def plan(self) -> Iterator[tuple[Row, SentRequest | RowResult, Json | None]]:
        """Yield each row with where its result comes from, and its batch line if that is sent."""
        duplicates, resume, earlier = Duplicates(self._temp), self.resume, self.earlier
        rows = resume.pair_rows(self.rows, self.layout) if resume else zip(self.rows, repeat(None))
        for number, (row, kept) in enumerate(rows, 1):
            if kept:
                self.kept += not kept.cells["error"]
                yield row, kept, None
                continue
            try:
                line = self._builder.line(row)
            except RowError as error:
                message = f"{self._source.place(row)}: {error}"
                self.first_error = self.first_error or message
                yield row, RowResult(self.layout.error_cells(message), Origin()), None
                continue
            request = RequestKey.of(line)
            if earlier and (kept := earlier.take(request, row)):
                self.kept += 1
                yield row, kept, None
                continue
            first = duplicates.first_row(request, number)
            self.repeated += first != number
            if earlier and first == number:
                earlier.count_reason_to_run(request, row)
            yield row, SentRequest(request, first), line if first == number else None
        self._print_warnings()
        if earlier and (reasons := earlier.reasons_to_run()):
            note(reasons)

    def _make_builder(self) -> RequestBuilder:
        options, source, rows = self._options, self._source, self.rows
        # A placeholder may name a column that only rows past the limit have. Look for it there,
        # so that a trial run fills in the same names as the full run.
        names = placeholder_names(f"{options.template or ''} {options.system or ''}")
        has_all = all(name in rows.columns for name in names if _NAME.fullmatch(name))
        columns = rows.columns if has_all or source.has_fixed_columns else rows.all_columns()
        try:
            builder = RequestBuilder(options, self._schema, columns, source, rows)
        except MissingColumnError as error:
            if not source.has_header:
                raise
            raise ClientError(
                f"{error} The first row is read as the header. If the file has no header, add "
                f"{option('no_header', True)}."
            ) from None
        for warning in builder.warnings():
            note(warning)
        if options.examples is not None:
            try:
                builder.example_turns = example_turns(
                    self._examples(), options, self._schema, columns
                )
            except ClientError as error:
                raise ClientError(f"{option('examples')}: {error}") from None
        return builder

    def _examples(self) -> Source:
        if isinstance(examples := self._options.examples, str | PathLike):
            return file_source(Path(examples), TableOptions(), self._temp)
        return table_source(examples)

    def _print_warnings(self) -> None:
        if row := self.rows.first_undecoded:
            note(
                f"{self._source.place(row)} has bytes that cannot be decoded, outside of any "
                "prompt. The output has U+FFFD for such bytes, unless you name the file's "
                f"encoding with {option('encoding')}."
            )
        if advice := self._builder.column_order.advice():
            note(advice)
