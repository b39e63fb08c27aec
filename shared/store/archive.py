"""Reads ended jobs that have moved from Redis to storage."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import Protocol

from shared.store import keys, records, segments
from shared.store.connection import Connection
from shared.store.constants import ID_PREFIX_LENGTH
from shared.store.scripts import Command
from shared.store.segments import JobData, Location

log = logging.getLogger(__name__)

# How much of an entry is read first. Most entries are no longer than this.
FIRST_READ_BYTES = 64 * 1024


class Extent(Enum):
    """How much of an archived job a reader needs. The other bodies may be truncated."""

    RECORD = auto()
    ANSWER = auto()  # the record, the output and the streamed text
    WHOLE = auto()


class ObjectStorage(Protocol):
    async def put(self, path: str, content: bytes) -> None: ...

    async def read(self, path: str, start: int = 0, length: int | None = None) -> bytes | None: ...

    async def delete_all(self, prefix: str) -> None: ...


def locate(job_id: str) -> Command:
    """The command that reads a job's location. Its reply is None unless the job is archived."""
    return ("HGET", keys.LOCATIONS(job_id[:ID_PREFIX_LENGTH]), job_id[ID_PREFIX_LENGTH:])


class Archive:
    def __init__(self, connection: Connection, storage: ObjectStorage | None) -> None:
        self._connection = connection
        self._storage = storage

    @property
    def storage(self) -> ObjectStorage:
        if self._storage is None:
            raise RuntimeError("An archived job can be read only by a Store that has storage.")
        return self._storage

    async def find(self, job_id: str, extent: Extent) -> JobData | None:
        """The job, if it is archived and storage still has it undamaged."""
        empty_location = None
        while True:
            record, location = await self._connection.run_all(
                [("HGETALL", keys.JOB(job_id)), locate(job_id)]
            )
            # If an entry was gone, the job may have been archived again at a new location. If the
            # location is still the same, storage has lost the entry.
            if location in (None, empty_location):
                return None
            try:
                job = await self._read(Location.parse(location), extent)
            except (ValueError, LookupError):
                log.warning("%s cannot be read, because its entry in storage is damaged.", job_id)
                return None
            if job and job.id == job_id:
                return replace(job, record=record or job.record)  # A record in Redis is newer.
            empty_location = location

    async def find_record(self, job_id: str) -> records.Record:
        """The job's record, from Redis or else from storage. Empty if there is no such job."""
        record: records.Record = await self._connection.run("HGETALL", keys.JOB(job_id))
        archived = None if record else await self.find(job_id, Extent.RECORD)
        return archived.record if archived else record

    async def read_jobs(
        self,
        ids: Sequence[str],
        commands: Callable[[str], list[Command]],
        parse: Callable[..., JobData],
        extent: Extent,
    ) -> list[JobData]:
        """Read each job from Redis, or from storage if it is archived. Omits jobs that are gone.

        `commands` gives the commands that read one job from Redis, and `parse` takes their replies.
        """
        # The location is read last, so that a job that is archived in between is still found.
        groups = [[*commands(job_id), locate(job_id)] for job_id in ids]
        replies = iter(await self._connection.run_all([each for group in groups for each in group]))
        jobs: dict[str, JobData | None] = {}
        archived = []
        for job_id, group in zip(ids, groups, strict=True):
            jobs[job_id] = parse(*(next(replies) for _ in group[:-1]))
            if next(replies):
                archived.append(job_id)
        found = await asyncio.gather(*(self.find(job_id, extent) for job_id in archived))
        jobs.update(zip(archived, found, strict=True))
        return [job for job in jobs.values() if job and job.record]

    async def restore(self, job_id: str) -> None:
        """Copy the record of an archived job back into Redis, so that a script can change it."""
        job = await self.find(job_id, Extent.RECORD)
        if job and job.erase_at:
            record, location = records.as_text(job.record), str(job.location)
            await self._connection.scripts.restore_job(
                record=record, location=location, erase_at=job.erase_at
            )

    async def _read(self, location: Location, extent: Extent) -> JobData | None:
        """None if the entry is gone. Raises `ValueError` or `LookupError` if it is damaged."""
        is_whole = extent is Extent.WHOLE
        length = location.length if is_whole else min(location.length, FIRST_READ_BYTES)
        content = await self._read_range(location, 0, length)
        if content and length < location.length and b"\n" not in content:
            return await self._read(location, Extent.WHOLE)  # The header alone is longer.
        job = segments.decode_entry(content, location)
        if not job or extent is not Extent.ANSWER:
            return job
        # A second read skips the request, which may be 32 MB and lies before the output.
        _, start, text_start, end, _ = job.body_offsets
        if end <= length or start == end:
            return job
        answer = await self._read_range(location, start, end - start)
        if not answer.strip(b"\n") and not await self._read(location, Extent.RECORD):
            return None  # The entry was erased between the two reads.
        split = text_start - start
        return replace(job, output=answer[:split], sent_text=answer[split:])

    async def _read_range(self, location: Location, start: int, length: int) -> bytes:
        """Part of an entry, or nothing if its segment is gone."""
        path = segments.path_of(location.segment)
        content = await self.storage.read(path, location.offset + start, length)
        if content is not None and len(content) < length:
            raise ValueError(f"{path} is truncated")
        return content or b""


def fields_for_erasing(job: JobData) -> dict[str, str]:
    """The fields of a job's record that `erase` in lua/lib/lifecycle.lua reads."""
    needed = ("id", "owner", "status", "stored", "idempotency_key")
    return {name: value for name, value in records.as_text(job.record).items() if name in needed}
