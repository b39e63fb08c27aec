"""Chooses the partition of a Redis Cluster for each claim: step 3 in worker/claimer.py.

Within a partition, claim.lua decides. Between partitions the order is the same: the highest
priority first, and then the partition that has had the fewest tokens for the weight of its waiting
owners.
"""

import asyncio
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from shared.errors import StoreError, UnavailableError
from shared.models.job import UNLIMITED_TOKENS, Capacity
from shared.store import Store
from shared.store.claims import MAX_CLAIM, Claim, ClaimReply
from shared.store.constants import LOWEST_FIRST_EVERY
from shared.store.partitions import Partitions
from stoker.wire.job import Priority

# Each partition is asked at least this often, since pub/sub may drop a notification.
POLL_SECONDS = 1.0
# The heartbeat requeues any jobs of a claim that takes longer.
TIMEOUT_SECONDS = 2.0
# How long a partition is skipped after a claim has failed.
SKIP_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class Claimed:
    claims: list[Claim]
    retry_after: float | None  # seconds until another claim may find more, if that is known


@dataclass(slots=True)
class _Queue:
    """What the worker knows of one partition's queue."""

    waiting: Priority | None = None  # its highest priority, at the last claim
    ask_at: float = -math.inf  # From then on, it may have jobs of any priority.
    down_until: float = -math.inf
    weighted_tokens: float = 0.0
    weight: float = 1.0


class PartitionClaims:
    def __init__(self, partitions: Partitions, worker_id: str) -> None:
        self._partitions = partitions
        self._worker_id = worker_id
        self._queues: dict[Store, _Queue] = {}
        self._claim_count = self._claims_since_lowest = 0

    def note_new_job(self, store: Store) -> None:
        self._queues.setdefault(store, _Queue()).ask_at = -math.inf

    async def claim(self, models: Sequence[str], capacity: Capacity) -> Claimed:
        if self._partitions.is_single:
            store = self._partitions.first
            reply = await store.claims.claim(self._worker_id, models, capacity, self._claim_count)
            self._claim_count += len(reply.claims)
            return Claimed(reply.claims, 0 if len(reply.claims) == MAX_CLAIM else reply.retry_after)

        order = self._in_order(time.monotonic())
        if claims := await self._claim_for_lowest(order, models, capacity):
            return Claimed(claims, 0)
        for index, (store, queue) in enumerate(order):
            if not (
                capacity.has_room_for_background
                or queue.waiting is Priority.INTERACTIVE
                or queue.ask_at <= time.monotonic()
            ):
                continue
            elsewhere = (each.waiting or Priority.BULK for _, each in order[index + 1 :])
            lowest = min(elsewhere, key=lambda each: each.rank, default=Priority.BULK)
            if claims := await self._claim_from(store, models, capacity, lowest):
                return Claimed(claims, 0)
        now = time.monotonic()
        due = (max(each.ask_at, each.down_until) - now for each in self._queues.values())
        return Claimed([], min((each for each in due if each > 0), default=None))

    def _in_order(self, now: float) -> list[tuple[Store, _Queue]]:
        """The partitions that have jobs or may have, in the order in which to try them."""

        def rank(queue: _Queue) -> int:
            return -1 if queue.ask_at <= now else (queue.waiting or Priority.BULK).rank

        queues = [
            (each, self._queues.setdefault(each, _Queue())) for each in self._partitions.available
        ]
        worth_asking = (
            (store, queue)
            for store, queue in queues
            if queue.down_until <= now and (queue.waiting or queue.ask_at <= now)
        )
        return sorted(worth_asking, key=lambda each: (rank(each[1]), each[1].weighted_tokens))

    async def _claim_for_lowest(
        self, order: Sequence[tuple[Store, _Queue]], models: Sequence[str], capacity: Capacity
    ) -> list[Claim]:
        """Now and then, claim one job from a partition whose jobs are all outranked."""
        ranks = {store: queue.waiting.rank for store, queue in order if queue.waiting}
        if self._claims_since_lowest < LOWEST_FIRST_EVERY or len(set(ranks.values())) < 2:
            return []
        self._claims_since_lowest = 0
        one_job = replace(
            capacity,
            sequences=min(1, capacity.sequences),
            extra_newcomer_sequences=0,
            background_sequences=1,
            background_prompt_tokens=UNLIMITED_TOKENS,
        )
        outranked = (each for each in ranks if ranks[each] > min(ranks.values()))
        store = min(outranked, key=lambda each: self._queues[each].weighted_tokens)
        return await self._claim_from(store, models, one_job, Priority.BULK)

    async def _claim_from(
        self, store: Store, models: Sequence[str], capacity: Capacity, lowest: Priority
    ) -> list[Claim]:
        queue = self._queues[store]
        queue.ask_at = time.monotonic() + POLL_SECONDS  # A notification meanwhile resets this.
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                reply = await store.claims.claim(
                    self._worker_id, models, capacity, self._claim_count, lowest
                )
        except (UnavailableError, TimeoutError):  # The heartbeat logs the outage.
            queue.down_until = time.monotonic() + SKIP_SECONDS
            return []
        except StoreError:
            queue.down_until = time.monotonic() + SKIP_SECONDS
            raise
        self._note_reply(queue, reply)
        return reply.claims

    def _note_reply(self, queue: _Queue, reply: ClaimReply) -> None:
        self._claim_count += len(reply.claims)
        self._claims_since_lowest += len(reply.claims)
        if not queue.waiting:  # A partition that was idle starts level with the others.
            busy = (each.weighted_tokens for each in self._queues.values() if each.waiting)
            queue.weighted_tokens = max(queue.weighted_tokens, min(busy, default=0))
        queue.waiting, queue.weight = reply.waiting, reply.weight if reply.waiting else queue.weight
        queue.weighted_tokens += reply.charged / queue.weight
        if reply.retry_after:
            queue.ask_at = min(queue.ask_at, time.monotonic() + reply.retry_after)
