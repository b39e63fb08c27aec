import asyncio
import csv
import json

import pytest

from tests.driving import STOKER
from tests.forking import stoker


class Folder:
    """A user's working folder, in which `stoker batch` runs."""

    def __init__(self, path, api):
        self.path = path
        self.api = api
        path.mkdir()

    async def batch(self, *words):
        return await stoker("batch", f"--url={self.api.url}", *words, cwd=self.path)

    async def started(self, *words, stderr=asyncio.subprocess.PIPE, **options):
        command = STOKER, "batch", f"--url={self.api.url}", *words
        return await asyncio.create_subprocess_exec(
            *command, cwd=self.path, stderr=stderr, **options
        )

    async def interrupted(self, engine, *words):
        """The batch of a command that was killed before it had any result."""
        engine.faults.hung = True
        command = await self.started(*words)
        await command.stderr.readuntil(b"Started")
        command.kill()
        await command.communicate()
        engine.faults.hung = False
        return (await self.batches())[0]

    def write(self, name, content):
        (self.path / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def rows(self, name):
        with (self.path / name).open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file) if name.endswith("csv") else map(json.loads, file))

    def contents(self):
        return {path.name: path.read_bytes() for path in self.path.iterdir()}

    async def batches(self):
        return (await self.api.get("/v1/batches")).json()["data"]


@pytest.fixture
def here(tmp_path, api):
    return Folder(tmp_path / "work", api)
