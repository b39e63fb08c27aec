"""One run of one job on the engine."""

import asyncio
from functools import partial

from shared.errors import JobError
from shared.jobs import Request
from shared.outcomes import Failed, HandedBack, Outcome
from shared.store.claims import Claim
from worker.engine.client import Engine
from worker.publisher import Publisher, Stream

_ABORTED = HandedBack("it was aborted")


class Attempt:
    def __init__(self, claim: Claim, engine: Engine, publisher: Publisher) -> None:
        self.claim = claim
        self.outcome: Outcome | None = None
        self._engine = engine
        self._publisher = publisher
        self._stream = Stream(claim, on_refused=self.abort)
        self._task: asyncio.Task[object] | None = None
        self.aborted = False

    @property
    def has_streamed(self) -> bool:
        return self._stream.chunks > 0

    async def run(self, request: Request) -> Outcome:
        """Returns as soon as the engine is done. The last deltas may still be on their way."""
        if self.aborted:
            return _ABORTED
        self._task = asyncio.current_task()
        on_choices = partial(self._publisher.publish, self._stream)
        try:
            async with asyncio.timeout(self.claim.timeout):
                return await self._engine.answer(request, on_choices)
        except TimeoutError:
            message = f"The job ran for longer than its `timeout` of {self.claim.timeout:g} s."
            return Failed(JobError.of(504, "timeout", message))
        finally:
            self._task = None

    async def conclude(self, outcome: Outcome) -> None:
        """Settle on an outcome once every delta is in the log, so that `done` comes last."""
        await self._stream.sent.wait()
        self.outcome = _ABORTED if self.aborted else outcome

    def abort(self) -> None:
        """Free the engine of this job: its claim is lost, its log has a hole, or it gives way."""
        self.aborted = True
        if self._task:
            self._task.cancel()
