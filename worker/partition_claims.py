"""Chooses the partition of a Redis Cluster for each claim: step 3 in worker/claimer.py.

Within a partition, claim.lua decides. Between partitions the order is the same: the highest
priority first, and then the partition that has had the fewest tokens at that priority, for the
weight of its waiting owners.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from shared.errors import StoreError, UnavailableError
from shared.models.job import UNLIMITED_TOKENS, Capacity
from shared.store import Store
from shared.store.claims import MAX_CLAIM, Claim, ClaimReply
from shared.store.constants import LOWER_PRIORITY_EVERY
from shared.store.partitions import Partitions
from stoker.wire.job import Priority

# Each partition is asked at least this often, since pub/sub may drop a notification.
POLL_SECONDS = 1.0
# The heartbeat requeues any jobs of a claim that takes longer.
TIMEOUT_SECONDS = 2.0
# How long a partition is skipped after a claim has failed.
SKIP_SECONDS = 2.0
# A partition is skipped while more of the worker's outcomes than this wait to be stored there.
# Claiming is faster than storing, so a fast engine's answers would otherwise fill the memory.
MAX_UNSTORED_OUTCOMES = 512


@dataclass(frozen=True, slots=True)
class ClaimResult:
    claims: list[Claim]
    may_have_more: bool = False  # whether to claim again at once
    retry_after: float | None = None  # seconds until another claim may find more, if that is known


@dataclass(slots=True)
class _PartitionState:
    """What the worker knows of one partition's queue."""

    top_priority: Priority | None = None  # of the jobs that the last claim left
    # After this time `top_priority` is out of date, so the partition is asked first.
    stale_at: float = -math.inf
    down_until: float = -math.inf
    weight: float = 1.0
    # By priority: the tokens charged for this worker's claims, divided by the weight.
    service: dict[Priority, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def top_service(self) -> float:
        return self.service[self.top_priority] if self.top_priority else 0


class PartitionClaims:
    def __init__(self, partitions: Partitions, worker_id: str) -> None:
        self._partitions = partitions
        self._worker_id = worker_id
        self._states = defaultdict[Store, _PartitionState](_PartitionState)
        # By priority: the service at which a partition starts, so that idle time earns no credit.
        self._starting_service = defaultdict[Priority, float](float)
        self._jobs_claimed = self._jobs_since_lower = self._lower_turns = 0

    def note_new_job(self, store: Store) -> None:
        self._states[store].stale_at = -math.inf

    async def claim(self, models: Sequence[str], capacity: Capacity) -> ClaimResult:
        if self._partitions.is_single:
            store = self._partitions.first
            if _is_behind_on_outcomes(store):
                return ClaimResult([])
            reply = await store.claims.claim(self._worker_id, models, capacity, self._jobs_claimed)
            self._jobs_claimed += len(reply.claims)
            return ClaimResult(reply.claims, len(reply.claims) == MAX_CLAIM, reply.retry_after)

        order = self._in_order(time.monotonic())
        if claims := await self._claim_lower_priority(order, models, capacity):
            return ClaimResult(claims, may_have_more=True)
        for index, (store, state) in enumerate(order):
            if not (
                capacity.has_room_for_background
                or state.top_priority is Priority.INTERACTIVE
                or state.stale_at <= time.monotonic()
            ):
                continue
            elsewhere = (each.top_priority or Priority.BULK for _, each in order[index + 1 :])
            lowest = min(elsewhere, key=lambda each: each.rank, default=Priority.BULK)
            if claims := await self._claim_from(store, models, capacity, lowest):
                return ClaimResult(claims, may_have_more=True)
        now = time.monotonic()
        due = (max(each.stale_at, each.down_until) - now for each in self._states.values())
        return ClaimResult([], retry_after=min((each for each in due if each > 0), default=None))

    def _in_order(self, now: float) -> list[tuple[Store, _PartitionState]]:
        """The partitions that have jobs or may have, in the order in which to try them."""

        def sort_key(state: _PartitionState) -> tuple[bool, int, float]:
            # A stale partition that had no jobs may now have an interactive one.
            priority = state.top_priority or Priority.INTERACTIVE
            return state.stale_at > now, priority.rank, state.top_service

        stores = (each for each in self._partitions.available if not _is_behind_on_outcomes(each))
        states = ((each, self._states[each]) for each in stores)
        worth_asking = (
            (store, state)
            for store, state in states
            if state.down_until <= now and (state.top_priority or state.stale_at <= now)
        )
        return sorted(worth_asking, key=lambda each: sort_key(each[1]))

    async def _claim_lower_priority(
        self,
        order: Sequence[tuple[Store, _PartitionState]],
        models: Sequence[str],
        capacity: Capacity,
    ) -> list[Claim]:
        """Every LOWER_PRIORITY_EVERY jobs, claim one from a partition with only lower priorities.

        claim.lua has the same rule, but sees only the priorities of one partition.
        """
        waiting = {state.top_priority for _, state in order if state.top_priority}
        if self._jobs_since_lower < LOWER_PRIORITY_EVERY or len(waiting) < 2:
            return []
        highest, *lower = sorted(waiting, key=lambda each: each.rank)
        if highest is Priority.INTERACTIVE:  # Its backlog leaves no capacity for background jobs.
            capacity = replace(
                capacity, background_sequences=1, background_prompt_tokens=UNLIMITED_TOKENS
            )
        if not capacity.has_room_for_background:
            return []
        self._jobs_since_lower, self._lower_turns = 0, self._lower_turns + 1
        priority = lower[self._lower_turns % len(lower)]
        store = next(store for store, state in order if state.top_priority is priority)
        one_job = replace(
            capacity, sequences=min(1, capacity.sequences), extra_newcomer_sequences=0
        )
        return await self._claim_from(store, models, one_job, Priority.BULK)

    async def _claim_from(
        self, store: Store, models: Sequence[str], capacity: Capacity, lowest: Priority
    ) -> list[Claim]:
        state = self._states[store]
        state.stale_at = time.monotonic() + POLL_SECONDS  # A notification meanwhile resets this.
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                reply = await store.claims.claim(
                    self._worker_id, models, capacity, self._jobs_claimed, lowest
                )
        except (UnavailableError, TimeoutError):  # The heartbeat logs the outage.
            state.down_until = time.monotonic() + SKIP_SECONDS
            return []
        except StoreError:
            state.down_until = time.monotonic() + SKIP_SECONDS
            raise
        self._jobs_claimed += len(reply.claims)
        self._jobs_since_lower += len(reply.claims)
        if reply.retry_after:
            state.stale_at = min(state.stale_at, time.monotonic() + reply.retry_after)
        self._add_service(state, reply)
        return reply.claims

    def _add_service(self, state: _PartitionState, reply: ClaimReply) -> None:
        priority = reply.top_priority
        if priority and priority is not state.top_priority:
            state.service[priority] = max(state.service[priority], self._starting_service[priority])
        state.top_priority, state.weight = priority, reply.weight if priority else state.weight
        for claim in reply.claims:  # The reply has only the sum of the charges.
            state.service[claim.priority] += reply.charged / len(reply.claims) / state.weight
        if priority:
            rivals = (each for each in self._states.values() if each.top_priority is priority)
            self._starting_service[priority] = min(each.top_service for each in rivals)


def _is_behind_on_outcomes(store: Store) -> bool:
    return store.claims.unstored_outcomes > MAX_UNSTORED_OUTCOMES
