"""Hashes of what decides a run's requests: the input file, and each flag that shapes them."""

import hashlib
from pathlib import Path
from typing import Self

from pydantic import BaseModel
from pydantic_core import to_json

from cli.batch.files import sha256_of
from cli.batch.schema import Schema
from shared.settings import BatchSettings

_SHAPING = {"template", "system", "model", "max_tokens", "param", "image", "endpoint"}


class Recipe(BaseModel):
    source: str
    flags: dict[str, str]  # only those that were given

    @classmethod
    def of(cls, settings: BatchSettings, source: Path, schema: Schema | None) -> Self:
        given = settings.model_dump(include={*_SHAPING, "keep_braces"}, exclude_defaults=True)
        if schema:
            given["schema"] = schema.response_format
        flags = {"--" + name.replace("_", "-"): _hash(value) for name, value in given.items()}
        return cls(source=sha256_of(source), flags=flags)

    @property
    def flags_hash(self) -> str:
        return _hash(sorted(self.flags.items()))

    def differences(self, earlier: "Recipe") -> list[str]:
        """The names of the flags that differ, and "the input file" if that does."""
        names = sorted(self.flags.keys() | earlier.flags.keys())
        flags = [name for name in names if self.flags.get(name) != earlier.flags.get(name)]
        return flags + ["the input file"] * (self.source != earlier.source)

    def version_1_hashes(self, settings: BatchSettings, schema: Schema | None) -> set[str]:
        """A record of version 1 has one hash for it all, which may lack a needed --encoding."""
        response_format = schema and schema.response_format
        variants = (
            settings.model_dump(include=names, exclude_defaults=True)
            for names in (_SHAPING, {*_SHAPING, "encoding"})
        )
        return {_hash([self.source, flags, response_format]) for flags in variants}


def _hash(value: object) -> str:
    return hashlib.sha256(to_json(value)).hexdigest()
