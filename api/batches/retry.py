"""Builds the input of a batch's retry from the earlier batch's input and results."""

import math
from collections.abc import Callable

from api.batches import result_format
from api.files.service import FileService, lines_of
from api.files.upload import ByteStream
from shared.store.batch_records import BatchRecord
from stoker.wire.batch import BatchStatus


def why_not_retryable(batch: BatchRecord) -> str | None:
    if not batch.status.ended:
        return f"Only a batch that has ended can be retried; this is {batch.status}."
    if batch.status is not BatchStatus.FAILED and not batch.failed:
        return "Every line of this batch succeeded."
    if batch.errors and batch.errors.data[0].code == "duplicate_custom_id":
        return "The batch's file repeats a `custom_id`. Correct the file, and upload it again."
    return None


async def unanswered_lines(batch: BatchRecord, files: FileService) -> ByteStream:
    """The batch's input with the lines that succeeded left blank, so all keep their number."""
    is_unanswered = await _unanswered_predicate(batch, files)
    count = 0
    async for part in files.content(await files.record(batch.input_file_id)):
        lines = lines_of(part)
        yield b"".join(
            line + b"\n" if is_unanswered(number) else b"\n"
            for number, line in enumerate(lines, count + 1)
        )
        count += len(lines)


async def _unanswered_predicate(batch: BatchRecord, files: FileService) -> Callable[[int], bool]:
    """A function that tells by a line's number whether the line has yet to succeed.

    A batch that failed has no result for the lines that it never reached.
    """
    has_unreached_lines = batch.status is BatchStatus.FAILED
    if has_unreached_lines and batch.order:  # Those lines can be anywhere in the file.
        succeeded = await _lines_in(batch.output_file_id if batch.completed else None, files)
        return lambda line: line >= len(succeeded) or not succeeded[line]
    failed = await _lines_in(batch.error_file_id if batch.failed else None, files)
    last_reached = batch.last_position if has_unreached_lines else math.inf
    return lambda line: line > last_reached or (line < len(failed) and bool(failed[line]))


async def _lines_in(results_file_id: str | None, files: FileService) -> bytearray:
    """For each line number, whether the file has a result for that line."""
    found = bytearray()
    if results_file_id:
        async for part in files.content(await files.record(results_file_id)):
            for line in map(result_format.line_of, lines_of(part)):
                found += bytes(max(0, line + 1 - len(found)))
                found[line] = True
    return found
