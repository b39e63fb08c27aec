"""The hidden `.OUT.stoker` file, which lets a rerun find its batch and recognize its output.

The models' field names are the file's format, and must not change. A `recipe` is the fingerprint of
a run.
"""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from stoker.errors import ClientError
from stoker.tables.output.atomic_write import atomic_write
from stoker.tables.output.fingerprint import Fingerprint

# Version 1 is still read: `version_1.py` says how it differs.
FORMAT_VERSION = 2


class StartedBatch(BaseModel):
    """A batch whose results are not yet in the output. Saved before the batch is submitted."""

    requests: str  # the SHA-256 of the batch's input
    key: str  # the Idempotency-Key, which finds the batch if the response with its id is lost
    batch_id: str | None = None
    recipe: Fingerprint | None = None
    # A repeat of the idempotency key must have the same options.
    name: str | None = None
    priority: str | None = None
    models: dict[str, str] = {}  # the path of each model when the batch started


class WrittenOutput(BaseModel):
    """An output file, and the run that wrote it."""

    recipe: Fingerprint | str  # one hash in a version 1 journal
    output: str  # the file's SHA-256, which reveals later edits
    # The number of rows that succeeded, by the hash of the flags that they ran with.
    answers: dict[str, int] = {}
    batch_id: str | None = None  # the batch whose results were added
    input_columns: list[str] = []  # the columns that are not results
    schema_columns: list[str] = []


class _Versioned(BaseModel):
    format: int = FORMAT_VERSION


class Journal(_Versioned):
    started: StartedBatch | None = None
    written: WrittenOutput | None = None
    # Saved before the new output replaces the old, so that after a crash either is recognized.
    drafted: WrittenOutput | None = None
    _path: Path

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            content = path.read_bytes()
            if _Versioned.model_validate_json(content).format > FORMAT_VERSION:
                raise ClientError(f"{path} is from a newer Stoker. Upgrade Stoker.")
            journal = cls.model_validate_json(content)
        except FileNotFoundError:
            journal = cls()
        except ValidationError as error:
            raise ClientError(f"{path} is damaged. Delete it to start over.") from error
        journal._path = path
        return journal

    def commit_draft(self, output: str | None) -> None:
        """If the output file has the draft's SHA-256, mark it written and its batch collected."""
        if not self.drafted or self.drafted.output != output:
            return
        self.written, self.drafted = self.drafted, None
        if self.started and self.started.batch_id == self.written.batch_id:
            self.started = None

    def save(self) -> None:
        self.format = FORMAT_VERSION
        with atomic_write(self._path) as draft:
            draft.write_text(self.model_dump_json() + "\n")
