"""A job's numbered log of events, which is the source of truth for what subscribers are sent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import orjson

from shared.errors import OutOfMemoryError
from shared.models.event import EncodedEvent
from shared.store import keys
from shared.store.claims import Claim
from shared.store.constants import LARGE_BODY_BYTES, LARGE_EVENT_MARK
from shared.store.repository import Repository
from shared.store.segments import JobData
from stoker.wire.event import Delta

MAX_EVENTS_PER_READ = 128


@dataclass(frozen=True, slots=True)
class TruncationPoint:
    """The length of a log when Redis restarted or failed over.

    Events after that point may have been lost, and their numbers used again for other events.
    """

    era: bytes  # Redis's new replication id; RunPod bookmarks are stored with this field name
    length: int


def _parse_truncation_points(field: bytes | None) -> frozenset[TruncationPoint]:
    """Parse the `forks` field of a job's record."""
    pairs = (point.split(b":") for point in (field or b"").split())
    return frozenset(TruncationPoint(id, int(length)) for id, length in pairs)


def is_reference(entry: bytes) -> bool:
    """Whether a log entry only names a large event, which is in `keys.LARGE_EVENTS`."""
    return entry.startswith(LARGE_EVENT_MARK.encode())


@dataclass(frozen=True, slots=True)
class LogSlice:
    events: list[EncodedEvent]
    length: int  # of the whole log
    done_seq: int | None  # the number of the `done` event, once the job has ended
    truncation_points: frozenset[TruncationPoint]
    erased: bool  # whether the job's record is gone

    @classmethod
    def of_archived(cls, job: JobData, after: int) -> Self:
        lines = job.events.splitlines()
        events = [EncodedEvent(seq, each) for seq, each in enumerate(lines[after:], after + 1)]
        points = _parse_truncation_points(job.record.get(b"forks"))
        return cls(events, len(lines), int(job.record[b"done_seq"]), points, erased=False)


class Entry(NamedTuple):
    """A delta for the log of a claimed job."""

    claim: Claim
    delta: Delta
    token_ids: str = ""  # appended to `keys.TOKEN_IDS`, which subscribers never see


class DeltaRow(NamedTuple):
    """A delta as append.lua takes it."""

    id: str
    token: str
    seq: int
    entry: bytes  # the event's JSON, or a reference to a large event
    text: str
    token_ids: str


class EventLog(Repository):
    async def append(self, entries: Sequence[Entry]) -> list[bool]:
        """Log and publish the deltas of many jobs in one call. Returns which were accepted."""
        try:
            return await self._append(entries, use_references=True)
        except OutOfMemoryError:  # A full Redis refuses HSET, but the script can still write.
            return await self._append(entries, use_references=False)

    async def sent_deltas(self, claim: Claim) -> list[Delta] | None:
        """The deltas since the last `reset`, or None if the log has shrunk since the claim."""
        deltas: list[Delta] = []
        after = 0
        while after < claim.seq:
            if not (events := (await self.read(claim.job_id, after)).events):
                return None
            after += len(events)
            for event in (orjson.loads(each.json) for each in events):
                if event["type"] == "reset":
                    deltas.clear()
                elif event["type"] == "delta":
                    deltas.append(Delta.model_validate(event))
        return deltas

    async def token_ids(self, job_id: str) -> str:
        """The `token_ids` of all entries since the last `reset`, joined."""
        return (await self._connection.run("GET", keys.TOKEN_IDS(job_id)) or b"").decode()

    async def read(self, job_id: str, after: int) -> LogSlice:
        """Some of the events that follow number `after`. The slice ends at a large event."""
        log = keys.EVENTS(job_id)
        # `done_seq` is read first, so that a log that is seen as closed is also seen complete. The
        # truncation points are read last, so that they cover every event that was read.
        (status, done_seq), entries, length, points = await self._connection.run_all(
            [
                ("HMGET", keys.JOB(job_id), "status", "done_seq"),
                ("LRANGE", log, after, after + MAX_EVENTS_PER_READ - 1),
                ("LLEN", log),
                ("HGET", keys.JOB(job_id), "forks"),
            ]
        )
        events = []
        for seq, entry in enumerate(entries, after + 1):
            if not is_reference(entry):
                events.append(EncodedEvent(seq, entry))
                continue
            # A large event is missing only if the whole log has just expired.
            if large := await self._connection.run("HGET", keys.LARGE_EVENTS(job_id), entry):
                events.append(EncodedEvent(seq, large))
            break
        done_seq = int(done_seq) if done_seq else None
        return LogSlice(events, length, done_seq, _parse_truncation_points(points), status is None)

    async def _append(self, entries: Sequence[Entry], *, use_references: bool) -> list[bool]:
        rows, writes = [], []
        for claim, delta, ids in entries:
            event = orjson.dumps(vars(delta))
            if use_references and len(event) > LARGE_BODY_BYTES:
                reference = f"{LARGE_EVENT_MARK}{claim.token}:{delta.seq}".encode()
                writes.append(("HSET", keys.LARGE_EVENTS(claim.job_id), reference, event))
                event = reference
            rows.append(DeltaRow(claim.job_id, claim.token, delta.seq, event, delta.text, ids))
        return list(map(bool, await self._scripts.append(*rows, before=writes)))
