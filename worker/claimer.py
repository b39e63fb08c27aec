"""Decides which jobs a worker claims. Each step only chooses among what the steps before it left:

1. The loaded model. worker/swapping/ chooses it, and pauses the claims during a swap.
2. How much fits in the engine, and which LoRA adapters have a turn: `Claimer`, below.
3. On a Redis Cluster, the partition: worker/partition_claims.py.
4. The priority, 5. the owner and its lane, 6. the job, by age and cached prefix, and 7. the job's
   start: shared/store/lua/workers/claim.lua.

One rule runs through all steps. A higher priority goes first, but nothing starves, and equals take
turns. So a cached prefix, in step 6, never overrides a priority or an owner's share.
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
from worker.partition_claims import Claimed, PartitionClaims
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

    async def claim(self, held: Callable[[], Iterable[Claim]]) -> Claimed:
        """Claim the jobs that fit in the engine now. `held` gives the worker's earlier claims."""
        capacity = self._capacity()
        if capacity.newcomer_sequences <= 0:
            return Claimed([], None)
        return await self._partition_claims.claim(await self._models(held), capacity)

    def _capacity(self) -> Capacity:
        """What admission allows, narrowed by the quarantine."""
        capacity = self._admission.capacity(time.monotonic())
        if self._quarantine.allows_only_interactive:
            capacity = replace(capacity, background_sequences=0)
        return replace(
            capacity,
            poison_candidates=self._quarantine.free_candidate_slots,
            context_length=context_length(self._monitor.cards),
        )

    async def _models(self, held: Callable[[], Iterable[Claim]]) -> list[str]:
        """All of the engine's models, except the LoRA adapters that must wait for their turn."""
        monitor = self._monitor
        adapters = {card.id for card in monitor.cards if card.parent}
        if not (metrics := monitor.metrics) or len(adapters) <= metrics.max_loras:
            self.lora_turns = LoraTurns()
            return monitor.models
        waiting = await self._fleet.waiting(sorted(adapters))
        running = {(each.model, each.priority) for each in held() if each.model in adapters}
        now = time.monotonic()
        job_seconds = self._admission.job_seconds
        chosen = self.lora_turns.choose(waiting, running, metrics.max_loras, job_seconds, now)
        return [model for model in monitor.models if model in chosen or model not in adapters]
