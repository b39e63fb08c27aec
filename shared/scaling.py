"""How many workers a model's jobs call for. No I/O."""

import math
from collections.abc import Sequence
from statistics import harmonic_mean

from shared.fleet import WorkerStatus


def workers_wanted(
    model: str, queued: int, running: int, serving: Sequence[WorkerStatus], drain_time: float
) -> int:
    """Enough to clear the queue in `drain_time`, and no fewer than are in use.

    A fleet that just keeps up with its arrivals has no queue, and must not shrink for that. Until
    a worker has been full its speed is unknown, so from zero this asks for one first.
    """
    in_use = sum(worker.busy for worker in serving)
    costs = [cost for worker in serving if (cost := worker.speed[model].seconds_per_job)]
    for_the_queue = queued * harmonic_mean(costs) / drain_time if costs else 0
    return min(queued + running, math.ceil(max(1, in_use, for_the_queue)))
