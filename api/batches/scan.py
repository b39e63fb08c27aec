"""Reads a batch's input once before any line runs: the batch's `validating` status.

The scan counts the lines, resolves their models, looks for a repeated `custom_id`, and groups the
lines by prefix. Each line's request is validated later, when the line is queued.
"""

import asyncio
import logging
import sqlite3
from collections import Counter
from collections.abc import AsyncIterator

from api.batches.duplicates import DuplicateFinder
from api.batches.lines import BadLine, Line, read_line
from api.batches.order import Entry, OrderBuilder
from api.files.service import FileService
from api.model_registry import MAX_NAME_LENGTH, ModelRegistry
from shared.endpoints import ADAPTERS
from shared.errors import StokerError, UnavailableError
from shared.store.batch_records import BatchRecord
from shared.store.batch_steps import BatchSteps
from stoker.wire.batch import BatchError

log = logging.getLogger(__name__)

MAX_ERRORS = 100
# Until a worker has been seen, any name passes as a model, so a file could name millions.
# This must not be below MAX_ERRORS, since each error may be for another name.
MAX_MODELS = MAX_ERRORS
# The lines that are read before other tasks get a turn on the event loop.
LINES_PER_TURN = 200


async def scan_input(
    batch: BatchRecord, steps: BatchSteps, files: FileService, registry: ModelRegistry
) -> None:
    """Start the batch, or fail it if an id is repeated or none of its models exists."""
    try:
        await _scan(batch, steps, files, registry, OrderBuilder())
    except sqlite3.OperationalError as error:
        message = "%s runs in file order, since it cannot be sorted in the temporary folder: %s."
        log.warning(message, batch.id, error)
        await _scan(batch, steps, files, registry, None)


async def _scan(
    batch: BatchRecord,
    steps: BatchSteps,
    files: FileService,
    registry: ModelRegistry,
    order: OrderBuilder | None,
) -> None:
    total = last_line = 0
    custom_ids = DuplicateFinder()
    lines_by_name = Counter[str]()
    first_lines: dict[int, str] = {}  # the model name on each of the first lines
    async for entry, line in _read_lines(batch, files):
        total, last_line = total + 1, entry.number
        name, key = "", b""
        if line.custom_id is not None:
            custom_ids.add(repr(line.custom_id))
        if isinstance(line, Line):
            name = model_name(line, batch)
            key = ADAPTERS[line.endpoint].prompt(line.body, name).sort_key()
            if name in lines_by_name or len(lines_by_name) < MAX_MODELS:
                lines_by_name[name] += 1
            if len(first_lines) < MAX_ERRORS:
                first_lines[last_line] = name
        if order:
            order.add(key, name, entry)

    models, refusals, lines_by_model = {}, {}, Counter[str]()
    for name, count in lines_by_name.items():
        try:
            models[name] = await registry.resolve(name, batch.allowed_models)
            lines_by_model[models[name]] += count
        except UnavailableError:
            raise
        except StokerError as refusal:
            refusals[name] = refusal.error.model_dump(include={"code", "message", "param"})

    errors = await _repeated_ids(batch, files, custom_ids)
    if not errors and not models:
        errors = [BatchError(**refusals[name], line=line) for line, name in first_lines.items()]
    if errors:
        return await steps.fail_batch(batch.id, errors)
    known = await registry.known()
    loras = {name: each for name, each in models.items() if each in known and known[each].parent}
    order_name = await order.save(files, batch.input_file_id, loras) if order else None
    return await steps.start_batch(batch.id, total, last_line, models, lines_by_model, order_name)


def model_name(line: Line, batch: BatchRecord) -> str:
    """The model that the line or its batch names, or "".

    A long name is cut to one character over the limit, so that it is still refused.
    """
    return (line.model or batch.default_model or "")[: MAX_NAME_LENGTH + 1]


async def _read_lines(
    batch: BatchRecord, files: FileService
) -> AsyncIterator[tuple[Entry, Line | BadLine]]:
    number = 0
    while raw_lines := await files.lines_after(batch.input_file_id, number):
        part_end, start = number + len(raw_lines), 0
        for raw in raw_lines:
            number += 1
            if line := read_line(raw, batch.only_endpoint):
                yield Entry(number, part_end, start, len(raw)), line
            start += len(raw) + 1
            if number % LINES_PER_TURN == 0:
                await asyncio.sleep(0)


async def _repeated_ids(
    batch: BatchRecord, files: FileService, custom_ids: DuplicateFinder
) -> list[BatchError]:
    """If two ids have the same hash, read the file again to compare the ids themselves."""
    hashes: set[int] = set()
    for repeated in custom_ids.repeated_hashes():
        hashes.update(repeated)
        if len(hashes) >= MAX_ERRORS:
            break
        await asyncio.sleep(0)
    if not hashes:
        return []
    errors = []
    first_lines: dict[str, int] = {}
    async for entry, line in _read_lines(batch, files):
        number, shown = entry.number, repr(line.custom_id)
        if hash(shown) in hashes and (first := first_lines.setdefault(shown, number)) < number:
            message = f"The `custom_id` {shown} is on line {first} too. Each must be unique."
            code = "duplicate_custom_id"
            errors.append(BatchError(code=code, message=message, param="custom_id", line=number))
            if len(errors) == MAX_ERRORS:
                break
    return errors
