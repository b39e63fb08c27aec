"""Reads ended jobs that have moved from Redis to storage."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import Protocol

from shared.store import keys, records, segments
from shared.store.connection import Command, Connection
from shared.store.segments import Location, StoredJob

log = logging.getLogger(__name__)

# The bytes of an entry that are read first. Most entries are no longer than this.
FIRST_READ = 64 * 1024
# Jobs whose ids share this many characters share a hash of locations, as in lua/lib/archive.lua.
_ID_PREFIX = 12


class Extent(Enum):
    """How much of an entry a reader needs. The other bodies may come cut short."""

    RECORD = auto()
    ANSWER = auto()  # the record, the output and the text that was sent
    WHOLE = auto()


class ObjectStorage(Protocol):
    async def put(self, path: str, content: bytes) -> None: ...

    async def read(self, path: str, start: int = 0, length: int | None = None) -> bytes | None: ...

    async def delete_all(self, prefix: str) -> None: ...


def locate(job_id: str) -> Command:
    """The command that reads a job's location. Its reply is None unless the job is archived."""
    return ("HGET", keys.LOCATIONS(job_id[:_ID_PREFIX]), job_id[_ID_PREFIX:])


class Archive:
    def __init__(self, connection: Connection, storage: ObjectStorage | None) -> None:
        self._connection = connection
        self._storage = storage

    @property
    def storage(self) -> ObjectStorage:
        if self._storage is None:
            raise RuntimeError("An archived job can be read only by a Store that has storage.")
        return self._storage

    async def find(self, job_id: str, extent: Extent) -> StoredJob | None:
        """The job, if it is archived and storage still has it undamaged."""
        failed_at = None
        while True:
            record, location = await self._connection.run_all(
                [("HGETALL", keys.JOB(job_id)), locate(job_id)]
            )
            # An entry is gone if the job has been archived again elsewhere, or storage lost it.
            if location in (None, failed_at):
                return None
            try:
                job = await self._read(Location.parse(location), extent)
            except (ValueError, LookupError):
                log.warning("%s cannot be read, because its entry in storage is damaged.", job_id)
                return None
            if job and job.id == job_id:
                return replace(job, record=record or job.record)  # A hash in Redis is newer.
            failed_at = location

    async def complete(
        self,
        ids: Sequence[str],
        in_redis: Sequence[StoredJob],
        locations: Sequence[bytes | None],
        extent: Extent,
    ) -> list[StoredJob]:
        """Replace each job that has a location by its archived copy, and omit those that are gone.

        Locations must have been read after the rest, so that a job that moved meanwhile is found.
        """
        archived = [job_id for job_id, location in zip(ids, locations, strict=True) if location]
        found = await asyncio.gather(*(self.find(job_id, extent) for job_id in archived))
        jobs = dict(zip(ids, in_redis, strict=True)) | dict(zip(archived, found, strict=True))
        return [job for job in jobs.values() if job and job.record]

    async def restore(self, job_id: str) -> None:
        """Bring the hash of an archived job back into Redis, so that a script can change it."""
        job = await self.find(job_id, Extent.RECORD)
        if job and job.erase_at:
            pairs = records.as_pairs(records.as_text(job.record))
            await self._connection.run(
                "archive/restore", job_id, str(job.location), job.erase_at, *pairs
            )

    async def _read(self, location: Location, extent: Extent) -> StoredJob | None:
        """None if the entry is gone. Raises `ValueError` or `LookupError` if it is damaged."""
        length = location.length if extent is Extent.WHOLE else min(location.length, FIRST_READ)
        content = await self._read_range(location, 0, length)
        if content and length < location.length and b"\n" not in content:
            return await self._read(location, Extent.WHOLE)  # The record alone is longer.
        job = segments.decode_entry(content, location)
        if not job or extent is not Extent.ANSWER:
            return job
        # The request, which may have 32 MB, lies between the record and the answer.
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
            raise ValueError(f"{path} is cut short")
        return content or b""


def fields_for_erasing(job: StoredJob) -> dict[str, str]:
    """What `erase` in lua/lib/lifecycle.lua reads of a job."""
    needed = ("id", "owner", "status", "stored", "idempotency_key")
    fields = records.as_text(job.record)
    return {name: fields[name] for name in needed if name in fields}
