"""Decides which jobs a worker claims. "The claim" in docs/architecture.md has each step's rule.

1       the model                       worker/swapping/, which pauses the claims for a swap
2       the capacity, LoRA adapters     `Claimer`, below
3       the partition of a Cluster      worker/partition_claims.py
4 to 7  priority, owner, lane and job   shared/store/lua/workers/claim.lua
"""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from shared.models.fleet import context_length
from shared.models.job import Capacity
from shared.store import Store
from shared.store.claims import Claim
from shared.store.partitions import Partitions
from worker.admission.controller import AdmissionController
from worker.admission.lora_turns import LoraTurns
from worker.engine.monitor import Monitor
from worker.partition_claims import ClaimResult, PartitionClaims
from worker.quarantine import Quarantine


class Claimer:
    def __init__(
        self,
        worker_id: str,
        partitions: Partitions,
        monitor: Monitor,
        admission: AdmissionController,
        quarantine: Quarantine,
    ) -> None:
        self.lora_turns = LoraTurns()
        self._fleet = partitions.fleet
        self._partition_claims = PartitionClaims(partitions, worker_id)
        self._monitor = monitor
        self._admission = admission
        self._quarantine = quarantine

    def note_new_job(self, store: Store) -> None:
        self._partition_claims.note_new_job(store)

    async def claim(self, current_claims: Callable[[], Iterable[Claim]]) -> ClaimResult:
        """Claim the jobs that fit in the engine now.

        `current_claims` is a function, because jobs may end while Redis is asked.
        """
        capacity = self._capacity()
        if capacity.sequences_with_preemption <= 0:
            return ClaimResult([])
        return await self._partition_claims.claim(await self._models(current_claims), capacity)

    def _capacity(self) -> Capacity:
        """What admission allows, narrowed by the quarantine."""
        return replace(
            self._admission.capacity(time.monotonic()),
            allows_background=not self._quarantine.allows_only_interactive,
            poison_candidates=self._quarantine.free_candidate_slots,
            context_length=context_length(self._monitor.cards),
        )

    async def _models(self, current_claims: Callable[[], Iterable[Claim]]) -> list[str]:
        """All of the engine's models, except the LoRA adapters that must wait for their turn."""
        monitor = self._monitor
        adapters = {card.id for card in monitor.cards if card.parent}
        if not (metrics := monitor.metrics) or len(adapters) <= metrics.max_loras:
            self.lora_turns = LoraTurns()
            return monitor.models
        waiting = await self._fleet.waiting(sorted(adapters))
        running = {
            (each.model, each.priority) for each in current_claims() if each.model in adapters
        }
        now = time.monotonic()
        job_seconds = self._admission.job_seconds
        chosen = self.lora_turns.choose(waiting, running, metrics.max_loras, job_seconds, now)
        return [model for model in monitor.models if model in chosen or model not in adapters]
