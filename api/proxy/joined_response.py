"""Joins the responses to a long list's subrequests into one response, in a temporary file."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

from pydantic_core import to_json

from api.proxy.fan_out import FanOut, Subrequest
from shared import Json
from shared.errors import StokerError

# A response of more bytes moves from memory to a temporary file that has no name.
MAX_IN_MEMORY = 1 << 20
# The bytes that are written to the connection at a time.
WRITE_SIZE = 256 * 1024


class _ResultPosition(NamedTuple):
    """Where one choice, embedding or score is in the file. Tuples sort in the response's order."""

    sort_key: float
    result_index: int
    start: int
    length: int


class JoinedResponse:
    """If `max_bytes` is None the results are not kept, because a stream has already sent them."""

    def __init__(self, fan_out: FanOut, max_bytes: int | None) -> None:
        self.head: Json = {}  # the whole response, or for a long list all but its results
        self._fan_out = fan_out
        self._adapter = fan_out.adapter
        self._max_bytes = max_bytes
        self._positions: list[_ResultPosition] = []
        self._file = SpooledTemporaryFile(MAX_IN_MEMORY)  # noqa: SIM115 (`close` closes it.)
        self._size = 0

    def add(self, subrequest: Subrequest, response: Json) -> None:
        """Add a subrequest's response. Subrequests may end in any order."""
        if not self._fan_out.is_split:
            self.head = response
            return
        field = self._adapter.results_field
        usage = _sum(self.head.get("usage"), response.get("usage"))
        if not self.head or 0 in subrequest.indexes:
            self.head = {name: value for name, value in response.items() if name != field}
        self.head["usage"] = usage
        if self._max_bytes is None:
            return
        self._write(list(map(subrequest.renumbered, response[field])))
        if self._expected_bytes() > self._max_bytes:
            message = (
                f"The reply to this list would be over the limit of {self._max_bytes:,} bytes "
                "(--max-reply). Send shorter lists, or each item as a line to /v1/batches."
            )
            raise StokerError(400, "reply_too_large", message)

    def encoded(self) -> tuple[int, AsyncGenerator[bytes]]:
        """The length and the JSON of a long list's response."""
        positions = sorted(self._positions)[: self._adapter.max_results(self._fan_out.body)]
        opening = to_json(self.head | {self._adapter.results_field: []}).removesuffix(b"]}")
        commas = max(0, len(positions) - 1)
        length = len(opening) + sum(each.length for each in positions) + commas + len(b"]}")
        return length, self._read(opening, positions)

    def close(self) -> None:
        with suppress(OSError):  # On a full disk the last flush fails again.
            self._file.close()

    def _write(self, results: list[Json]) -> None:
        try:
            for result in results:
                length, key = self._file.write(to_json(result)), self._adapter.sort_key(result)
                self._positions.append(_ResultPosition(key, result["index"], self._size, length))
                self._size += length
            self._file.flush()
        except OSError as error:
            message = (
                "The API cannot write this reply to its temporary folder (TMPDIR): "
                f"{error.strerror}. Send shorter lists."
            )
            raise StokerError(507, "storage_full", message) from error

    def _expected_bytes(self) -> int:
        """If all results have one size, the first few give the size of the whole response."""
        if self._adapter.has_results_of_one_size and self._positions:
            return self._size * self._fan_out.sequences // len(self._positions)
        return self._size

    async def _read(self, start: bytes, positions: list[_ResultPosition]) -> AsyncGenerator[bytes]:
        piece = bytearray(start)
        for number, position in enumerate(positions):
            self._file.seek(position.start)
            piece += (b"," if number else b"") + self._file.read(position.length)
            if len(piece) >= WRITE_SIZE:
                yield bytes(piece)
                piece.clear()
                await asyncio.sleep(0)  # A write to a fast reader never yields to other tasks.
        yield bytes(piece + b"]}")


def _sum(left: Any, right: Any) -> Any:
    """Add two `usage` objects, field by field."""
    if isinstance(left, dict) and isinstance(right, dict):
        return {field: _sum(left.get(field), right.get(field)) for field in left | right}
    if isinstance(left, int) and isinstance(right, int):
        return left + right
    return right if left is None else left
