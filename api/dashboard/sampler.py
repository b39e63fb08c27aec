"""Samples the fleet for the plots, so that a page shows what happened before it was opened."""

import math
import time
from collections.abc import Sequence

from api.model_registry import ModelRegistry
from shared.store.history import INTERVAL_SECONDS, Sample
from shared.store.partitions import Partitions
from stoker.wire.fleet import ModelStatus
from stoker.wire.job import Priority


class Sampler:
    def __init__(self, partitions: Partitions, models: ModelRegistry) -> None:
        self._partitions = partitions
        self._models = models
        self._sampled_at = -math.inf

    async def sample_if_due(self) -> None:
        if time.monotonic() - self._sampled_at >= INTERVAL_SECONDS:
            self._sampled_at = time.monotonic()
            status = await self._partitions.fleet.status(list(await self._models.known()))
            sample = sample_of(status.models)
            await self._partitions.ask_available(lambda store: store.history.add(sample))


def sample_of(models: Sequence[ModelStatus]) -> Sample:
    """Sum up the models into one point of the plots."""
    waits = {
        priority: max((getattr(each.oldest_waits, priority) for each in models), default=0)
        for priority in Priority
    }
    return Sample(
        tokens_per_second=round(sum(each.tokens_per_second for each in models), 1),
        queued={
            priority: sum(getattr(each.queued, priority) for each in models)
            for priority in Priority
        },
        waits={priority: round(wait, 2) for priority, wait in waits.items()},
        is_outage=not models or bool(stalled_models(models)),
    )


def stalled_models(models: Sequence[ModelStatus]) -> list[str]:
    """The models that have jobs and no worker, or all models if none has a worker."""
    unserved = [each for each in models if not each.is_served]
    return [each.model for each in unserved if each.queued.total or len(unserved) == len(models)]
