"""What every output format offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from stoker.tables.cells import Row
from stoker.tables.input.source import Source
from stoker.tables.output.records import RecordLayout
from stoker.wire import Json


@dataclass(frozen=True)
class OutputTable:
    source: Source
    rows: Iterable[Row]  # the input, which can be read several times
    layout: RecordLayout
    records: Iterator[Json]


class Format(ABC):
    max_rows: int | None = None

    @abstractmethod
    def write(self, path: Path, table: OutputTable) -> None: ...

    @abstractmethod
    def read(self, path: Path) -> Iterator[object]:
        """Read the records back. Raises ValueError or ClientError if the file is damaged."""

    def as_written(self, record: Json) -> Json:
        """Return the record as it will read back from the file."""
        return record
