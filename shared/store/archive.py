"""Reads ended jobs that have moved from Redis to storage."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from shared.errors import StoreError
from shared.store import keys, records, segments
from shared.store.connection import Command, Connection
from shared.store.segments import Location, StoredJob

# A reader that needs only a job's hash and the beginnings of its bodies reads this many bytes.
BEGINNING = 64 * 1024
# Jobs whose ids share this many characters share a hash of locations, as in lua/lib/archive.lua.
_ID_PREFIX = 12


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

    async def find(self, job_id: str, *, whole: bool = True) -> StoredJob | None:
        """The job, if it is archived. Unless `whole`, its bodies may be cut short."""
        failed_at = None
        while True:
            record, location = await self._connection.run_all(
                [("HGETALL", keys.JOB(job_id)), locate(job_id)]
            )
            # An entry is gone if the job has been archived again elsewhere, or storage lost it.
            if location in (None, failed_at):
                return None
            if job := await self._read(job_id, Location.parse(location), whole):
                return replace(job, record=record or job.record)  # A hash in Redis is newer.
            failed_at = location

    async def complete(
        self,
        ids: Sequence[str],
        in_redis: Sequence[StoredJob],
        locations: Sequence[bytes | None],
        *,
        whole: bool = True,
    ) -> list[StoredJob]:
        """Replace each job that has a location by its archived copy, and omit those that are gone.

        Locations must have been read after the rest, so that a job that moved meanwhile is found.
        """
        archived = [job_id for job_id, location in zip(ids, locations, strict=True) if location]
        found = await asyncio.gather(*(self.find(job_id, whole=whole) for job_id in archived))
        jobs = dict(zip(ids, in_redis, strict=True)) | dict(zip(archived, found, strict=True))
        return [job for job in jobs.values() if job and job.record]

    async def restore(self, job_id: str) -> None:
        """Bring the hash of an archived job back into Redis, so that a script can change it."""
        job = await self.find(job_id, whole=False)
        if job and job.erase_at:
            pairs = records.as_pairs(records.as_text(job.record))
            await self._connection.run(
                "archive/restore", job_id, str(job.location), job.erase_at, *pairs
            )

    async def _read(self, job_id: str, location: Location, whole: bool) -> StoredJob | None:
        path = segments.path_of(location.segment)
        length = location.length if whole else min(location.length, BEGINNING)
        if (content := await self.storage.read(path, location.offset, length)) is None:
            return None
        if length < location.length and b"\n" not in content:  # The hash alone is longer.
            return await self._read(job_id, location, whole=True)
        job = segments.decode_entry(content, location)
        if len(content) < length or (job and job.id != job_id):
            raise StoreError(f"{path} in storage is damaged")
        return job


def fields_for_erasing(job: StoredJob) -> dict[str, str]:
    """What `erase` in lua/lib/lifecycle.lua reads of a job."""
    needed = ("id", "owner", "status", "stored", "idempotency_key")
    fields = records.as_text(job.record)
    return {name: fields[name] for name in needed if name in fields}
