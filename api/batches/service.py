"""Creates, reads, changes, cancels and retries batches. The reconciler then runs them."""

import math
from dataclasses import dataclass
from itertools import islice

from api.auth.api_keys import ApiKeyCache
from api.auth.caller import Caller
from api.auth.ssrf import SsrfGuard
from api.batches.lines import Line, read_line
from api.batches.retry import unanswered_lines, why_not_retryable
from api.files.service import FileService
from api.files.upload import ByteStream
from shared.errors import StokerError, invalid
from shared.models.batch import BatchChange, BatchOptions, no_such_batch
from shared.models.file import Expiry, Purpose
from shared.models.owner import Owner
from shared.settings import ApiSettings
from shared.store.batch_records import BatchRecord
from shared.store.idempotency import Idempotency, KeyUse, conflict
from shared.store.partitions import Partitions
from shared.store.records import MICROSECONDS
from stoker.wire.batch import Batch
from stoker.wire.endpoint import Endpoint

# A batch that names no `endpoint` shows that of its first valid line, among this many.
LINES_SEARCHED_FOR_ENDPOINT = 100


@dataclass(frozen=True)
class BatchService:
    """The operations behind the batch routes. Each `key` is the caller's idempotency key."""

    partitions: Partitions
    files: FileService
    api_keys: ApiKeyCache
    ssrf_guard: SsrfGuard
    settings: ApiSettings

    async def create_from_file(
        self, caller: Caller, file_id: str, options: BatchOptions, key: str | None
    ) -> Batch:
        caller.check_priority(options.priority)
        self.ssrf_guard.check(options.webhook)
        if (await self.files.get(caller, file_id)).purpose is not Purpose.INPUT:
            raise invalid(f"{file_id} holds results, and not requests.", "input_file_id")
        if key and not self.partitions.is_single:
            await self._refuse_key_of_another_file(caller.owner, file_id, key)
        return await self._create(caller.owner, file_id, options, key, content_id=file_id)

    async def create_from_upload(
        self,
        owner: Owner,
        lines: ByteStream,
        options: BatchOptions,
        key: str | None,
        try_number: int | None = None,
    ) -> Batch:
        self.ssrf_guard.check(options.webhook)
        # A batch is kept with its input file, so the key picks the file's partition.
        if key:
            use = KeyUse(owner.name, key, try_number, is_batch=True)
            store = await self.partitions.for_idempotency_key(use)
        else:
            store = await self.partitions.for_new_work()
        async with self.files.receiving(owner, lines, store) as upload:
            await self.files.publish(upload, "batch_input.jsonl")
            batch = await self._create(owner, upload.id, options, key, content_id=upload.sha256)
            if batch.input_file_id != upload.id:  # The idempotency key has found an earlier batch.
                await store.files.delete(upload.id)
        return batch

    async def get(self, caller: Caller, batch_id: str) -> BatchRecord:
        """Another owner's batch is a 404."""
        if caller.sees((batch := await self.partitions.of(batch_id).batches.get(batch_id)).owner):
            return batch
        raise no_such_batch(batch_id)

    async def cancel(self, caller: Caller, batch_id: str) -> Batch:
        batch = await self.get(caller, batch_id)
        return await self.partitions.of(batch.id).batches.cancel(batch.id)

    async def set_paused(self, caller: Caller, batch_id: str, *, is_paused: bool) -> Batch:
        batch = await self.get(caller, batch_id)
        return await self.partitions.of(batch.id).batches.change(batch.id, BatchChange(), is_paused)

    async def change(self, caller: Caller, batch: BatchRecord, change: BatchChange) -> Batch:
        if change.priority:
            caller.check_priority(change.priority)
        return await self.partitions.of(batch.id).batches.change(batch.id, change)

    async def retry(self, caller: Caller, batch_id: str, key: str | None) -> Batch:
        """A new batch of the lines that did not succeed, for the same owner if an admin asks."""
        earlier = await self.get(caller, batch_id)
        if reason := why_not_retryable(earlier):
            raise StokerError(409, "not_retryable", reason)
        options = BatchOptions(
            name=earlier.name,
            priority=caller.priority(None, earlier.priority),
            endpoint=earlier.only_endpoint,
            completion_window=earlier.completion_window,
            model=earlier.default_model,
            metadata=earlier.metadata,
            webhook=earlier.webhook_url,
            output_expires_after=Expiry(seconds=math.ceil(earlier.keep_results / MICROSECONDS)),
        )
        owner = self.api_keys.owner(earlier.owner)
        lines = unanswered_lines(earlier, self.files)
        return await self.create_from_upload(owner, lines, options, key)

    async def _create(
        self, owner: Owner, file_id: str, options: BatchOptions, key: str | None, content_id: str
    ) -> Batch:
        fingerprint = f"{content_id} {options.model_dump_json(exclude_defaults=True)}"
        idempotency = Idempotency(key, fingerprint) if key else None
        endpoint = options.endpoint or await self._first_endpoint(file_id)
        batches, keep = self.partitions.of(file_id).batches, self.settings.keep_files
        return await batches.create(owner, file_id, options, endpoint, keep, idempotency)

    async def _refuse_key_of_another_file(self, owner: Owner, file_id: str, key: str) -> None:
        """The file's own partition checks the key again, as it creates the batch."""
        store = await self.partitions.that_has_seen(KeyUse(owner.name, key, is_batch=True))
        if store and store is not self.partitions.of(file_id):
            raise conflict("a batch of another file")

    async def _first_endpoint(self, file_id: str) -> Endpoint:
        raw_lines = filter(bytes.strip, await self.files.lines_after(file_id, 0))
        lines = map(read_line, islice(raw_lines, LINES_SEARCHED_FOR_ENDPOINT))
        return next((line.endpoint for line in lines if isinstance(line, Line)), Endpoint.CHAT)
