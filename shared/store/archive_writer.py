"""Moves ended jobs from Redis to storage, and erases them there when they expire or are deleted."""

import logging
import secrets
import time
from collections.abc import Sequence
from dataclasses import replace

from shared.store import keys, records, segments
from shared.store.archive import Archive, Extent, fields_for_erasing
from shared.store.connection import Connection
from shared.store.event_log import is_reference
from shared.store.records import MICROSECONDS
from shared.store.scripts import Command
from shared.store.segments import JobData, Location

log = logging.getLogger(__name__)

# Jobs in a segment that expire within this time of each other are erased together.
EXPIRY_SPREAD_MICROSECONDS = 60 * MICROSECONDS
# How often a segment is checked while its jobs have no time of erasure, as webhooks are pending.
RECHECK_INTERVAL_MICROSECONDS = 3_600 * MICROSECONDS


class ArchiveWriter:
    """Each public method takes one step, and returns whether there may be more to do at once."""

    def __init__(self, connection: Connection, archive: Archive) -> None:
        self._scripts = connection.scripts
        self._archive = archive

    async def migrate(self) -> bool:
        """Take one step of the migration from an older format. True if there are more steps."""
        return bool(await self._scripts.migrate())

    async def write_segment(self) -> bool:
        """Write the jobs that are due to storage as one segment, and delete them from Redis."""
        segment = f"{time.time_ns() // 1_000_000:011x}{secrets.token_hex(3)}"
        if not (opened := await self._scripts.open_segment(segment=segment)):
            return False
        is_full, rows = opened
        jobs, revisions = [], {}
        for pairs, erase_at, revision in rows:
            job = JobData(records.as_record(pairs), erase_at=erase_at and int(float(erase_at)))
            job.record.pop(b"in_redis", None)
            jobs.append(job)
            revisions[job.id] = revision.decode()

        content, locations = bytearray(), {}
        for job in await self._with_bodies(jobs):
            entry = segments.encode_entry(job)
            locations[job.id] = str(Location(segment, len(content), len(entry)))
            content += entry
        await self._archive.storage.put(segments.path_of(segment), bytes(content))
        await self._scripts.commit_segment(
            segment=segment,
            is_full=bool(is_full),
            clean_at=_next_cleaning(jobs, records.microseconds(time.time())),
            revisions=revisions,
            locations=locations,
        )
        return True

    async def clean_segment(self) -> bool:
        """Erase a segment's expired jobs, and blank the entries that no location points to."""
        token = secrets.token_hex(8)
        if not (due := await self._scripts.begin_cleaning(token=token)):
            return False
        segment, storage = due.decode(), self._archive.storage
        content = await storage.read(segments.path_of(segment)) or b""
        jobs = dict(segments.list_entries(segment, content))
        now, leased_until, remaining = await self._scripts.expire_segment_jobs(
            segment=segment, entries=[*map(_entry, jobs.values())]
        )
        kept = [Location.parse(each) for each in remaining]
        if not kept:
            await storage.delete_all(segments.folder_of(segment))
        elif len(kept) < len(jobs):
            await storage.put(segments.path_of(segment), segments.keep_only(content, kept))
        clean_at = _next_cleaning([jobs[each] for each in kept], now) if kept else None
        if lost := await self._scripts.end_cleaning(
            segment=segment, token=token, leased_until=leased_until, clean_at=clean_at
        ):
            log.warning("Storage has lost %d ended jobs, in %s.", lost, segments.path_of(segment))
        return True

    async def _with_bodies(self, jobs: Sequence[JobData]) -> list[JobData]:
        """Add each job's bodies, from Redis or from the entry of an earlier archiving."""
        ids = [job.id for job in jobs]
        whole = await self._archive.read_jobs(ids, _read_bodies, _parse_bodies, Extent.WHOLE)
        found = {job.id: job for job in whole}
        # A job whose earlier entry is lost is archived without bodies, or it would stay due.
        return [
            replace(found.get(job.id, job), record=job.record, erase_at=job.erase_at)
            for job in jobs
        ]


def _read_bodies(job_id: str) -> list[Command]:
    return [
        ("ECHO", job_id),  # The records are known already, so the id stands in for them.
        ("MGET", keys.REQUEST(job_id), keys.OUTPUT(job_id), keys.TEXT(job_id)),
        ("LRANGE", keys.EVENTS(job_id), 0, -1),
        ("HGETALL", keys.LARGE_EVENTS(job_id)),
    ]


def _parse_bodies(
    job_id: bytes, bodies: list[bytes | None], logged: list[bytes], large: dict[bytes, bytes]
) -> JobData:
    request, output, text = (body or b"" for body in bodies)
    events = [large.get(entry, entry) for entry in logged]
    # An unresolved reference means that the log has just expired, so none of it is kept.
    lines = b"" if any(map(is_reference, events)) else b"\n".join(events)
    return JobData({b"id": job_id}, request, output, text, lines)


def _entry(job: JobData) -> dict[str, str]:
    return fields_for_erasing(job) | records.as_fields(location=job.location, erase_at=job.erase_at)


def _next_cleaning(jobs: Sequence[JobData], now: int) -> int:
    """When the first job to expire, and those that expire shortly after it, have all expired."""
    recheck = now + RECHECK_INTERVAL_MICROSECONDS
    times = [max(job.erase_at or recheck, now + MICROSECONDS) for job in jobs]
    first = min(times)
    return max(each for each in times if each <= first + EXPIRY_SPREAD_MICROSECONDS)
