"""Temporary files that hold a run's rows, requests and results, so that memory stays flat."""

import gzip
import hashlib
import pickle
from array import array
from collections.abc import Generator, Iterator
from typing import IO, Generic, TypeVar

Item = TypeVar("Item")


class Spool(Generic[Item]):
    """A list that is first filled, and then read in order by any number of readers."""

    def __init__(self, file: IO[bytes]) -> None:
        self.count = 0
        self._file = file

    def add(self, item: Item) -> None:
        self._file.write(pickle.dumps(item))
        self.count += 1

    def __iter__(self) -> Iterator[Item]:
        offset = 0
        for _ in range(self.count):
            self._file.seek(offset)
            item, offset = pickle.load(self._file), self._file.tell()
            yield item


class RequestSpool:
    """The batch's gzipped input. A skipped row is a blank line, so that line n is row n."""

    def __init__(self, file: IO[bytes]) -> None:
        self.count = 0
        self.file = file
        self._gzip = gzip.open(file, "wb", compresslevel=1)  # noqa: SIM115
        self._digest = hashlib.sha256()
        self._is_sent = bytearray(1)  # by row number

    def __contains__(self, row: int) -> bool:
        return bool(self._is_sent[row])

    def add(self, line: bytes) -> None:
        self.count += bool(line)
        self._is_sent.append(bool(line))
        self._digest.update(line + b"\n")
        self._gzip.write(line + b"\n")

    def close(self) -> None:
        """End the gzip stream. `file` stays open, and is then ready to upload."""
        self._gzip.close()

    @property
    def sha256(self) -> str:
        """Of the uncompressed content."""
        return self._digest.hexdigest()

    def lines(self) -> Generator[bytes]:
        """Read the lines back. Call `close` first."""
        self.file.seek(0)
        with gzip.open(self.file, "rb") as lines:
            yield from (line.rstrip(b"\n") for line in lines)


class ResultSpool:
    """Result lines by row number, added in any order. Memory holds eight bytes for each row."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._offsets = array("q", [-1])
        self._size = 0

    def __contains__(self, row: int) -> bool:
        return row <= self.last_row and self._offsets[row] >= 0

    @property
    def last_row(self) -> int:
        return len(self._offsets) - 1

    def put(self, row: int, line: bytes) -> None:
        """Append a result. Never call this after `get`, which moves the file's position."""
        self._offsets.extend([-1] * (row - self.last_row))
        self._offsets[row] = self._size
        self._size += self._file.write(line + b"\n")

    def get(self, row: int) -> bytes | None:
        if row not in self:
            return None
        self._file.seek(self._offsets[row])
        return self._file.readline()
