"""`--exit-when-idle`: stops a worker that has no jobs, so that its GPU can be released."""

import asyncio
import logging
import time
from contextlib import suppress

from shared.errors import UnavailableError
from shared.models.fleet import Backlog
from shared.store.partitions.fleet_view import FleetView
from worker.engine.monitor import Monitor
from worker.loop import WorkerLoop
from worker.swapping.state import SwapState

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5


async def stop_when_idle(
    fleet: FleetView, worker: WorkerLoop, monitor: Monitor, swap: SwapState, seconds: float | None
) -> None:
    """Stop the worker after `seconds` with no job. An engine's loading time does not count."""
    needed_at = time.monotonic()
    while seconds is not None and not worker.is_stopping:
        await asyncio.sleep(POLL_SECONDS)
        is_idle = monitor.models and not (worker.claims or worker.is_drained or swap.loading)
        models = [*monitor.models, *swap.offered]
        # `claims` is read again last, because a job can be claimed while the queue is being read.
        if not is_idle or await _has_backlog(fleet, models) or worker.claims:
            needed_at = time.monotonic()
        elif time.monotonic() - max(needed_at, worker.last_job_ended_at) >= seconds:
            log.info("There has been no job for %g s (--exit-when-idle).", seconds)
            worker.stop()


async def _has_backlog(fleet: FleetView, models: list[str]) -> bool:
    """Whether jobs are queued, as they may be for an engine that restarts or is not loaded."""
    with suppress(UnavailableError):  # The heartbeat logs the outage, in which no job can arrive.
        return await fleet.backlog(models) not in (Backlog.NONE, Backlog.HELD)
    return False
