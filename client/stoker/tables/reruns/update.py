"""`--update`: finds the answers in an earlier output that still hold, wherever their rows are.

The origins say which request each answer came from, and name the answer by its hash. So an answer
is found in an output that has been sorted, and one that has been changed or replaced is not.
"""

import pickle
from collections import Counter
from collections.abc import Iterable

from stoker.errors import ClientError
from stoker.messages import count_of, option
from stoker.tables.cells import Row, cells_digest
from stoker.tables.model_catalog import ModelCatalog
from stoker.tables.output.origins import Origin
from stoker.tables.output.output_file import OutputFile
from stoker.tables.output.records import RecordLayout
from stoker.tables.requests.request_key import RequestKey
from stoker.tables.reruns.row_result import RowResult
from stoker.tables.temp_files import TempFiles

_TABLES = """
    CREATE TABLE answers (answer_hash BLOB PRIMARY KEY, offset INTEGER) WITHOUT ROWID;
    CREATE TABLE origins (key, min_token_limit, is_cut_off, row_hash, answer_hash);
    CREATE INDEX by_request ON origins (key, row_hash);
    CREATE TABLE current_rows (row_hash BLOB PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE failed_rows (input_hash BLOB PRIMARY KEY) WITHOUT ROWID;
"""
# A complete answer is kept if it fits the new limit. A cut-off answer would come again only from a
# deterministic request with the same limit.
_FIND = """
    SELECT origins.rowid, origins.*, offset FROM origins JOIN answers USING (answer_hash)
    WHERE key = :key AND CASE WHEN is_cut_off THEN :is_deterministic AND min_token_limit = :limit
        ELSE min_token_limit <= :limit END
"""
_ROW_IS_GONE = "row_hash NOT IN current_rows"
_FIND_OWN = f"{_FIND} AND row_hash = :row_hash LIMIT 1"
# A sampled answer (temperature above 0) goes to another row only if its own row is gone.
_FIND_OTHER = f"{_FIND} AND (:is_deterministic OR {_ROW_IS_GONE}) LIMIT 1"
_FIND_CUT_OFF = "SELECT 1 FROM origins WHERE key = ? AND row_hash = ? AND is_cut_off"
_FIND_FAILED = "SELECT 1 FROM failed_rows WHERE input_hash = ?"

_CHANGED, _CUT_OFF, _FAILED = "new or changed", "cut off by length last time", "failed last time"


class EarlierAnswers:
    def __init__(
        self,
        output: OutputFile,
        rows: Iterable[Row],
        layout: RecordLayout,
        models: ModelCatalog,
        temp: TempFiles,
    ) -> None:
        if not (written := output.journal.written) or not output.has_origins:
            raise ClientError(
                f"There is no record of the prompts and the model that {output.name} was made "
                f"with, so {option('update')} cannot keep its answers. If the file was moved, "
                "move the hidden .stoker files beside it too. Otherwise use "
                f"{option('retry_failed')} for the rows that failed, or {option('overwrite')} to "
                "run every row again."
            )
        self._output = output
        self._layout = layout
        self._models = models
        self._database = temp.database(_TABLES)
        self._answers = temp.file()
        self._row_count = self._answer_count = 0
        self._reasons = Counter[str]()
        self._load_answers(written.input_columns, written.schema_columns)
        origins = (origin for origin in output.origins() if any(origin.key))
        self._database.executemany("INSERT INTO origins VALUES (?, ?, ?, ?, ?)", origins)
        hashes = ([cells_digest(row.writable_fields())] for row in rows)
        self._database.executemany("INSERT OR IGNORE INTO current_rows VALUES (?)", hashes)

    def check_limit(self, limit: int | None) -> None:
        if limit and self._row_count > limit:
            raise ClientError(
                f"{self._output.name} has {count_of(self._row_count, 'row')}, and "
                f"{option('limit')} would drop all but {limit:,}. For a trial, name another file "
                f"in {option('output')}."
            )

    def take(self, request: RequestKey, row: Row) -> RowResult | None:
        """Return an answer to the request. A sampled answer is given to only one row."""
        if not (model_path := self._models.path_of(request.model)):
            return None
        row_hash = cells_digest(row.writable_fields())
        wanted = {
            "key": request.with_model(model_path),
            "is_deterministic": request.is_deterministic,
            "limit": max(0, request.max_tokens),
            "row_hash": row_hash,
        }
        execute = self._database.execute
        found = execute(_FIND_OWN, wanted).fetchone() or execute(_FIND_OTHER, wanted).fetchone()
        if not found:
            return None
        rowid, *origin, offset = found
        if request.is_deterministic:
            execute(
                "UPDATE origins SET row_hash = ? WHERE rowid = ? AND " + _ROW_IS_GONE,
                [row_hash, rowid],
            )
        else:
            execute("DELETE FROM origins WHERE rowid = ?", [rowid])
        self._answers.seek(offset)
        cells = self._layout.cells_for(pickle.load(self._answers))
        if cells["error"]:  # The validators of a pydantic model may have changed.
            return None
        return RowResult(cells, Origin(*origin)._replace(row_hash=row_hash))

    def count_reason_to_run(self, request: RequestKey, row: Row) -> None:
        """Record why a row runs, after `take` has found no answer for the row."""
        key = request.with_model(self._models.path_of(request.model) or "")
        if self._database.execute(
            _FIND_CUT_OFF, [key, cells_digest(row.writable_fields())]
        ).fetchone():
            self._reasons[_CUT_OFF] += 1
        else:
            self._reasons[_FAILED if self._has_failed(row) else _CHANGED] += 1

    def reasons_to_run(self) -> str | None:
        """Say how many rows run for each reason, or return None if no row runs."""
        counts = ((self._reasons[reason], reason) for reason in (_CHANGED, _CUT_OFF, _FAILED))
        parts = ", ".join(f"{count:,} {reason}" for count, reason in counts if count)
        return f"Rows to run: {parts}." if parts else None

    def reason_for_backup(self, new_answer_count: int) -> str | None:
        """Say what the update would lose, once every row has been offered its answer."""
        if self._output.is_edited:
            return "has been edited"
        (gone,) = self._database.execute(
            f"SELECT count(*) FROM origins WHERE {_ROW_IS_GONE}"
        ).fetchone()
        # An edited row is gone too, so a few such rows are no sign of a wrong input file.
        if new_answer_count < self._answer_count or 2 * gone > self._answer_count:
            return "has answers that the update drops"
        return None

    def _has_failed(self, row: Row) -> bool:
        """Whether the output has this row with an error. A failed row has no origin."""
        if self._answer_count == self._row_count:
            return False
        cells = self._output.format.as_written(self._layout.input_cells(row))
        return bool(self._database.execute(_FIND_FAILED, [cells_digest(cells)]).fetchone())

    def _load_answers(self, input_columns: list[str], schema_columns: list[str]) -> None:
        inputs, derived = (
            self._output.format.as_written(dict.fromkeys(names)).keys()
            for names in (input_columns, schema_columns)
        )
        for record in self._output.records():
            self._row_count += 1
            if record["error"]:
                input_hash = cells_digest({name: record.get(name) for name in inputs})
                self._database.execute("INSERT OR IGNORE INTO failed_rows VALUES (?)", [input_hash])
                continue
            self._answer_count += 1
            results = {name: cell for name, cell in record.items() if name not in inputs}
            answer = self._layout.answer_in(results, derived)
            values = cells_digest(answer), self._answers.tell()
            added = self._database.execute("INSERT OR IGNORE INTO answers VALUES (?, ?)", values)
            if added.rowcount:
                self._answers.write(pickle.dumps(answer))
