"""The steps of a run: plan the rows, run the batch, join the results, and write the output."""

import sys
from contextlib import closing

from pydantic_core import from_json, to_json

from stoker.connection import Connection
from stoker.errors import ClientError
from stoker.messages import note, option
from stoker.tables.cells import Row, cells_digest
from stoker.tables.input.source import Source
from stoker.tables.options import STANDARD_STREAM, TableOptions
from stoker.tables.output.formats import OutputTable
from stoker.tables.output.origins import Origin
from stoker.tables.output.output_file import OutputFile
from stoker.tables.output.pending_batches import pending_journal
from stoker.tables.output.text_formats import write_lines
from stoker.tables.plan import Planner, SentRequest
from stoker.tables.remote import BatchOutcome, RemoteBatch
from stoker.tables.reruns.row_result import RowResult
from stoker.tables.spools import RequestSpool, ResultSpool, Spool
from stoker.tables.summary import Summary
from stoker.tables.temp_files import TempFiles
from stoker.wire import Json

_NO_RESULT: Json = {"error": {"message": "The batch ended without a result for this row."}}


class Execution:
    def __init__(
        self,
        connection: Connection,
        options: TableOptions,
        source: Source,
        output: OutputFile | None,
        temp: TempFiles,
    ) -> None:
        self._connection = connection
        self._options = options
        self._source = source
        self._output = output
        self._temp = temp
        self._planner = Planner(connection, options, source, output, temp)
        self.layout = self._planner.layout
        self.results = Spool[RowResult](temp.file())  # in row order, once `run` has returned
        self._origins = bytearray()  # the origin of each of `results`, packed

    def run(self) -> Summary:
        planner, resume = self._planner, self._planner.resume
        plans, upload = self._plan()
        lines, outcome = ResultSpool(self._temp.file()), BatchOutcome()
        if upload.count:
            outcome = self._run_batch(upload, lines)
        elif not resume and not planner.kept:
            raise ClientError(f"No row can be run. {planner.first_error}")
        elif not (resume and resume.rows_left_out):
            note(f"There is nothing left to run. {option('overwrite', True)} runs every row again.")

        # A header is written first, so every result is read before any is written.
        summary = Summary(self._source.row_noun, planner.kept, planner.repeated)
        summary.cache_hit_rate = outcome.cache_hit_rate
        for row, planned in zip(planner.rows, plans, strict=False):
            if isinstance(planned, SentRequest):
                result = self._result_of(row, planned, lines, outcome)
            else:
                result = planned
            self.results.add(result)
            self._origins += result.origin.pack()
            summary.add(row.number, result.cells)

        # If no row ran, the journal must not record options that produced none of the answers.
        if upload.count or not resume or resume.has_same_flags:
            self._write(summary.rows - summary.failed, outcome.batch_id)
        note(summary.format(self._output and self._output.name))
        if resume:
            resume.print_warnings()
        return summary

    def _plan(self) -> tuple[Spool[SentRequest | RowResult], RequestSpool]:
        plans, upload = (
            Spool[SentRequest | RowResult](self._temp.file()),
            RequestSpool(self._temp.file()),
        )
        with closing(upload):
            for _, planned, line in self._planner.plan():
                plans.add(planned)
                upload.add(to_json(line) if line else b"")
        if self._output:
            self._output.check_size(plans.count)
        return plans, upload

    def _run_batch(self, upload: RequestSpool, lines: ResultSpool) -> BatchOutcome:
        if self._output:
            journal = self._output.journal
        else:
            pending = pending_journal(self._connection.settings, upload.sha256)
            journal = self._temp.enter_context(pending)
        batch = RemoteBatch(
            self._connection, self._options, upload, journal, self._planner.fingerprint
        )
        return batch.run(self._options.name or self._source.name, lines)

    def _result_of(
        self, row: Row, sent: SentRequest, lines: ResultSpool, outcome: BatchOutcome
    ) -> RowResult:
        layout = self.layout
        result = from_json(line) if (line := lines.get(sent.line)) else _NO_RESULT
        if (cells := layout.result_cells(result))["error"] or not self._output:
            return RowResult(cells, Origin())
        response = result["response"]["body"]
        if not (path := outcome.model_paths.get(response.get("model") or sent.request.model or "")):
            return RowResult(cells, Origin())
        origin = Origin.of(sent.request, response, path)._replace(
            row_hash=cells_digest(row.writable_fields()),
            answer_hash=cells_digest(layout.answer_in(cells, layout.schema_columns.values())),
        )
        return RowResult(cells, origin)

    def _write(self, succeeded: int, batch_id: str | None) -> None:
        output, planner, rows = self._output, self._planner, self._planner.rows
        fingerprint, resume = planner.fingerprint, planner.resume
        records = (
            self.layout.input_cells(row) | result.cells
            for result, row in zip(self.results, rows, strict=False)
        )
        if self._options.output == STANDARD_STREAM:
            write_lines(sys.stdout.buffer, records)
            sys.stdout.buffer.flush()
        elif output and fingerprint:
            if planner.earlier and (reason := planner.earlier.reason_for_backup(succeeded)):
                output.back_up(reason)
            counts = (
                resume.answers_by_flags(succeeded)
                if resume
                else {fingerprint.flags_hash: succeeded}
            )
            table = OutputTable(self._source, rows, self.layout, records)
            output.write(table, self._origins, fingerprint, batch_id, counts)
