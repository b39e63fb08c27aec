"""A batch's window, which is its lines that are in Redis: lines go in as jobs, results come out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import orjson

from shared import Json
from shared.errors import OutOfMemoryError
from shared.models.ids import line_job_id
from shared.models.job import Request, Size
from shared.prefixes import Prefix
from shared.store import keys, records
from shared.store.batch_records import BatchRecord, Cursors
from shared.store.repository import Repository
from stoker.wire.error import JobError

CustomId = str | int | None


@dataclass(frozen=True, slots=True)
class LineJob:
    request: Request
    model: str
    size: Size
    prefixes: Sequence[Prefix] = ()


@dataclass(frozen=True, slots=True)
class WindowLine:
    number: int
    custom_id: CustomId
    counted_model: str | None  # the model under which validation counted this line
    job_or_error: LineJob | JobError  # the job to queue, or why the line cannot run
    run: int | None = None  # shared by lines for one worker; see lua/lib/reservations.lua


@dataclass(frozen=True, slots=True)
class LineResult:
    seq: int  # the result's place among the batch's results, from 1
    line: int
    custom_id: CustomId
    job_id: str
    ran: bool  # False if the line was refused or cancelled
    output: bytes | None
    error: Json | None


class BatchWindow(Repository):
    async def feed(
        self, batch: BatchRecord, old: Cursors, new: Cursors, lines: Sequence[WindowLine]
    ) -> bool:
        """Add the lines between the `old` and `new` cursors to the window. False if refused."""
        arguments, writes = [], []
        for line in lines:
            job_id, custom_id = line_job_id(batch.id, line.number), records.as_json(line.custom_id)
            row = records.as_fields(job_id=job_id, number=line.number, custom_id=custom_id)
            arguments.append(row)
            match line.job_or_error:
                case LineJob(request, model, size, prefixes):
                    writes.append(records.write_request(job_id, request))
                    row |= records.as_fields(model=model, endpoint=request.endpoint)
                    row |= records.as_fields(sequences=size.sequences, tokens=size.prompt_tokens)
                    row |= records.as_fields(
                        prefixes=records.prefixes_field(prefixes),
                        run=line.run,
                        max_output=size.max_output,
                    )
                case error:
                    row["error"] = error.model_dump_json()
        with suppress(OutOfMemoryError):  # config_warnings.py logs that Redis is full.
            accepted = await self._scripts.feed_lines(
                batch_id=batch.id,
                old_cursors=_as_fields(old),
                new_cursors=_as_fields(new),
                lines=arguments,
                line_counts=Counter(line.counted_model for line in lines if line.counted_model),
                has_several_models=batch.has_several_models,
                before=writes,
            )
            return bool(accepted)
        return False

    async def update(self, batch_id: str) -> None:
        """Apply the batch's pause and priority to some more of its queued lines."""
        await self._scripts.update_window(batch_id=batch_id)

    async def cancel_lines(self, batch_id: str, error: JobError) -> None:
        """Cancel some of the lines that are queued or running, with `error` as their result."""
        await self._scripts.cancel_lines(batch_id=batch_id, error=error.model_dump_json())

    async def read_results(
        self, batch_id: str, after: int, limit: int, max_bytes: int
    ) -> list[LineResult]:
        """The results that follow the `seq` `after`. Empty if the first has been flushed."""
        found = await self._scripts.read_results(batch_id=batch_id, after_seq=after, limit=limit)
        rows = []
        for entry in found:
            rows.append(row := orjson.loads(entry))
            if (max_bytes := max_bytes - row["bytes"]) <= 0:
                break
        if not rows:
            return []
        ids = [line_job_id(batch_id, row["line"]) for row in rows]
        outputs = await self._connection.run("MGET", *map(keys.OUTPUT, ids))
        results = [
            LineResult(seq, row["line"], row["custom_id"], id, row["ran"], output, row["error"])
            for seq, (row, id, output) in enumerate(zip(rows, ids, outputs, strict=True), after + 1)
        ]
        # A result with neither output nor error was flushed between the two reads.
        return results if all(each.output or each.error for each in results) else []

    async def commit(
        self, batch_id: str, part: str, results: Sequence[LineResult], sums: Mapping[str, int]
    ) -> None:
        """Add a part that is in storage to the batch's files, and delete its results from Redis.

        `sums` holds the amounts to add to the fields of the batch's record.
        """
        after, last = results[0].seq - 1, results[-1].seq
        ids = [each.job_id for each in results if each.output]
        await self._scripts.commit_results(
            batch_id=batch_id, part=part, after=after, last=last, sums=sums, job_ids=ids
        )


def _as_fields(cursors: Cursors) -> dict[str, str]:
    """The cursors as the batch's record holds them. Sorted, since the script compares the text."""
    behind = records.as_json(dict(sorted(cursors.behind.items()))) if cursors.behind else None
    return records.as_fields(fed=cursors.fed, behind=behind)
