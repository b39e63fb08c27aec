"""Works out a batch's *order*: its lines grouped by prefix, in which they are then queued.

The input file stays as it is. The order is a list of entries in storage, each of which says where
one line is in the file. SQLite does the sorting, in a temporary file, so memory is bounded.
"""

import asyncio
import secrets
import sqlite3
import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from api.files.service import FileService
from api.prefix_runs import Keyed, RunCutter

ENTRIES_PER_OBJECT = 32_768
# The lines that are handled before other tasks get a turn on the event loop.
LINES_PER_TURN = 500


class Entry(NamedTuple):
    number: int  # of the line
    part_end: int  # the last line of the part that holds this line
    start: int  # in that part
    length: int
    run: int = 0  # the lowest line number in the line's run, or 0 if the line is alone


ENTRY = struct.Struct("<IIIII")


class OrderBuilder:
    def __init__(self) -> None:
        # Python closes the database, which deletes its file, once no thread uses it any more.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("PRAGMA journal_mode = OFF")
        self._database.execute("CREATE TABLE lines (key, model_name, entry)")
        self._database.execute("CREATE TABLE runs (lora, first_line, entries)")
        self._has_long_prompts = False

    def add(self, key: bytes, model_name: str, entry: Entry) -> None:
        """Add every line that is not blank. `key` is its prompt's `sort_key`."""
        self._has_long_prompts |= bool(key)
        row = key, model_name, ENTRY.pack(*entry)
        self._database.execute("INSERT INTO lines VALUES (?, ?, ?)", row)

    async def save(self, files: FileService, file_id: str, loras: Mapping[str, str]) -> str | None:
        """Write the order to storage and return its name, or None if the file's own order will do.

        Runs go by their first lines, except that each LoRA adapter's runs come together.
        `loras` has the LoRA adapter for each model name that stands for one.
        """
        has_several_loras = len(set(loras.values())) > 1
        if not (self._has_long_prompts or has_several_loras):
            return None
        if not await self._find_runs(loras) and not has_several_loras:
            return None
        name = f"order-{secrets.token_hex(8)}"  # Two APIs may scan one batch.
        runs = await self._query("SELECT entries FROM runs ORDER BY lora, first_line")
        for index, content in enumerate(_objects(entries for (entries,) in runs)):
            await files.write_order(file_id, name, index, content)
        return name

    async def _find_runs(self, loras: Mapping[str, str]) -> bool:
        """Fill the table of runs, and return whether they are worth following."""
        cutter, lines = RunCutter(), 0
        rows = await self._query("SELECT key, model_name, entry FROM lines ORDER BY key, rowid")
        for run in cutter.cut(_keyed(*row) for row in rows):
            first_line = min(entry.number for _, entry in run)
            run_id = first_line if len(run) > 1 else 0
            entries = b"".join(ENTRY.pack(*entry[:-1], run_id) for _, entry in run)
            row = loras.get(run[0][0], ""), first_line, entries
            self._database.execute("INSERT INTO runs VALUES (?, ?, ?)", row)
            if (lines := lines + len(run)) >= LINES_PER_TURN:
                lines = 0
                await asyncio.sleep(0)
        return cutter.is_worthwhile

    async def _query(self, query: str) -> sqlite3.Cursor:
        """SQLite sorts before it returns the first row, which can take seconds."""
        return await asyncio.to_thread(self._database.execute, query)


def _keyed(key: bytes, model_name: str, packed: bytes) -> Keyed[tuple[str, Entry]]:
    entry = Entry(*ENTRY.unpack(packed))
    return Keyed(key, entry.length, (model_name, entry))


def _objects(runs: Iterator[bytes]) -> Iterator[bytes]:
    buffer, size = bytearray(), ENTRIES_PER_OBJECT * ENTRY.size
    for entries in runs:
        buffer += entries
        while len(buffer) >= size:
            yield bytes(buffer[:size])
            del buffer[:size]
    if buffer:
        yield bytes(buffer)
