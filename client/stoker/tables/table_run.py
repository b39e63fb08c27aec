"""The entry points for running a table: opens the input and the output, and starts the run."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import TypeVar, cast

from stoker.connection import Connection
from stoker.errors import ApiUnreachableError, ClientError
from stoker.messages import note, option
from stoker.tables.dry_run import DryRun
from stoker.tables.execution import Execution
from stoker.tables.input.file_source import file_source, reject_unused_options
from stoker.tables.input.frames import table_source
from stoker.tables.input.source import Source
from stoker.tables.input.standard_input import save_standard_input
from stoker.tables.model_catalog import ModelCatalog
from stoker.tables.option_checks import checked_options
from stoker.tables.options import STANDARD_STREAM
from stoker.tables.output.output_file import OutputFile
from stoker.tables.output.result_frames import with_results
from stoker.tables.plan import Planner, layout_for, schema_of
from stoker.tables.requests.builder import wanted_columns
from stoker.tables.reruns.resume import OutputConflictError
from stoker.tables.summary import Summary
from stoker.tables.temp_files import TempFiles, reporting_disk_errors

Table = TypeVar("Table")


class TableRun(ExitStack):
    """One run, as a context manager that deletes its temporary files.

    Without an output file, the run's journal is deleted too, but only if the block succeeds.
    """

    def __init__(self, connection: Connection, keywords: Mapping[str, object]) -> None:
        super().__init__()
        self._connection = connection
        self._options = options = checked_options(keywords)
        self._output_name = None if options.output == STANDARD_STREAM else options.output
        # Temporary files go in the output's folder, since /tmp may be small or held in memory.
        folder = self._output_name and self._output_name.resolve().parent
        self._temp = self.enter_context(TempFiles(folder))

    def map(self, table: Table) -> Table:
        options, source = self._options, table_source(table)
        reject_unused_options(options, "a table in memory")
        with reporting_disk_errors():
            output = OutputFile(self._output_name) if self._output_name else None
            if options.dry_run:
                self._dry_run(source, output)
                return table
            if source.is_empty and not output:
                layout, results = layout_for(options, source.columns, schema_of(options)), []
            else:
                execution = Execution(self._connection, options, source, output, self._temp)
                execution.run()
                layout = execution.layout
                results = [each.cells for each in islice(execution.results, options.limit)]
        return cast(Table, with_results(source, layout, results))

    def map_file(self, name: str | PathLike[str]) -> Summary:
        options, path = self._options, Path(name)
        if not options.output and not options.dry_run:
            raise ClientError(
                f"{option('output')} is required. It names the .csv, .jsonl, .parquet or .xlsx "
                "file for the answers."
            )
        with reporting_disk_errors():
            output = OutputFile(self._output_name, path) if self._output_name else None
            source = self._open(path)
            if options.dry_run:
                self._dry_run(source, output)
                return Summary()
            return Execution(self._connection, options, source, output, self._temp).run()

    def _open(self, path: Path) -> Source:
        options, temp = self._options, self._temp
        if path != STANDARD_STREAM:
            return file_source(path, options, temp)
        saved = save_standard_input(temp.folder(), options, wanted_columns(options))
        source = file_source(saved, options, temp)
        source.name, source.folder = saved.stem, Path()
        return source

    def _dry_run(self, source: Source, output: OutputFile | None) -> None:
        options = self._options
        try:
            planner = Planner(self._connection, options, source, output, self._temp)
        except OutputConflictError as conflict:
            note(f"{conflict} The estimate is for every row.")
            planner = Planner(self._connection, options, source, None, self._temp)
        if output:
            output.check_size(min(planner.rows.count, options.limit or planner.rows.count))
        models = None
        with suppress(ApiUnreachableError):
            models = ModelCatalog(self._connection)
        dry_run = DryRun(source, models)
        dry_run.tally(planner.plan())
        note(dry_run.report(planner))
