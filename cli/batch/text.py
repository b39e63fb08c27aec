"""Opens a file as text."""

import gzip
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from shared.errors import FatalError


def open_text(path: Path, encoding: str | None, newline: str | None) -> TextIO:
    """A byte that cannot be decoded reads as a lone surrogate, so that its line can be named."""
    return io.TextIOWrapper(_open(path), encoding or encoding_of(path), "surrogateescape", newline)


def encoding_of(path: Path) -> str:
    """UTF-8, or UTF-16 as Windows writes it. Any other encoding must be named by the user."""
    with _open(path) as binary:
        return json.detect_encoding(binary.read(4))


def wrong_encoding(line: int, encoding: str | None = None) -> FatalError:
    return FatalError(
        f"Line {line} is not {encoding or 'UTF-8'} text, so nothing was sent. Save the file as "
        "UTF-8, or name its encoding, as in --encoding cp1252 (Western Europe) or cp1250 (Central "
        "Europe), and check its letters with --dry-run."
    )


def numbered_lines(text: TextIO) -> Iterator[tuple[int, str]]:
    """Joined files have a byte order mark at each start. Windows's `copy` ends on Ctrl-Z."""
    return enumerate((line.removeprefix("\ufeff").removesuffix("\x1a") for line in text), 1)


def _open(path: Path) -> gzip.GzipFile | io.BufferedReader:
    return gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb")
