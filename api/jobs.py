"""Submits, reads, cancels and subscribes to jobs. Every single job is submitted here."""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pydantic_core import from_json

from api.auth.api_keys import ApiKeyCache
from api.auth.caller import Caller
from api.auth.ssrf import SsrfGuard
from api.http.tracing_middleware import headers_for_engine
from api.model_registry import ModelRegistry
from api.validation import Source, ValidRequest, validate_request
from shared.errors import UnavailableError, no_such_job
from shared.models.event import EncodedEvent
from shared.models.job import Submission
from shared.models.owner import check_model_allowed
from shared.settings import ApiSettings
from shared.store.event_log import TruncationPoint
from shared.store.idempotency import Idempotency, KeyUse
from shared.store.new_jobs import NewJob, lane_for
from shared.store.partitions import Partitions
from stoker.wire.error import JobError
from stoker.wire.job import Job, Status

log = logging.getLogger(__name__)

# Seconds for which a proxied job and its events are kept at least, for a caller that reads slowly.
MIN_KEEP_PROXIED = 600.0


@dataclass
class JobService:
    """The operations behind the job routes, the WebSockets and the proxy."""

    partitions: Partitions
    models: ModelRegistry
    api_keys: ApiKeyCache
    ssrf_guard: SsrfGuard
    settings: ApiSettings
    # Names this process's lease. If the lease ends, the process's proxied jobs are cancelled.
    api_id: str = field(default_factory=lambda: secrets.token_hex(8))
    _grace_ends_at: float = math.inf

    async def submit(
        self,
        caller: Caller,
        submission: Submission,
        idempotency_key: str | None = None,
        *,
        source: Source = Source.JOB,
        runpod_form: str | None = None,
        run: str | None = None,
        max_wait: float | None = None,
        try_number: int | None = None,
    ) -> Job:
        """Validate the request, and queue it in Redis.

        `runpod_form`, `run` and `max_wait` are the fields of `NewJob`. `try_number` counts the
        client's tries with this idempotency key.
        """
        valid = validate_request(
            submission.input, submission.endpoint, source, caller.owner.name, self.settings
        )
        self.ssrf_guard.check(submission.webhook)
        allowed = caller.owner.limits.allow_model
        model = await self.models.resolve(valid.body.get("model"), allowed, source.field_prefix)
        check_model_allowed(model, allowed)
        given_priority = submission.priority if "priority" in submission.model_fields_set else None
        min_keep = MIN_KEEP_PROXIED if source is Source.PROXY else 0
        job = NewJob(
            request=valid.for_engine(model),
            model=model,
            size=valid.size,
            prefixes=valid.prefixes(model),
            run=run,
            lane=lane_for(valid.end_user),
            max_wait=max_wait,
            headers=headers_for_engine.get({}),
            owner=caller.owner,
            priority=caller.priority(given_priority, submission.priority),
            webhook=submission.webhook,
            runpod_form=runpod_form,
            timeout=submission.timeout,
            expires_in=submission.expires_in,
            metadata=submission.metadata,
            keep_job=max(self.settings.keep_jobs, min_keep),
            keep_events=max(self.settings.keep_events, min_keep),
            idempotency=_idempotency(idempotency_key, submission),
            api=self.api_id if source is Source.PROXY else None,
        )
        queued = await self._queue(job, valid, try_number)
        log.debug("%s is queued for %s at %s priority.", queued.id, model, job.priority)
        return queued

    async def retry(self, caller: Caller, job_id: str, idempotency_key: str | None) -> Job:
        """Queue an ended job's request again, for the same owner even if an admin asks."""
        owner = self.api_keys.owner((await self.get(caller, job_id)).owner)
        job = await self.partitions.of(job_id).jobs.for_retry(job_id, owner)
        # What the owner may send can have changed since the first submit.
        caller.check_priority(job.priority)
        check_model_allowed(job.model, owner.limits.allow_model)
        body, endpoint = from_json(job.request.body), job.request.endpoint
        valid = validate_request(body, endpoint, Source.JOB, owner.name, self.settings)
        copy = replace(
            job,
            size=valid.size,
            prefixes=valid.prefixes(job.model),
            lane=lane_for(valid.end_user),
            headers=headers_for_engine.get({}),
            idempotency=Idempotency(idempotency_key, job_id) if idempotency_key else None,
        )
        return await self._queue(copy, valid)

    async def _queue(
        self, job: NewJob, request: ValidRequest, try_number: int | None = None
    ) -> Job:
        """Submit the job to a partition. Jobs that can share a cached prefix go to the same one."""
        if self.partitions.is_single:
            return await self.partitions.first.jobs.submit(job)
        affinity = job.run or (str(request.conversation_hash(job.model)) if job.prefixes else None)
        if job.idempotency:
            key = KeyUse(job.owner.name, job.idempotency.key, try_number)
            store = await self.partitions.for_idempotency_key(key, affinity)
        else:
            store = await self.partitions.for_new_work(affinity)
        return await store.jobs.submit(job)

    async def get(self, caller: Caller, job_id: str) -> Job:
        """Another owner's job is a 404."""
        if caller.sees((job := await self.partitions.of(job_id).jobs.get(job_id)).owner):
            return job
        raise no_such_job(job_id)

    async def with_waiting_for(self, caller: Caller, job: Job) -> Job:
        """Fill in `waiting_for`, if the job is queued and no worker has its model loaded."""
        if job.status is Status.QUEUED:
            with suppress(UnavailableError):
                job.waiting_for = await self.models.why_not_loaded(job.model, caller.is_admin)
        return job

    async def cancel(self, caller: Caller, job_id: str) -> Job:
        job = await self.get(caller, job_id)
        return await self.partitions.of(job.id).jobs.cancel(job.id)

    def subscribe(
        self, job: Job, after: int, handled: set[TruncationPoint] | None = None
    ) -> AsyncGenerator[EncodedEvent | None]:
        """The job's events after the `seq` given, and None whenever a keep-alive is due."""
        return self.partitions.of(job.id).subscriptions.follow(job, after, handled=handled)

    async def wait(self, job: Job, seconds: float) -> Job:
        """The job as soon as it ends, or as it stands after `seconds`."""
        if not seconds or job.status.ended:
            return job
        # The job is already queued, so a Redis outage from here on must not look like a refusal.
        with suppress(UnavailableError):
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    return await self.partitions.of(job.id).subscriptions.wait_for_end(job)
            return await self.partitions.of(job.id).jobs.get(job.id)
        return job

    # Proxied jobs, which belong to requests on vLLM's own routes. Their callers cannot reconnect,
    # so their subscriptions outlast the start of a shutdown.

    def subscribe_to_events(self, proxied_job: Job) -> AsyncGenerator[EncodedEvent | None]:
        store = self.partitions.of(proxied_job.id)
        return store.subscriptions.follow(proxied_job, 0, is_proxied=True)

    async def subscribe_to_end(self, proxied_job: Job) -> Job:
        store = self.partitions.of(proxied_job.id)
        return await store.subscriptions.wait_for_end(proxied_job, is_proxied=True)

    async def can_progress(self, proxied_job: Job) -> bool:
        """Whether a worker serves the job's model, or has started it and may now be draining."""
        store = self.partitions.of(proxied_job.id)
        # On a Cluster, the workers may be known although this job's shard is down.
        if store.pubsub.is_connected and await self.models.is_served(proxied_job.model):
            return True
        return (await store.jobs.get(proxied_job.id)).status is not Status.QUEUED

    async def fail(self, proxied_job: Job, error: JobError) -> None:
        await self.partitions.of(proxied_job.id).jobs.fail(proxied_job.id, error)

    async def release(self, proxied_ids: Sequence[str], id_shown_to_caller: str) -> None:
        """Cancel the jobs that have not ended, and shorten the retention of the others."""
        keeps = self.settings.keep_jobs, self.settings.keep_events
        groups = self.partitions.grouped(proxied_ids)
        await asyncio.gather(
            *(store.jobs.release(ids, id_shown_to_caller, *keeps) for store, ids in groups)
        )

    # Shutdown.

    def begin_shutdown(self) -> None:
        """End the subscriptions that can resume on another API, and start the grace period."""
        self._grace_ends_at = time.monotonic() + self.settings.grace
        for store in self.partitions.all:
            store.subscriptions.close_subscribers()

    @property
    def is_closing(self) -> bool:
        return self._grace_ends_at < math.inf

    @property
    def is_grace_over(self) -> bool:
        return time.monotonic() >= self._grace_ends_at


def _idempotency(key: str | None, submission: Submission) -> Idempotency | None:
    if not key:
        return None
    fields = set(Submission.model_fields)  # A WebSocket's submission adds `ref`, which may differ.
    return Idempotency(key, submission.model_dump_json(include=fields, exclude_defaults=True))
