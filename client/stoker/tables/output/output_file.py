"""The output file and its hidden records: reading an earlier output, and replacing it."""

import secrets
import shutil
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from stoker.errors import ClientError
from stoker.messages import note, option
from stoker.tables.input.source import sha256_of
from stoker.tables.optional_imports import needs_files_extra
from stoker.tables.options import STANDARD_STREAM
from stoker.tables.output.atomic_write import atomic_write
from stoker.tables.output.fingerprint import Fingerprint
from stoker.tables.output.formats import Format, OutputTable
from stoker.tables.output.journal import Journal, WrittenOutput
from stoker.tables.output.origins import Origin
from stoker.tables.output.records import RESULT_COLUMNS
from stoker.tables.output.text_formats import Csv, Jsonl
from stoker.wire import Json


class OutputFile:
    def __init__(self, name: Path, source: Path | None = None) -> None:
        self.name = name
        self.path = name.resolve()
        self.format = format_of(name)
        if not self.path.parent.is_dir():
            raise ClientError(f"{option('output')}: there is no folder {name.parent}.")
        is_input = source and source.exists() and name.exists() and source.samefile(name)
        if is_input or (name.exists() and not name.is_file()):
            raise ClientError(f"{option('output')}: {name} is the input itself, or is not a file.")
        self.journal = Journal.read(self.path.with_name(f".{self.path.name}.stoker"))
        self._initial_sha256 = self._sha256()
        self.journal.commit_draft(self._initial_sha256)

    @property
    def has_content(self) -> bool:
        return bool(self._initial_sha256)

    @property
    def is_edited(self) -> bool:
        """Whether the file is not exactly as the journal's run wrote it."""
        return not self.journal.written or self.journal.written.output != self._initial_sha256

    @property
    def has_origins(self) -> bool:
        return bool(self.journal.written and self._origins(self.journal.written.output).exists())

    def check_size(self, rows: int) -> None:
        if self.format.max_rows and rows > self.format.max_rows:
            raise ClientError(
                f"A workbook holds {self.format.max_rows:,} rows, and there are {rows:,}. "
                f"Name a .parquet or .csv file in {option('output')}."
            )

    def origins(self) -> Iterator[Origin]:
        """The origin of each record that was last written, whatever the file holds now."""
        if not (self.journal.written and self.has_origins):
            return iter(())
        return Origin.unpack_all(self._origins(self.journal.written.output).read_bytes())

    def records(self) -> Iterator[Json]:
        try:
            records = self.format.read(self.path)
            for record in chain([next(records, None)], records):  # No records: fails below.
                if not isinstance(record, dict) or not record.keys() >= set(RESULT_COLUMNS):
                    raise self.mismatch_error(
                        f"it lacks one of the columns {', '.join(RESULT_COLUMNS)}"
                    )
                yield record
        except ValueError as error:
            raise self.mismatch_error("it cannot be read back") from error

    def write(
        self,
        table: OutputTable,
        origins: bytes | bytearray,
        fingerprint: Fingerprint,
        batch_id: str | None,
        answers: dict[str, int],
    ) -> None:
        """Replace the output atomically. If it was edited meanwhile, write a new file instead.

        `origins` has a packed entry for each record, or is empty if no answer may be kept.
        `WrittenOutput` describes the other arguments.
        """
        earlier = self.journal.written
        with atomic_write(self.path) as draft:
            self.format.write(draft, table)
            digest = sha256_of(draft)
            if self._sha256() not in (self._initial_sha256, digest):
                draft.replace(fallback := self._free_name(""))
                raise ClientError(
                    f"{self.name} has changed while the batch ran, and is left as it is. "
                    f"The answers are in {fallback.name}, in the same folder."
                )
            if origins:
                with atomic_write(self._origins(digest)) as origins_draft:
                    origins_draft.write_bytes(origins)
            self.journal.drafted = WrittenOutput(
                recipe=fingerprint,
                output=digest,
                answers=answers,
                batch_id=batch_id,
                input_columns=list(table.layout.input_columns.values()),
                schema_columns=list(table.layout.schema_columns.values()),
            )
            self.journal.save()
        self.journal.commit_draft(digest)
        self.journal.save()
        if earlier and earlier.output != digest:
            self._origins(earlier.output).unlink(missing_ok=True)

    def back_up(self, reason: str) -> None:
        shutil.copy2(self.path, copy := self._free_name("previous-"))
        note(f"{self.name} {reason}, so a copy of it is kept as {copy.name}.")

    def mismatch_error(self, reason: str) -> ClientError:
        return ClientError(
            f"{self.name} is not the output of this input: {reason}. It is left as it is. "
            f"Name another file, or replace it with {option('overwrite', True)}."
        )

    def _origins(self, output_sha256: str) -> Path:
        """The file of origins is named after its output, so that a crash cannot mismatch them."""
        return self.path.with_name(f".{self.path.name}.stoker-{output_sha256[:8]}")

    def _free_name(self, label: str) -> Path:
        return self.path.with_stem(f"{self.path.stem}-{label}{secrets.token_hex(2)}")

    def _sha256(self) -> str | None:
        """Hash the output, or return None if it is absent or empty and so safe to overwrite."""
        return sha256_of(self.path) if self.path.exists() and self.path.stat().st_size else None


def is_jsonl(path: Path | None) -> bool:
    return bool(path and (path == STANDARD_STREAM or path.suffix.lower() in (".jsonl", ".ndjson")))


def format_of(path: Path) -> Format:
    if is_jsonl(path):
        return Jsonl()
    match path.suffix.lower():
        case ".csv":
            return Csv()
        case ".parquet":
            with needs_files_extra():
                from stoker.tables.output.parquet_format import Parquet
            return Parquet()
        case ".xlsx":
            with needs_files_extra():
                from stoker.tables.output.workbook_format import Xlsx
            return Xlsx()
    raise ClientError(f"{option('output')}: the name must end in .csv, .jsonl, .parquet or .xlsx.")
