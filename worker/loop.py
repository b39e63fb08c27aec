"""The worker's main loop: claims as many jobs as the engine has capacity for, and runs each one.

Start reading at `_claim_jobs`, which is the loop, and `_run_job`, which is the life of one job.
"""

import asyncio
import logging
import math
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from shared.errors import StokerError, StoreError, UnavailableError
from shared.logs import RateLimitedLog
from shared.models.fleet import context_length
from shared.models.job import Request
from shared.models.outcome import Outcome, PermanentError, Requeued, Succeeded
from shared.store import Store
from shared.store.claims import Claim
from shared.store.partitions import Partitions
from shared.waiting import RETRY_DELAY, retry_until_available, wait_at_most
from stoker.wire.job import Priority
from worker.admission.controller import AdmissionController
from worker.admission.lora_turns import LoraTurns
from worker.arq_adapter import ArqAdapter
from worker.attempt import Attempt, AttemptDeps
from worker.claimer import Claimer
from worker.context_overflow import overflowed
from worker.quarantine import Quarantine
from worker.throughput import ThroughputMeter

log = logging.getLogger(__name__)

# The loop also runs this often without being woken: pub/sub may drop a notification, and a frozen
# engine produces no metrics sample.
POLL_SECONDS = 1.0
# How long a stopping worker waits for Redis to requeue its jobs. After that, its lease expires.
SHUTDOWN_SECONDS = 3.0
HEALTH_INTERVAL_SECONDS = 2.5

_WORKER_BUG = StokerError(500, "internal_error", "The worker failed on this job. See its log.")


class WorkerLoop:
    def __init__(
        self,
        worker_id: str,
        partitions: Partitions,
        deps: AttemptDeps,
        admission: AdmissionController,
        grace_seconds: float,
    ) -> None:
        self.id = worker_id
        self.attempts: dict[str, Attempt] = {}  # by job id
        self.throughput = ThroughputMeter()
        self.last_job_ended_at = self.last_interactive_ended_at = -math.inf
        self.answer_count = 0
        self.is_drained = False  # by an admin. The worker takes no jobs, but stays up.
        self._partitions = partitions
        self._deps = deps
        self._admission = admission
        self._arq = ArqAdapter(
            grace_seconds, self._fetch_record, self._run_job, self._fail_job, self._forget_job
        )
        self._quarantine = Quarantine()
        self._claimer = Claimer(worker_id, partitions, deps.monitor, admission, self._quarantine)
        self._wake = asyncio.Event()
        self._is_paused = False  # for a swap of models
        self._claiming = asyncio.Lock()
        self._max_sleep_seconds = POLL_SECONDS
        self._health_noted_at = -math.inf
        self._claim_errors = RateLimitedLog(log, "Claiming jobs")
        self._job_errors = RateLimitedLog(log, "Reading or finishing a job")

    @property
    def claims(self) -> list[Claim]:
        """The worker's claims: on running jobs, and on jobs that wait in quarantine."""
        running = (attempt.claim for attempt in self.attempts.values())
        return [*running, *self._quarantine.waiting.values()]

    @property
    def is_stopping(self) -> bool:
        """Whether the worker has been told to stop, and so claims no more jobs."""
        return self._arq.is_stopping

    @property
    def is_quarantining(self) -> bool:
        """Whether the quarantine is full, so that the worker claims no more candidates."""
        return not self._quarantine.free_candidate_slots

    @property
    def lora_turns(self) -> LoraTurns:
        return self._claimer.lora_turns

    async def run(self) -> None:
        """Claim and run jobs until a signal or `stop` ends the worker."""
        await self._arq.serve(self._claim_jobs(), SHUTDOWN_SECONDS)

    def stop(self) -> None:
        """Claim no more jobs, and stop when the running jobs or the grace period have ended."""
        self._arq.drain()

    async def pause(self) -> None:
        """Claim no jobs until `resume`. On return, `attempts` has every job that was claimed."""
        self._is_paused = True
        async with self._claiming:
            self._quarantine.waiting.clear()  # The next heartbeat requeues these jobs.

    def resume(self) -> None:
        self._is_paused = False
        self.wake()

    def requeue_background_jobs(self) -> None:
        """Abort the background jobs, except proxied streams, which may be unable to resume."""
        for attempt in self.attempts.values():
            is_proxied_stream = attempt.claim.is_proxied and attempt.deltas.chunk_count
            if attempt.claim.priority is not Priority.INTERACTIVE and not is_proxied_stream:
                attempt.abort_if_unanswered()

    def forget_recent_jobs(self) -> None:
        """Call this after a swap, since the recent jobs were for another model."""
        self.last_interactive_ended_at = -math.inf

    def wake(self) -> None:
        """Run the loop now, because there may be new jobs or free capacity."""
        self._wake.set()

    def note_new_job(self, store: Store) -> None:
        self._claimer.note_new_job(store)
        self.wake()

    def take_output_reports(self, claims: Iterable[Claim]) -> dict[Claim, int]:
        """The output so far of each of these answers that has grown much since the last call."""
        attempts = (self.attempts[each.job_id] for each in claims if each.job_id in self.attempts)
        return {each.claim: output for each in attempts if (output := each.usage.take_report())}

    def abort(self, claim_name: bytes) -> None:
        """Drop a job whose claim this worker has lost, as when the job is cancelled."""
        job_id = claim_name.decode().partition(" ")[2]
        if (attempt := self.attempts.get(job_id)) and attempt.claim.name == claim_name:
            attempt.abort()
        if (claim := self._quarantine.waiting.get(job_id)) and claim.name == claim_name:
            del self._quarantine.waiting[job_id]

    async def _claim_jobs(self) -> None:
        """Repeat until cancelled: wait, claim jobs and start them."""
        while True:
            await wait_at_most(self._max_sleep_seconds, self._wake)
            self._wake.clear()
            self._max_sleep_seconds = POLL_SECONDS
            try:
                may_claim = not (self.is_stopping or self.is_drained or self._is_paused)
                if may_claim and self._deps.monitor.ready:
                    async with self._claiming:
                        self._start(self._quarantine.release(await self._claim()))
                else:
                    self._quarantine.waiting.clear()  # The next heartbeat requeues these jobs.
                await self._note_health()
                await asyncio.sleep(0)  # Let other tasks run, even if the loop is woken at once.
            except UnavailableError:  # The heartbeat logs the outage.
                await asyncio.sleep(RETRY_DELAY)
            except StoreError as error:
                self._claim_errors.error(error)
                await asyncio.sleep(RETRY_DELAY)

    async def _claim(self) -> list[Claim]:
        result = await self._claimer.claim(lambda: self.claims)
        self._max_sleep_seconds = min(result.retry_after or POLL_SECONDS, POLL_SECONDS)
        if result.may_have_more:
            self.wake()
        for claim in result.claims:
            # arq keeps its tasks by job id, so an earlier attempt at the same job must exit first.
            # That is simpler than having the script skip the job, and keeps its place in the queue.
            if earlier := self.attempts.get(claim.job_id):
                earlier.abort()
                await self._arq.wait_for_exit(claim.job_id)
        return result.claims

    def _start(self, claims: list[Claim]) -> None:
        for claim in claims:
            self.attempts[claim.job_id] = Attempt(claim, self.id, self._deps)
            now = time.monotonic()
            self._admission.start(
                claim.job_id,
                claim.priority,
                claim.size,
                now,
                claim.is_streamed,
                is_newcomer=claim.is_newcomer,
            )
            self._arq.start(claim.job_id)  # arq reads the request, and then calls `_run_job`.
        if any(claim.priority is Priority.INTERACTIVE for claim in claims):
            self._preempt_jobs(for_newcomer=any(claim.is_newcomer for claim in claims))

    def _preempt_jobs(self, *, for_newcomer: bool) -> None:
        """Requeue jobs that block a new interactive job, unless they have streamed."""

        def can_restart(job_id: str) -> bool:
            return not self.attempts[job_id].deltas.chunk_count

        for job_id in self._admission.jobs_to_preempt(can_restart, time.monotonic(), for_newcomer):
            self.attempts[job_id].abort()
            self._free_capacity(job_id)

    async def _note_health(self) -> None:
        """Show `stoker worker --check` that the loop runs."""
        if time.monotonic() - self._health_noted_at > HEALTH_INTERVAL_SECONDS:
            self._health_noted_at = time.monotonic()
            with suppress(UnavailableError):  # The heartbeat logs the outage.
                await self._partitions.fleet.note_health(socket.gethostname())

    async def _fetch_record(self, job_id: str) -> bytes | None:
        return await self._partitions.of(job_id).claims.request(self.attempts[job_id].claim)

    async def _run_job(self, job_id: str, request: Request) -> None:
        """The life of one job, from its request to its outcome in Redis."""
        attempt = self.attempts[job_id]
        try:
            outcome = await attempt.run(request)
            self._free_capacity(job_id, outcome)  # The engine is refilled before Redis is told.
            await attempt.flush_deltas()  # `done` must be the last event in the job's log.
            await self._store_outcome(attempt, attempt.abort_outcome or outcome)
        except StoreError as error:
            await self._fail_job(job_id, error)
        except Exception:
            log.exception("%s failed because of an error in the worker.", job_id)
            await self._fail_job(job_id, _WORKER_BUG)

    def _free_capacity(self, job_id: str, outcome: Outcome | None = None) -> None:
        """Tell admission that the job has left the engine. A second call changes nothing."""
        now = time.monotonic()
        self._admission.end(job_id, now, answered=isinstance(outcome, Succeeded))
        if isinstance(outcome, Requeued) and not self.attempts[job_id].abort_outcome:
            self._admission.back_off(now)
        self.wake()

    async def _store_outcome(self, attempt: Attempt, outcome: Outcome) -> None:
        """Write the outcome to Redis. It waits out any outage, because an answer cost GPU time."""
        claim, deltas = attempt.claim, attempt.deltas
        length = context_length(self._deps.monitor.cards)
        exceeded_context = (
            length if overflowed(length, claim, outcome, deltas.chunk_count > 0) else 0
        )
        finish = partial(
            self._partitions.of(claim.job_id).claims.finish,
            claim,
            outcome,
            deltas.seq,
            exceeded_context,
            attempt.usage_without_answer(outcome),
        )
        attempt.trace.end(outcome if await retry_until_available(finish) else None)
        if isinstance(outcome, Succeeded):
            self.answer_count += 1
            self.throughput.note_answer(claim.model, attempt.trace.seconds, outcome.tokens[1])

    async def _fail_job(self, job_id: str, cause: StokerError) -> None:
        """Fail a job because of Stoker's own error. A retry would count as the engine's error."""
        if isinstance(cause, StoreError):
            self._job_errors.error(cause)
        try:
            await self._store_outcome(self.attempts[job_id], PermanentError(cause.error))
        except StoreError as error:  # The next heartbeat releases the claim.
            self._job_errors.error(error)

    def _forget_job(self, job_id: str) -> None:
        self._free_capacity(job_id)
        self._quarantine.end(job_id)
        self.last_job_ended_at = time.monotonic()
        if self.attempts.pop(job_id).claim.priority is Priority.INTERACTIVE:
            self.last_interactive_ended_at = self.last_job_ended_at
