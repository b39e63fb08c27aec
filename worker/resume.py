"""Runs a job's request, or continues its answer if an earlier attempt was cut off."""

from collections.abc import Awaitable, Callable

from shared.errors import UnavailableError
from shared.jobs import Request
from shared.outcomes import HandedBack, Outcome
from shared.store.claims import Claim
from shared.store.log import Log
from worker.continuation import Continuation
from worker.engine.client import Engine, OnChoices

# Sends one request to the engine, and passes each chunk of its stream to the callback.
Send = Callable[[Request, OnChoices], Awaitable[Outcome]]


class Resumer:
    def __init__(self, log: Log, engine: Engine) -> None:
        self._log = log
        self._engine = engine

    async def answer(
        self, claim: Claim, request: Request, send: Send, publish: OnChoices
    ) -> Outcome:
        if not claim.has_sent:
            return await send(request, publish)
        try:
            sent = await self._log.sent(claim)
        except UnavailableError:
            sent = None
        if sent is None:
            return HandedBack("its log could not be read")
        continuation = Continuation(request, sent, publish)
        if not isinstance(plan := continuation.plan(), Request):
            return plan
        return continuation.conclude(await send(plan, continuation.add))
