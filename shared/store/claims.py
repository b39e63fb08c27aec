"""A worker's operations on jobs: claim them, and finish them."""

import asyncio
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shared.models import outcome as outcomes
from shared.models.job import Capacity, Size
from shared.models.outcome import Outcome, PartialUsage
from shared.models.owner import ANONYMOUS
from shared.store import keys
from shared.store.connection import Connection
from shared.store.constants import MIN_PLACEMENT_DELAY_SECONDS
from shared.store.endings import Ending, EndingWriter
from shared.store.pubsub import Listener, Listening, PubSub, Wake
from shared.store.records import MICROSECONDS, as_headers, microseconds
from shared.store.repository import Repository
from stoker.wire.job import Priority

# In seconds. The lease is short enough that a dead worker's jobs move within ten seconds, and long
# enough for a worker to miss three heartbeats.
LEASE = 5.0
HEARTBEAT_INTERVAL = 1.0
# The most jobs that one script call claims, so that it blocks Redis for only a few milliseconds.
MAX_CLAIM = 128


@dataclass(frozen=True, slots=True)
class Claim:
    job_id: str
    token: str  # random; scripts refuse writes that do not carry the job's current token
    model: str
    priority: Priority
    size: Size  # without the prompt tokens that the engine is thought to have cached
    timeout: float
    seq: int  # the number of this attempt's `started` event
    has_deltas: bool  # whether an earlier attempt left deltas to continue from
    crash_count: int  # how many engines have died while running the job
    is_streamed: bool = False
    owner: str = ANONYMOUS
    waited: float = 0.0  # seconds from the job's submission to this claim
    # The caller's headers, for vLLM.
    headers: Mapping[str, str] = field(default_factory=dict, compare=False)
    is_batch_line: bool = False
    is_newcomer: bool = False  # See `Capacity`.
    is_proxied: bool = False
    worker: str = ""
    # None if the request is large. `Claims.request` then fetches the request.
    request: bytes | None = field(default=None, compare=False, repr=False)

    @property
    def name(self) -> bytes:
        """How the scripts identify this claim when they tell a worker that it is lost."""
        return f"{self.token} {self.job_id}".encode()


@dataclass(frozen=True, slots=True)
class ClaimReply:
    claims: list[Claim]
    # Seconds until a job that is reserved or held may be claimed, if there is one.
    retry_after: float | None
    # On a Cluster only: the tokens charged for these claims, the highest priority that still has
    # jobs for this worker, and the total weight of their owners.
    charged: float = 0
    top_priority: Priority | None = None
    weight: float = 1


class Claims(Repository):
    def __init__(self, connection: Connection, pubsub: PubSub) -> None:
        super().__init__(connection, pubsub)
        self._endings = EndingWriter(connection.scripts)

    @property
    def unstored_outcomes(self) -> int:
        """How many calls of `finish` in this process wait for Redis."""
        return self._endings.pending_count

    def on_work(self, model: str, worker_id: str, wake: Wake) -> Listening:
        """Call `wake` when a job is queued for the model. A long queue sends no notification.

        If the job is placed with another worker, the call comes later, since a claim that finds
        nothing would only delay that worker's claim.
        """

        def listener(placed_with: bytes) -> None:
            if placed_with.decode() in ("", worker_id):
                wake()
            else:
                asyncio.get_running_loop().call_later(MIN_PLACEMENT_DELAY_SECONDS, wake)

        return self._pubsub.listen(keys.WORK_CHANNEL(model), listener)

    def on_lost(self, worker: str, abort: Listener) -> Listening:
        """Call `abort` with the `Claim.name` of each of the worker's jobs that is cancelled."""
        return self._pubsub.listen(keys.ABORT_CHANNEL(worker), abort)

    async def claim(
        self,
        worker: str,
        models: Sequence[str],
        capacity: Capacity,
        jobs_claimed: int,
        lowest_priority: Priority | None = None,
    ) -> ClaimReply:
        """Claim as many jobs as fit. `jobs_claimed` is the worker's total so far.

        On a Cluster, no job below `lowest_priority` is claimed, since another partition has jobs
        of that priority. Only then does the reply have `charged`, `top_priority` and `weight`.
        """
        token = secrets.token_hex(8)
        rows, retry_after, *cluster_fields = await self._scripts.claim(
            worker=worker,
            token=token,
            lease=microseconds(LEASE),
            models=list(models),
            jobs_claimed=jobs_claimed,
            max_jobs=MAX_CLAIM,
            sequences=capacity.sequences,
            sequences_with_preemption=capacity.sequences_with_preemption,
            sequences_below_headroom=capacity.sequences_below_headroom,
            background_sequences=capacity.background_sequences,
            background_prompt_tokens=capacity.background_prompt_tokens,
            interactive_prompt_tokens=capacity.interactive_prompt_tokens,
            prompt_cost_cap=capacity.prompt_cost_cap,
            poison_candidates=capacity.poison_candidates,
            context_length=capacity.context_length,
            allows_background=capacity.allows_background,
            lowest_priority=lowest_priority,
        )
        claims = [_as_claim(row, token, worker) for row in rows]
        seconds = retry_after / MICROSECONDS or None
        match cluster_fields:
            case [charged, priority, weight]:
                return ClaimReply(
                    claims, seconds, charged, Priority(priority.decode()), float(weight)
                )
            case [charged]:  # No job is left for this worker.
                return ClaimReply(claims, seconds, charged)
        return ClaimReply(claims, seconds)

    async def waiting(self, models: Sequence[str]) -> dict[str, Priority]:
        """The highest priority among each model's jobs, for the models that have jobs to claim."""
        rows = await self._scripts.list_waiting(models=list(models))
        return {model.decode(): Priority(priority.decode()) for model, priority in rows}

    async def finish(
        self,
        claim: Claim,
        outcome: Outcome,
        log_length: int = 0,
        exceeded_context: int = 0,
        used: PartialUsage | None = None,
    ) -> bool:
        """End or requeue the job. Returns False if the claim is lost, or this call is a repeat.

        `log_length` is the number of the last event that the attempt logged. `exceeded_context` is
        the engine's context length if the job did not fit in it, and otherwise 0. Such a job is
        requeued if any engine of the model has a longer context. If the job has ended without an
        answer, its owner is charged the tokens in `used`.
        """
        name, body = _name_and_body(outcome)
        counts: tuple[int | None, int | None, int | None]
        counts = (used.input_tokens, None, used.output_tokens) if used else (None, None, None)
        if isinstance(outcome, outcomes.Succeeded):
            counts = outcome.tokens[0], outcome.cached_tokens, outcome.tokens[1]
        input_tokens, cached, output = ("" if each is None else each for each in counts)
        return await self._endings.write(
            Ending(
                claim.job_id,
                claim.token,
                claim.worker,
                name,
                body or b"",
                log_length,
                exceeded_context,
                input_tokens,
                cached,
                output,
            )
        )

    async def request(self, claim: Claim) -> bytes | None:
        """arq's record of the job, which has its request."""
        return claim.request or await self._connection.run("GET", keys.REQUEST(claim.job_id))


def _as_claim(row: list[Any], token: str, worker: str) -> Claim:
    job_id, model, priority, sequences, tokens, timeout, seq, has_deltas, crashes = row[:9]
    is_streamed, owner, waited, headers, is_batch_line, is_newcomer, is_proxied, request = row[9:]
    return Claim(
        job_id=job_id.decode(),
        token=token,
        model=model.decode(),
        priority=Priority(priority.decode()),
        size=Size(int(sequences), tokens),
        timeout=timeout / MICROSECONDS,
        seq=seq,
        has_deltas=bool(has_deltas),
        crash_count=crashes,
        is_streamed=bool(is_streamed),
        owner=owner.decode(),
        waited=waited / MICROSECONDS,
        headers=as_headers(headers),
        is_batch_line=bool(is_batch_line),
        is_newcomer=bool(is_newcomer),
        is_proxied=bool(is_proxied),
        worker=worker,
        request=request,
    )


def _name_and_body(outcome: Outcome) -> tuple[str, bytes | None]:
    """The outcome's handler in finish.lua, and its output or error."""
    match outcome:
        case outcomes.Succeeded(output):
            return "succeeded", output
        case outcomes.PermanentError(error):
            return "permanent_error", error.model_dump_json().encode()
        case outcomes.RetryableError(error):
            return "retryable_error", error.model_dump_json().encode()
        case outcomes.Requeued():
            return "rejected" if outcome.was_rejected else "requeued", None
        case outcomes.Crashed(was_streaming):
            return "crashed_while_streaming" if was_streaming else "crashed", None
        case outcomes.Restarted():
            return "restarted", None
