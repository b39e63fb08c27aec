"""The command's own use of the disk."""

import hashlib
import os
import secrets
import shutil
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


class Spool:
    """Lines by row number, put in any order. Memory holds eight bytes for each row."""

    def __init__(self, file: IO[bytes], rows: int) -> None:
        self._file = file
        self._offsets = array("q", [-1]) * (rows + 1)
        self._size = 0

    def __contains__(self, row: int) -> bool:
        return self._offsets[row] >= 0

    def __iter__(self) -> Iterator[bytes]:
        """The lines in the order of their rows."""
        return filter(None, map(self.get, range(len(self._offsets))))

    def put(self, row: int, line: bytes) -> None:
        """Every `put` comes before the first `get`."""
        self._offsets[row] = self._size
        self._size += self._file.write(line + b"\n")

    def get(self, row: int) -> bytes | None:
        if row not in self:
            return None
        self._file.seek(self._offsets[row])
        return self._file.readline()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which then takes the file's place whole or not at all."""
    draft = path.with_name(f".{secrets.token_hex(4)}.stoker-draft")
    try:
        draft.touch()
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
