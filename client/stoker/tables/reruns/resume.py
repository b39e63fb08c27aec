"""Continues an earlier output row by row: the same command again, a higher limit, or a retry."""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain, repeat, zip_longest

from stoker.errors import ClientError
from stoker.messages import note, option
from stoker.tables.cells import Row, comparable
from stoker.tables.options import TableOptions
from stoker.tables.output import version_1
from stoker.tables.output.extra_columns import EXTRA_COLUMN
from stoker.tables.output.fingerprint import Fingerprint
from stoker.tables.output.origins import Origin
from stoker.tables.output.output_file import OutputFile
from stoker.tables.output.records import RecordLayout
from stoker.tables.requests.schema import AnswerSchema
from stoker.tables.reruns.row_result import RowResult
from stoker.wire import Json


class OutputConflictError(ClientError):
    """The output is from another command or input."""


def should_resume(options: TableOptions, output: OutputFile) -> bool:
    if options.retry_failed and not output.has_content:
        raise ClientError(
            f"{option('retry_failed')}: there are no earlier results in {output.name}."
        )
    return output.has_content and not options.overwrite and not options.update


class Resume:
    def __init__(
        self,
        options: TableOptions,
        output: OutputFile,
        fingerprint: Fingerprint,
        schema: AnswerSchema | None,
    ) -> None:
        """Raises if the output is another command's, and so must not be touched."""
        self._options = options
        self._output = output
        self._fingerprint = fingerprint
        self._written = written = output.journal.written
        # Upgrade a version 1 journal whose single hash matches this run.
        if written and written.recipe in version_1.possible_hashes(fingerprint, options, schema):
            answers = {fingerprint.flags_hash: sys.maxsize}  # Every answer in the file.
            self._written = written.model_copy(update={"recipe": fingerprint, "answers": answers})
        self._kept_answers = self.rows_left_out = 0  # Counted by `pair_rows`.
        if not options.retry_failed and (conflict := self._conflict()):
            raise OutputConflictError(f"{output.name} {conflict} {self._suggested_fixes()}")

    @property
    def has_same_flags(self) -> bool:
        """Whether the output is known to have been last written with this command's flags."""
        recipe = self._written and self._written.recipe
        return isinstance(recipe, Fingerprint) and recipe.flags == self._fingerprint.flags

    def pair_rows(
        self, rows: Iterable[Row], layout: RecordLayout
    ) -> Iterator[tuple[Row, RowResult | None]]:
        """Yield each row of the new output with its kept answer, or None if it must be run."""
        options, output = self._options, self._output
        columns = output.format.as_written(dict.fromkeys(layout.columns)).keys()
        inputs = output.format.as_written(dict.fromkeys(layout.input_columns.values())).keys()
        earlier = zip(output.records(), chain(output.origins(), repeat(Origin())), strict=False)
        for number, (row, found) in enumerate(zip_longest(rows, earlier), 1):
            is_past_limit = options.limit is not None and number > options.limit
            may_retry = options.retry_failed and not is_past_limit
            if found is None and is_past_limit:
                return
            if row is None:
                raise output.mismatch_error("it has more rows")
            if found is None and not self._may_add_rows():
                self.rows_left_out += 1
            elif found is None or (found[0]["error"] and may_retry):
                yield row, None
            else:
                record, origin = found
                current = output.format.as_written(layout.input_cells(row))
                is_same = record["error"] or _have_same_cells(current, record)
                if not is_same or not all(map(EXTRA_COLUMN.fullmatch, record.keys() - columns)):
                    reason = f"its row {number:,} differs (rows must keep their order)"
                    raise output.mismatch_error(reason)
                self._kept_answers += not record["error"]
                results = {name: cell for name, cell in record.items() if name not in inputs}
                yield row, RowResult(layout.kept_cells(results), origin)

    def answers_by_flags(self, succeeded: int) -> dict[str, int]:
        """Return `WrittenOutput.answers` for a new output with this many answers."""
        earlier = self._written.answers if self._written and self._kept_answers else {}
        return earlier | {self._fingerprint.flags_hash: succeeded - self._answers_from_other_flags}

    def print_warnings(self) -> None:
        """Say which rows have answers from other options, and which rows were left out."""
        if kept := self._answers_from_other_flags:
            rows = "1 row keeps its answer" if kept == 1 else f"{kept:,} rows keep their answers"
            note(f"{rows} from an earlier run, with the earlier options.")
        if self.rows_left_out:
            note(
                f"Rows that are not yet in {self._output.name} were not run "
                f"({self.rows_left_out:,}), since with other options {option('retry_failed')} runs "
                f"only rows that failed. {self._suggested_fixes()}"
            )

    @property
    def _answers_from_other_flags(self) -> int:
        """The number of kept answers that are not known to come from this command's flags."""
        current = self._written.answers.get(self._fingerprint.flags_hash, 0) if self._written else 0
        return max(0, self._kept_answers - current)

    def _conflict(self) -> str | None:
        """Say why the existing output is not from this command on this input, or return None."""
        if not (written := self._written):
            return "exists, and there is no record of a command that wrote it."
        if not isinstance(written.recipe, Fingerprint):
            return "was written from another file, or with other options."
        if not self.has_same_flags:
            differences = ", ".join(self._fingerprint.differences(written.recipe))
            return f"was written with other options. What differs: {differences}."
        retry = f" If the rows that succeeded are unchanged, {option('retry_failed')} keeps them."
        retry = "" if self._output.has_origins else retry
        if written.recipe != self._fingerprint:
            return f"was written before the input changed.{retry}"
        return f"has been edited since.{retry}" if self._output.is_edited else None

    def _suggested_fixes(self) -> str:
        update = f"To run only what has changed, add {option('update', True)}. "
        return (
            f"{update * self._output.has_origins}To run every row again, name another file in "
            f"{option('output')}, or add {option('overwrite', True)}."
        )

    def _may_add_rows(self) -> bool:
        """Whether new rows may be added, which requires the flags that the existing rows had."""
        if self.has_same_flags and not self._answers_from_other_flags:
            return True
        if self._options.retry_failed:
            return False
        raise ClientError(
            f"{self._output.name} has answers from other options "
            f"({self._answers_from_other_flags:,} of its rows), so no rows are added to it. "
            f"{self._suggested_fixes()}"
        )


def _have_same_cells(current: Json, earlier: Json) -> bool:
    """Compare input cells with an earlier record. Version 1 wrote an empty cell as `NaN`."""
    pairs = ((comparable(cell), comparable(earlier.get(name))) for name, cell in current.items())
    return all(new == old or (new, old) == ("", "NaN") for new, old in pairs)
