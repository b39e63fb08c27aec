"""A small file beside the output, by which the same command knows its batch and its output."""

import secrets
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from cli.batch.files import replacing
from cli.batch.recipe import Recipe
from shared.errors import FatalError

# Version 1 had one hash in place of each `Recipe`, and no `answers`.
FORMAT_VERSION = 2


class StartedBatch(BaseModel):
    """A batch whose results are not yet in the output. It is noted before it is sent."""

    requests: str  # their SHA-256
    key: str  # the Idempotency-Key, for when the reply with the id is lost
    batch_id: str | None = None
    recipe: Recipe | None = None

    @classmethod
    def new(cls, requests: str, recipe: Recipe) -> Self:
        return cls(requests=requests, key=secrets.token_hex(16), recipe=recipe)


class Written(BaseModel):
    recipe: Recipe | str
    output: str  # the SHA-256 of the output, so that a file that has been changed since is not ours
    # The rows that succeeded, by the hash of the flags that they ran with.
    answers: dict[str, int] = {}
    batch_id: str | None = None  # the batch whose results it took in


class _Versioned(BaseModel):
    format: int = FORMAT_VERSION


class Journal(_Versioned):
    started: StartedBatch | None = None
    written: Written | None = None
    # Noted before it takes the output's place, so that after a crash either one is known.
    drafted: Written | None = None

    @classmethod
    def read(cls, output: Path) -> Self:
        path = _beside(output)
        try:
            content = path.read_bytes()
            if _Versioned.model_validate_json(content).format > FORMAT_VERSION:
                raise FatalError(f"{path} is from a newer Stoker. Upgrade this one.")
            return cls.model_validate_json(content)
        except FileNotFoundError:
            return cls()
        except ValidationError as error:
            raise FatalError(f"{path} is damaged. Delete it to start anew.") from error

    def settle(self, output: str | None) -> None:
        """If the output, by this SHA-256, is the draft, its batch is done with."""
        if not self.drafted or self.drafted.output != output:
            return
        self.written, self.drafted = self.drafted, None
        if self.started and self.started.batch_id == self.written.batch_id:
            self.started = None

    def save(self, output: Path) -> None:
        self.format = FORMAT_VERSION
        with replacing(_beside(output)) as draft:
            draft.write_text(self.model_dump_json() + "\n")


def _beside(output: Path) -> Path:
    return output.with_name(f".{output.name}.stoker")
