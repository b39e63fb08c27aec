"""One run of one job on the engine."""

import asyncio
import logging
import time
from dataclasses import dataclass
from functools import partial

from shared.errors import JobError
from shared.jobs import Priority, Request
from shared.outcomes import Answered, Crashed, Failed, Faulted, HandedBack, Outcome
from shared.store.claims import Claim
from worker.engine.client import Engine, OnChoices
from worker.engine.monitor import Monitor
from worker.publisher import OPENING_CHUNKS, Publisher, Stream
from worker.quarantine import GROUPED
from worker.resume import Resumer

log = logging.getLogger(__name__)

_ABORTED = HandedBack("it was aborted")


@dataclass(frozen=True, slots=True)
class Means:
    """What all of a worker's attempts work with."""

    engine: Engine
    monitor: Monitor
    publisher: Publisher
    resumer: Resumer


class Attempt:
    def __init__(self, claim: Claim, means: Means) -> None:
        self.claim = claim
        self.stream = Stream(claim, on_refused=self.abort)
        self.outcome: Outcome | None = None
        self.aborted = False
        self._means = means
        self._task: asyncio.Task[object] | None = None
        self._began_at = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began_at

    async def run(self, request: Request) -> Outcome:
        """Returns as soon as the engine is done. The last deltas may still be on their way."""
        if self.aborted:
            return _ABORTED
        self._task = asyncio.current_task()
        publish = partial(self._means.publisher.publish, self.stream)
        try:
            async with asyncio.timeout(self.claim.timeout):
                return await self._means.resumer.answer(self.claim, request, self._ask, publish)
        except TimeoutError:
            message = f"The job ran for longer than its `timeout` of {self.claim.timeout:g} s."
            return Failed(JobError.of(504, "timeout", message))
        finally:
            self._task = None

    async def conclude(self, outcome: Outcome) -> None:
        """Settle on an outcome once every delta is in the log, so that `done` comes last."""
        await self.stream.sent.wait()
        self.outcome = _ABORTED if self.aborted else outcome

    def abort(self) -> None:
        """Free the engine of this job: its claim is lost, its log has a hole, or it gives way."""
        self.aborted = True
        if self._task:
            self._task.cancel()

    def give_up(self) -> None:
        """The engine hangs. An answer that is already whole is kept."""
        if self._task and not self.aborted:
            self.outcome = self._crashed()
            self.abort()

    def report(self, outcome: Outcome | None) -> None:
        """Log the outcome that the store has accepted, but no message that may quote the prompt."""
        job_id = self.claim.job_id
        # Bulk work would drown everything else.
        level = logging.DEBUG if self.claim.priority is Priority.BULK else logging.INFO
        match outcome:
            case Answered(tokens=(read, written)):
                message = "%s succeeded in %.2f s, with %d tokens in and %d out."
                log.log(level, message, job_id, self.seconds, read, written)
            case Failed(error):
                log.log(level, "%s failed with %d (%s).", job_id, error.status, error.code)
            case Faulted(cause=cause):
                log.warning("%s: an attempt failed. %s", job_id, cause)
            case Crashed() if self.claim.suspicion >= GROUPED:
                log.warning("%s has met yet another crash, and may be the cause.", job_id)
            case Crashed():
                log.log(level, "%s has lost its engine.", job_id)
            case None:
                log.log(level, "%s was cancelled, or taken from this worker.", job_id)
            case HandedBack(reason):
                log.debug("%s goes back to the queue: %s.", job_id, reason)

    async def _ask(self, request: Request, publish: OnChoices) -> Outcome:
        """A failure is the job's own only if the engine is still there, and has the model."""
        outcome = await self._means.engine.answer(request, publish)
        is_unknown = isinstance(outcome, Failed) and outcome.error.status == 404
        # vLLM 0.7 tells a stream of its own death with a 400.
        may_be_a_death = isinstance(outcome, Faulted | Failed if request.stream else Faulted)
        if not (is_unknown or may_be_a_death):
            return outcome
        monitor = self._means.monitor
        if await monitor.is_still_up() and self.claim.model in monitor.models:
            return outcome
        return HandedBack("the engine has changed its model") if is_unknown else self._crashed()

    def _crashed(self) -> Crashed:
        return Crashed(was_streaming=self.stream.chunks > OPENING_CHUNKS)
