"""`stoker results`: writes any batch's results so far, from what the API has and nothing else."""

import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import repeat
from os import PathLike
from pathlib import Path

from pydantic_core import from_json

from stoker import calls
from stoker.connection import Connection
from stoker.errors import ApiError, ClientError
from stoker.messages import note, option
from stoker.streams import BatchResults, FileLines
from stoker.tables.cells import PROMPT, Row
from stoker.tables.input.rows import Rows
from stoker.tables.input.source import Source
from stoker.tables.options import STANDARD_STREAM
from stoker.tables.output.fingerprint import Fingerprint
from stoker.tables.output.formats import OutputTable
from stoker.tables.output.output_file import OutputFile, is_jsonl
from stoker.tables.output.records import OUTPUT, RecordLayout
from stoker.tables.output.text_formats import write_lines
from stoker.tables.requests.schema import AnswerSchema
from stoker.tables.spools import ResultSpool, Spool
from stoker.tables.summary import Summary
from stoker.tables.temp_files import TempFiles, reporting_disk_errors
from stoker.wire import Json
from stoker.wire.batch import Batch


class _AnsweredLines(Source):
    """The lines of a batch that have a result: each one's number, `custom_id` and prompt."""

    def __init__(self, connection: Connection, batch: Batch, results: ResultSpool) -> None:
        self._connection = connection
        self._batch = batch
        self._results = results
        self._response_formats: list[object] = []  # the first two that differ

    @property
    def schema(self) -> AnswerSchema | None:
        """The JSON Schema that all the rows asked for, if they did. Read the rows first."""
        match self._response_formats:
            case [{"json_schema": {"schema": dict(schema)}}]:
                with suppress(ClientError):  # It has no properties to make columns of.
                    return AnswerSchema(schema)
        return None

    def rows(self, wanted: Collection[str]) -> Iterator[Row]:
        for number, line in zip(range(1, self._results.last_row + 1), self._lines(), strict=False):
            if not (result := self._results.get(number)):
                continue
            body, custom_id = _body_of(line), from_json(result)["custom_id"]
            if body and body.get("response_format") not in self._response_formats:
                self._response_formats = [*self._response_formats[:1], body.get("response_format")]
            fields = {"line": number} | ({} if custom_id is None else {"custom_id": custom_id})
            yield Row(number, fields | {PROMPT: _prompt_of(body)})

    def _lines(self) -> Iterator[bytes]:
        try:
            yield from self._connection.follow(FileLines(self._batch.input_file_id))
        except ApiError as error:
            if error.code != "file_not_found":
                raise
            note("The batch's input file has been deleted, so the prompts are missing.")
        yield from repeat(b"")


def save_results(
    connection: Connection, batch_id: str, name: str | PathLike[str], *, overwrite: bool
) -> Summary:
    path, fingerprint = Path(name), Fingerprint(source=batch_id, flags={})
    output = None if path == STANDARD_STREAM else OutputFile(path)
    with reporting_disk_errors(), TempFiles(output.path.parent if output else None) as temp:
        if output:
            _check_replaceable(output, fingerprint, overwrite=overwrite)
        batch = connection.send(calls.batch(batch_id))
        results = ResultSpool(temp.file())
        for line in filter(None, connection.follow(BatchResults(batch_id, follow=False))):
            results.put(from_json(line)["line"], line)
        if not results.last_row:
            cause = f" {batch.errors.data[0].message}" if batch.errors else ""
            raise ClientError(f"{batch_id} is {batch.status}, and has no results.{cause}")
        source = _AnsweredLines(connection, batch, results)
        rows = Rows(temp.file(), source.rows(()), None)
        layout = RecordLayout(rows.columns, source.schema, OUTPUT if is_jsonl(path) else None)
        summary, records = Summary(), Spool[Json](temp.file())
        for row in rows:
            cells = layout.result_cells(from_json(results.get(row.number) or b""))
            summary.add(row.number, cells)
            records.add(layout.input_cells(row) | cells)
        if output:
            output.check_size(rows.count)
            table = OutputTable(source, rows, layout, iter(records))
            output.write(table, b"", fingerprint, None, {})
        else:
            write_lines(sys.stdout.buffer, records)
    note(summary.format(None))
    if rest := max(0, batch.request_counts.total - summary.rows):
        note(f"The batch is {batch.status}, and {rest:,} of its lines have no result.")
    return summary


def _check_replaceable(output: OutputFile, fingerprint: Fingerprint, *, overwrite: bool) -> None:
    """Allow replacing only this batch's own earlier results, unless `overwrite` is set."""
    if (started := output.journal.started) and started.batch_id:
        raise ClientError(
            f"{output.name} is waiting for the answers of {started.batch_id}. Name another file."
        )
    is_own = output.journal.written and output.journal.written.recipe == fingerprint
    if output.has_content and not overwrite and (output.is_edited or not is_own):
        raise ClientError(
            f"{output.name} exists. Name another file, or add {option('overwrite', True)}."
        )


def _body_of(line: bytes) -> Json:
    with suppress(ValueError):
        match from_json(line):
            case {"body": dict(body)} | dict(body):
                return body
    return {}


def _prompt_of(body: Json) -> object:
    """The last message's text, or the request's `prompt` or `input`."""
    match body.get("messages"):
        case [*_, {"content": list(parts)}]:
            texts = (each.get("text") for each in parts if isinstance(each, dict))
            return "\n".join(each for each in texts if isinstance(each, str))
        case [*_, {"content": content}]:
            return content
    return body.get("prompt", body.get("input"))
