"""Reads a batch's error results, to tell failed lines from lines not run, and to say why.

An error file can hold millions of lines. A request therefore reads for a short time only, and the
next request to the same API goes on from there.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import orjson
from pydantic import BaseModel

from api.batches.flush import FLUSH_BYTES
from api.batches.result_format import encode
from api.batches.results import READ_SIZE
from api.dashboard.causes import Cause, Causes
from api.files.service import FileLostError, FileService, lines_of
from api.object_storage import StorageError
from shared.errors import StokerError
from shared.store.batch_records import BatchRecord
from shared.store.partitions import Partitions
from stoker.wire.batch import Batch, BatchStatus

MAX_BATCHES_CACHED = 200
# Seconds after which a request starts no further read.
READ_SECONDS = 0.2

_STOPPED = (BatchStatus.CANCELLING, BatchStatus.CANCELLED, BatchStatus.EXPIRED, BatchStatus.FAILED)

ScanState = Literal["complete", "partial", "unavailable"]


class BatchReport(BaseModel):
    batch: Batch
    answered: int
    failed: int  # Unless `error_scan` is "complete", this includes the lines that were not run.
    not_run: int = 0
    error_scan: ScanState = "complete"
    models: list[str] = []  # all that its lines use
    causes: list[Cause] = []


@dataclass
class _ErrorScan:
    """How far one batch's errors have been read, and what was found."""

    causes: Causes = field(default_factory=Causes)
    after: int = 0  # the `seq` up to which the errors have been read
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def reset(self) -> None:
        self.causes, self.after = Causes(), 0


class BatchReports:
    def __init__(self, partitions: Partitions, files: FileService) -> None:
        self._partitions = partitions
        self._files = files
        self._scans: OrderedDict[str, _ErrorScan] = OrderedDict()

    async def counts(self, batches: Sequence[Batch]) -> list[BatchReport]:
        """Reports without causes. Only a stopped batch has lines not run, so no other is scanned.

        A batch that has been erased since it was listed is left out.
        """
        deadline, reports = time.monotonic() + READ_SECONDS, []
        for batch in filter(None, await asyncio.gather(*map(self._record_of, batches))):
            if batch.status in _STOPPED:
                report = await self._report(batch, deadline)
                reports.append(report.model_copy(update={"causes": []}))
            else:
                reports.append(_unscanned_report(batch))
        return reports

    async def with_causes(self, batch: BatchRecord) -> BatchReport:
        return await self._report(batch, time.monotonic() + READ_SECONDS)

    async def _record_of(self, batch: Batch) -> BatchRecord | None:
        try:
            return await self._partitions.of(batch.id).batches.get(batch.id)
        except StokerError as failure:
            if failure.error.code != "batch_not_found":
                raise
            return None

    async def _report(self, batch: BatchRecord, deadline: float) -> BatchReport:
        scan = self._scans.setdefault(batch.id, _ErrorScan())
        self._scans.move_to_end(batch.id)
        if len(self._scans) > MAX_BATCHES_CACHED:
            self._scans.popitem(last=False)
        report = _unscanned_report(batch)
        async with scan.lock:
            report.error_scan = await self._continue_scan(batch, scan, deadline)
        report.causes = scan.causes.most_common()
        if report.error_scan == "complete":
            # A batch that failed has no result for the lines that it never reached.
            unreached = max(0, batch.total - batch.last_seq) if batch.status.ended else 0
            report.failed, report.not_run = scan.causes.failed, scan.causes.not_run + unreached
        return report

    async def _continue_scan(
        self, batch: BatchRecord, scan: _ErrorScan, deadline: float
    ) -> ScanState:
        """Read the errors that `scan` lacks, until the deadline."""
        has_error_file = batch.status.ended and batch.failed
        files = self._partitions.of(batch.id).files
        if has_error_file and not await files.exists(batch.error_file_id):
            scan.reset()  # Messages and custom_ids must not outlive a deleted or expired file.
            return "unavailable"
        while scan.causes.failed + scan.causes.not_run < batch.failed:
            if scan.after >= batch.last_seq:
                scan.reset()  # The file was purged during the scan.
                return "unavailable"
            if time.monotonic() >= deadline:
                return "partial"
            try:
                results, end = await self._read_errors(batch, scan.after)
            except (FileLostError, StorageError):
                return "unavailable"
            if end == scan.after:
                return "partial"  # The results have been flushed since `batch` was read.
            for result in map(orjson.loads, results):
                if result["seq"] > scan.after:
                    scan.causes.add(result)
            scan.after = end
        return "complete"

    async def _read_errors(self, batch: BatchRecord, after: int) -> tuple[list[bytes], int]:
        """The next error results, and the `seq` that they reach. The output file is not read."""
        if after >= batch.flushed:
            window = self._partitions.of(batch.id).batch_window
            results = await window.read_results(batch.id, after, READ_SIZE, FLUSH_BYTES)
            return [encode(each) for each in results if each.error], after + len(results)
        if part := await self._partitions.of(batch.id).files.part_after(batch.error_file_id, after):
            return lines_of(await self._files.read(batch.error_file_id, part)), part.end
        return [], batch.flushed


def _unscanned_report(batch: BatchRecord) -> BatchReport:
    return BatchReport(
        batch=batch.as_batch(),
        answered=batch.completed,
        failed=batch.failed,
        models=sorted(set(batch.models.values())),
    )
