"""The jobs behind one proxied request: submits them, gathers their answers, and releases them."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

from api import errors
from api.auth.caller import Caller
from api.jobs import JobService
from api.proxy.fan_out import FanOut, Subrequest
from api.proxy.joined_response import JoinedResponse
from api.validation import Source
from shared import Json
from shared.endpoints import ADAPTERS
from shared.errors import UnavailableError, invalid
from shared.models.job import Submission
from stoker.wire.endpoint import Endpoint
from stoker.wire.error import JobError
from stoker.wire.job import Job, Priority

# The API keeps a few hundred bytes for each sequence of a request until it has responded.
MAX_REQUEST_SEQUENCES = 250_000
# The most jobs of one request that are queued or running: enough to fill sixteen usual GPUs.
MAX_OPEN_JOBS = 4_096
# The limit is lower if each job repeats something large, such as a schema.
MAX_OPEN_BYTES = 64 << 20
# Seconds between checks for a shutdown or an outage.
CHECK_INTERVAL = 0.5
# A request that its key's rate or budget would hold for more seconds than this gets a 429.
MAX_LIMIT_WAIT = 30.0

# Follows one subrequest's job to its end, and returns the ended job.
Follow = Callable[[Job, Subrequest], Awaitable[Job]]

_CANCELLED = JobError.of(409, "cancelled", "The job was cancelled.")


class ProxiedRequest:
    """A request is one job, unless it holds a long list. Then each subrequest is a job."""

    def __init__(
        self,
        jobs: JobService,
        caller: Caller,
        endpoint: Endpoint,
        body: Json,
        priority: Priority | None,
    ) -> None:
        self.fan_out = FanOut(endpoint, body)
        if self.fan_out.is_split and self.fan_out.sequences > MAX_REQUEST_SEQUENCES:
            raise invalid(
                f"A request holds at most {MAX_REQUEST_SEQUENCES:,} sequences (prompts times `n`). "
                "Send shorter lists, or each prompt as a line to /v1/batches."
            )
        self.jobs = jobs
        self.is_streamed = ADAPTERS[endpoint].can_stream and body.get("stream") is True
        self.first_job_id = ""  # sent to the caller as X-Stoker-Job
        self.has_worker = True
        self._caller = caller
        self.endpoint = endpoint
        default = Priority.NORMAL if self.fan_out.is_split else Priority.INTERACTIVE
        self._priority = caller.priority(priority, default)
        self._subrequests = iter(self.fan_out)
        max_bytes = None if self.is_streamed else jobs.settings.max_reply
        self._response = JoinedResponse(self.fan_out, max_bytes)
        # The jobs that have not ended, oldest first.
        self._open: dict[str, tuple[Job, Subrequest]] = {}
        self._unreleased: dict[str, None] = {}  # ids, oldest first
        self._submitting: asyncio.Task[Job] | None = None

    async def submit(self) -> None:
        """Queue the request's job. For a long list, `gather` queues the other subrequests."""
        if self.fan_out.is_split:
            await asyncio.to_thread(self.fan_out.group_by_prefix)
        self.first_job_id = (await self._submit_shielded(next(self._subrequests))).id

    async def gather(self, follow: Follow) -> JoinedResponse:
        """Follow every job to its end, and submit the other subrequests as earlier ones end."""
        limit = min(MAX_OPEN_JOBS, MAX_OPEN_BYTES // (self.fan_out.repeated_bytes + 1) + 1)
        limit = min(limit, self._caller.owner.limits.max_queued or limit)
        free_places = asyncio.Semaphore(limit - 1)  # The first job already has a place.

        async def finish(job: Job, subrequest: Subrequest) -> None:
            self._add_answer(await follow(job, subrequest), subrequest)
            if job.id != self.first_job_id:  # Redis then never holds all answers of a long list.
                with suppress(UnavailableError):  # `cancel_and_release` tries again.
                    await self._release([job.id])
            free_places.release()

        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(finish(*self._open[self.first_job_id]))
                for subrequest in self._subrequests:
                    await free_places.acquire()
                    tasks.create_task(finish(await self._submit_shielded(subrequest), subrequest))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return self._response

    async def raise_on_shutdown_or_outage(self) -> NoReturn:
        """Raise if the API is stopping, or Redis or the model's workers are away for too long."""
        max_wait = self.jobs.settings.worker_wait
        last_served_at = time.monotonic()
        while True:
            await asyncio.sleep(CHECK_INTERVAL)
            if self.jobs.is_grace_over:
                raise errors.stopping()
            oldest = next((job for job, _ in self._open.values()), None)
            try:
                self.has_worker = not oldest or await self.jobs.can_progress(oldest)
            except UnavailableError:
                if time.monotonic() - last_served_at >= max_wait:
                    raise
                continue
            if self.has_worker:
                last_served_at = time.monotonic()
            elif oldest and time.monotonic() - last_served_at >= max_wait:
                cause = await self.jobs.models.load_error(oldest.model, self._caller.is_admin)
                raise errors.no_worker(oldest.model, max_wait, cause)

    async def cancel_and_release(self) -> None:
        """Cancel the jobs that have not ended, and shorten the retention of the others."""
        self._response.close()
        if self._submitting:
            await asyncio.gather(self._submitting, return_exceptions=True)
        while True:
            with suppress(UnavailableError):
                return await self._release(list(self._unreleased))
            if self.jobs.is_grace_over:  # The end of the API's lease cancels the jobs.
                return None
            await asyncio.sleep(CHECK_INTERVAL)

    def _add_answer(self, ended: Job, subrequest: Subrequest) -> None:
        """Not a coroutine, so that only one parsed answer is in memory at a time."""
        del self._open[ended.id]
        if ended.output is None:
            raise errors.ProxyFailedError(ended.error or _CANCELLED)
        self._response.add(subrequest, ended.output)

    async def _release(self, job_ids: list[str]) -> None:
        await self.jobs.release(job_ids, self.first_job_id)
        for job_id in job_ids:
            del self._unreleased[job_id]

    async def _submit_shielded(self, subrequest: Subrequest) -> Job:
        """Without the shield, a disconnect could leave a job behind whose id is never known."""
        self._submitting = asyncio.create_task(self._submit(subrequest))
        return await asyncio.shield(self._submitting)

    async def _submit(self, subrequest: Subrequest) -> Job:
        submission = Submission.model_construct(
            input=subrequest.body, endpoint=self.endpoint, priority=self._priority
        )
        # Only the first subrequest may be refused for a token limit, so no answer is wasted.
        max_wait = None if self.first_job_id else MAX_LIMIT_WAIT
        job = await self.jobs.submit(
            self._caller, submission, source=Source.PROXY, run=subrequest.run, max_wait=max_wait
        )
        self._open[job.id], self._unreleased[job.id] = (job, subrequest), None
        return job
