"""Identifies a run by hashes of its input file and of each flag that shapes its requests."""

import hashlib
from typing import Self

from pydantic import BaseModel
from pydantic_core import to_json

from stoker.messages import option
from stoker.tables.input.source import Source
from stoker.tables.options import TableOptions
from stoker.tables.requests.schema import AnswerSchema
from stoker.wire import Json

# The options that do not shape a request. Listing these means that a new option counts by default.
_IGNORED_OPTIONS = {
    *("output", "encoding", "name", "priority", "window"),
    *("limit", "dry_run", "update", "retry_failed", "overwrite"),
    *("template_file", "system_file", "answer_schema", "examples"),  # Their content counts.
}


class Fingerprint(BaseModel):
    source: str  # the input file's SHA-256
    flags: dict[str, str]  # a hash of each flag that was given, by the flag's name

    @classmethod
    def of(
        cls,
        options: TableOptions,
        source: Source,
        schema: AnswerSchema | None,
        examples: list[Json],
    ) -> Self:
        given = options.model_dump(exclude=_IGNORED_OPTIONS, exclude_defaults=True)
        if schema:
            given["schema"] = schema.response_format
        if examples:
            given["examples"] = examples
        flags = {"--" + name.replace("_", "-"): json_sha256(value) for name, value in given.items()}
        return cls(source=source.sha256(), flags=flags)

    @property
    def flags_hash(self) -> str:
        return json_sha256(sorted(self.flags.items()))

    def differences(self, earlier: Self) -> list[str]:
        """Name the flags that differ, and "the input" if that differs too."""
        names = sorted(self.flags.keys() | earlier.flags.keys())
        differing = (name for name in names if self.flags.get(name) != earlier.flags.get(name))
        flags = [option(name.removeprefix("--").replace("-", "_")) for name in differing]
        return flags + ["the input"] * (self.source != earlier.source)


def json_sha256(value: object) -> str:
    return hashlib.sha256(to_json(value)).hexdigest()
