"""Finds rows whose request is the same as an earlier row's, and must give the same answer."""

from stoker.tables.requests.request_key import RequestKey
from stoker.tables.temp_files import TempFiles

_TABLE = "CREATE TABLE requests (key BLOB PRIMARY KEY, row INTEGER) WITHOUT ROWID"


class Duplicates:
    def __init__(self, temp: TempFiles) -> None:
        self._database = temp.database(_TABLE)

    def first_row(self, request: RequestKey, row: int) -> int:
        """Return the first row with this request, or `row` if it is not deterministic."""
        if not request.is_deterministic:
            return row
        key = request.digest + f"{request.max_tokens} {request.model or ''}".encode()
        execute = self._database.execute
        if execute("INSERT OR IGNORE INTO requests VALUES (?, ?)", [key, row]).rowcount:
            return row
        (first,) = execute("SELECT row FROM requests WHERE key = ?", [key]).fetchone()
        return int(first)
