"""Runs a job's request, or resumes its answer if an earlier attempt was interrupted.

There are three ways to resume, tried in this order:

1. Continue from the recorded token ids, if that is exact (plan.py, continuation.py).
2. Replay the request from the start, and skip the text that was already sent (replay.py).
3. Start over, if the replay diverges. Subscribers then get a `reset` event.
"""

import logging
from collections.abc import Awaitable, Callable

from shared import Json
from shared.errors import UnavailableError
from shared.models.job import Request
from shared.models.outcome import Outcome, PermanentError, Requeued, Restarted, Succeeded
from shared.store.claims import Claim
from shared.store.partitions import Partitions
from worker import blame
from worker.engine.client import Engine
from worker.engine.inspection import InspectionError, Inspector
from worker.engine.streams import OnChoices
from worker.resume import token_ids
from worker.resume.continuation import Continuation, as_succeeded
from worker.resume.plan import InexactError, Plan, plan_continuation
from worker.resume.replay import Replay
from worker.resume.sent_answer import MismatchError, SentAnswer
from worker.resume.token_ids import Publish, TokenRecord, TokenRecorder

log = logging.getLogger(__name__)

# Sends one request to the engine, and passes each chunk of its stream to the callback.
Send = Callable[[Request, OnChoices], Awaitable[Outcome]]


class Resumer:
    def __init__(self, partitions: Partitions, engine: Engine) -> None:
        self._partitions = partitions
        self._inspector = Inspector(engine.http)

    async def run(self, claim: Claim, request: Request, send: Send, publish: Publish) -> Outcome:
        if not request.can_continue:
            return await send(request, _without_token_ids(publish))
        if not claim.has_deltas:
            return await _send_recording(request, send, publish)
        try:
            event_log = self._partitions.of(claim.job_id).event_log
            deltas = await event_log.sent_deltas(claim)
            record = TokenRecord.parse(await event_log.token_ids(claim.job_id))
        except UnavailableError:  # The heartbeat logs the outage.
            deltas = None
        if deltas is None:
            return Requeued("its event log could not be read")

        sent = SentAnswer(request.endpoint, deltas)
        if not sent.is_resumable:
            return Restarted()
        if sent.is_finished:
            return as_succeeded(sent.answer.response() | {"usage": sent.usage})
        try:
            plan = await plan_continuation(request, sent, record, self._inspector)
            return await _continue(request, sent, plan, send, publish)
        except (InexactError, InspectionError) as cause:
            log.info("%s is replayed from its start: %s.", claim.job_id, cause)
        try:
            return await _send_recording(
                request, send, _choice_by_choice(Replay(sent.text, publish).add)
            )
        except MismatchError:
            return Restarted()


async def _continue(
    request: Request, sent: SentAnswer, plan: Plan, send: Send, publish: Publish
) -> Outcome:
    """Run the plan. Raises `InexactError` if it fails before any new text has been published."""
    continuation = Continuation(request.endpoint, sent, plan, publish)
    try:
        add = _choice_by_choice(continuation.add)
        outcome = await _send_recording(plan.request, send, add, continuation.recorder)
    except MismatchError:
        outcome = Restarted()
    if isinstance(outcome, Succeeded):
        return continuation.whole_answer(outcome)
    # Stoker built this request, not the job's owner, so a refusal must not fail the job.
    is_refused = isinstance(outcome, PermanentError | Restarted)
    if (is_refused or blame.may_be_refusal(outcome)) and not continuation.has_published:
        raise InexactError("the engine did not continue it")
    return Restarted() if is_refused else outcome


def _without_token_ids(publish: Publish) -> OnChoices:
    return lambda choices, envelope, usage: publish(choices, envelope, usage, "")


def _choice_by_choice(publish: Publish) -> Publish:
    """Wrap `publish` so that it gets one choice a call. A read can bring several tokens at once."""

    def publish_each(choices: list[Json], envelope: Json, usage: Json | None, ids: str) -> None:
        for number, choice in enumerate(choices, 1):
            publish([choice], envelope, usage, ids if number == len(choices) else "")

    return publish_each


async def _send_recording(
    request: Request, send: Send, publish: Publish, recorder: TokenRecorder | None = None
) -> Outcome:
    """Send the request, and publish each chunk with its token ids moved into the token record."""
    take_ids = (recorder or TokenRecorder(is_continuation=False)).take

    def on_choices(choices: list[Json], envelope: Json, usage: Json | None) -> None:
        ids = take_ids(choices, envelope)
        if not token_ids.carries_only_ids(choices):
            publish(choices, envelope, usage, ids)

    return token_ids.without_ids(await send(token_ids.asking_for_ids(request), on_choices))
