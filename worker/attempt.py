"""One attempt at a job: sends its request to the engine, and returns the outcome."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from shared import Json
from shared.models.job import Request
from shared.models.outcome import Outcome, PartialUsage, PermanentError, Requeued, Succeeded
from shared.spans import Tracer
from shared.store.claims import Claim
from stoker.wire.error import JobError
from worker import blame
from worker.attempt_trace import AttemptTrace
from worker.attempt_usage import AttemptUsage
from worker.engine import errors
from worker.engine.breaker import CircuitBreaker
from worker.engine.client import Engine
from worker.engine.monitor import Monitor
from worker.engine.probes import Route
from worker.engine.streams import OPENING_CHUNKS, OnChoices
from worker.publisher import DeltaBuffer, Publisher
from worker.resume.resumer import Resumer

_ABORTED = Requeued("the attempt was aborted")


@dataclass(frozen=True, slots=True)
class AttemptDeps:
    """The parts of the worker that every attempt uses."""

    engine: Engine
    monitor: Monitor
    breaker: CircuitBreaker
    publisher: Publisher
    resumer: Resumer
    tracer: Tracer | None


class Attempt:
    def __init__(self, claim: Claim, worker_id: str, deps: AttemptDeps) -> None:
        self.claim = claim
        self.trace = AttemptTrace(claim, worker_id, deps.tracer)
        self.usage = AttemptUsage(claim, deps.monitor.stats)
        self.deltas = DeltaBuffer(claim, on_refused=self.abort)
        self.abort_outcome: Outcome | None = None  # If set, it replaces the outcome of `run`.
        self._deps = deps
        self._task: asyncio.Task[object] | None = None  # set only while `run` can be cancelled
        self._deadline: asyncio.Timeout | None = None
        self.heard_at = time.monotonic()  # when the request was sent, or its last chunk arrived

    async def run(self, request: Request) -> Outcome:
        """Run the request. Returns when the engine is done, even if some deltas are unsent."""
        if self.abort_outcome:
            return self.abort_outcome
        self._task = task = asyncio.current_task()
        assert task
        try:
            async with asyncio.timeout(self.claim.timeout) as self._deadline:
                return await self._deps.resumer.run(self.claim, request, self._send, self._publish)
        except TimeoutError:
            message = f"The job ran for longer than its `timeout` of {self.claim.timeout:g} s."
            return PermanentError(JobError.of(504, "timeout", message))
        except asyncio.CancelledError:
            # `abort` or a shutdown has cancelled the request. The task goes on, to requeue the job.
            task.uncancel()
            self.abort_outcome = self.abort_outcome or _ABORTED
            return self.abort_outcome
        finally:
            self._task = None

    async def flush_deltas(self) -> None:
        """Wait until all deltas are in the job's event log, unless the attempt was aborted."""
        if not self.abort_outcome:
            await self.deltas.flushed.wait()

    def usage_without_answer(self, outcome: Outcome) -> PartialUsage | None:
        """The tokens that the engine has spent, or None if it has refused or failed the request."""
        has_timed_out = isinstance(outcome, PermanentError) and outcome.error.code == "timeout"
        was_cut_short = self.abort_outcome or has_timed_out or self.deltas.chunk_count
        return self.usage.so_far() if was_cut_short else None

    def abort(self, outcome: Outcome = _ABORTED) -> None:
        """Cancel the request: the claim is lost, a delta was refused, or the job is preempted."""
        if not self.abort_outcome:
            self.abort_outcome = outcome
            if self._task:
                self._task.cancel()

    def abort_if_unanswered(self) -> None:
        """Abort because the engine is needed for another model. A complete answer is kept."""
        if self._task:
            self.abort()

    def give_up(self) -> None:
        """Abort because the engine is hung, gone or asleep. A complete answer is kept."""
        if self._task:
            self.abort(self._judge_lost_engine(may_have_crashed=True))

    def _publish(
        self, choices: list[Json], envelope: Json, usage: Json | None, token_ids: str
    ) -> None:
        self._note_output()
        self.usage.note_chunks(len(choices), usage or envelope.get("usage"))
        self.deltas.add(choices, envelope, usage, token_ids)

    def _publish_events(self, events: list[Json], text: str) -> None:
        self._note_output()
        self.usage.note_events(events)
        self.deltas.add_events(events, text)

    def _note_output(self) -> None:
        self.heard_at = time.monotonic()
        if not self.deltas.chunk_count:
            self.trace.note_first_token()
        self._deps.publisher.schedule(self.deltas)

    async def _send(self, request: Request, on_choices: OnChoices) -> Outcome:
        """Send a request, and once more if worker/blame.py says so and nothing has been streamed.

        A failure that is the engine's fault is returned as `Requeued` or `Crashed`.
        """
        chunks_before = self.deltas.chunk_count
        outcome = await self._send_once(request, on_choices)
        if blame.should_resend_once(outcome) and self.deltas.chunk_count == chunks_before:
            return await self._send_once(request, on_choices)
        return outcome

    async def _send_once(self, request: Request, on_choices: OnChoices) -> Outcome:
        monitor, route = self._deps.monitor, Route(request.endpoint, request.stream)
        aborts_before, sent_at = monitor.aborts, time.monotonic()
        self.heard_at = sent_at
        self.usage.note_sent()
        engine, headers = self._deps.engine, self.trace.headers
        outcome = await engine.answer(request, on_choices, self._publish_events, headers)
        if isinstance(outcome, Succeeded):
            self._deps.breaker.record_success(route)
            # On some routes, an answer that vLLM has aborted looks complete.
            must_check = outcome.may_hide_abort and aborts_before is not None
            if must_check and await monitor.count_aborts() != aborts_before:
                outcome = errors.ABORTED
            elif outcome.last_events:
                self._publish_events(list(outcome.last_events), "")
        if not blame.needs_probe(outcome):
            return outcome
        with self._deadline_paused():
            return await self._assign_blame(outcome, route, sent_at)

    async def _assign_blame(self, failure: Outcome, route: Route, sent_at: float) -> Outcome:
        """Gather the evidence that worker/blame.py asks for, and return its verdict."""
        timeout = blame.probe_timeout(time.monotonic() - self.heard_at)
        if blame.needs_health_check(failure, route.stream):
            await self._deps.monitor.is_still_up()
        if self._is_engine_available():
            health = await self._deps.breaker.check(route, sent_at, timeout)
            if self._is_engine_available():  # It may have gone down during the probe.
                return blame.judge(failure, health)
        return self._judge_lost_engine(blame.may_be_crash(failure, route.stream))

    def _is_engine_available(self) -> bool:
        monitor = self._deps.monitor
        return monitor.is_up and not monitor.is_asleep and self.claim.model in monitor.models

    def _judge_lost_engine(self, may_have_crashed: bool) -> Outcome:
        was_streaming = self.deltas.chunk_count > OPENING_CHUNKS
        is_asleep = self._deps.monitor.is_asleep
        return blame.judge_lost_engine(may_have_crashed, is_asleep, was_streaming)

    @contextmanager
    def _deadline_paused(self) -> Iterator[None]:
        """Stop the clock of the job's `timeout`, which does not include waiting for a probe."""
        assert self._deadline
        clock = asyncio.get_running_loop().time
        remaining = (self._deadline.when() or 0) - clock()
        self._deadline.reschedule(None)
        yield
        self._deadline.reschedule(clock() + remaining)
