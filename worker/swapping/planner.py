"""Reads the queues and the fleet from Redis, and asks the policy which model to load."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from statistics import fmean

from shared.errors import StoreError, UnavailableError
from shared.logs import RateLimitedLog
from shared.store.partitions import Partitions
from stoker.wire.fleet import FleetStatus
from stoker.wire.job import Priority
from worker.admission.controller import AdmissionController
from worker.loop import WorkerLoop
from worker.swapping.demand import Demand, demand_for
from worker.swapping.engines import OwnEngines
from worker.swapping.failures import LoadFailures
from worker.swapping.policy import SwapPolicy
from worker.turns import Activity, SwapCost

log = logging.getLogger(__name__)

# Every worker reads the status of all, so beyond this many peers each reads less often.
PEERS_AT_FULL_RATE = 8


class Planner:
    def __init__(
        self,
        partitions: Partitions,
        engines: OwnEngines,
        failures: LoadFailures,
        worker: WorkerLoop,
        admission: AdmissionController,
    ) -> None:
        self.policy = SwapPolicy()
        self.served_names: dict[str, Sequence[str]] = dict(engines.served_names)
        self._fleet = partitions.fleet
        self._engines = engines
        self._failures = failures
        self._worker = worker
        self._admission = admission
        self._demand = Demand()
        self._errors = RateLimitedLog(log, "Choosing a model")

    @property
    def poll_interval_factor(self) -> float:
        """The factor by which to stretch the time between two plans."""
        return max(1, self._demand.peers / PEERS_AT_FULL_RATE)

    async def first_model(self, preferred: str | None) -> str | None:
        """The model to load when none is loaded, or None if all of them have just failed."""
        with self._ignore_outage():
            await self._refresh()
        loadable = self._failures.loadable(time.monotonic())

        def order(model: str) -> tuple[int, bool]:
            return [*Priority, None].index(self._demand[model].priority), model != preferred

        return min(loadable, key=order, default=None)

    async def next_model(self) -> str | None:
        """The model to swap to, or None to keep the loaded one."""
        with self._ignore_outage():
            await self._refresh()
            model = self.policy.next_model(self._activity())
            if not model or not self._demand.peers:
                return model
            # Workers decide one at a time, so that each sees what the others have decided.
            if await self._fleet.lock_swap_decisions(self._worker.id):
                await self._refresh()
                return self.policy.next_model(self._activity())
        return None

    async def reconsider(self, target: str) -> str:
        """The model to swap to instead of `target`, or `target` itself."""
        with self._ignore_outage():
            await self._refresh()
            model = self.policy.reconsider(target)
            needs_lock = self._demand.peers and model not in (target, self.policy.current)
            if not needs_lock or await self._fleet.lock_swap_decisions(self._worker.id):
                return model
        return target

    async def _refresh(self) -> None:
        if len(self.served_names) == 1:
            return
        current, loadable = self.policy.current, self._failures.loadable(time.monotonic())
        by_model = {each: self.served_names[each] for each in loadable}
        names = [name for each in by_model.values() for name in each]
        claimable = await self._fleet.waiting(names)
        fleet = FleetStatus(models=[], workers=[])
        # The fleet's status is costly, and matters only if another model has jobs.
        if set(claimable).difference(by_model.get(current or "", ())):
            fleet = await self._fleet.status(names)
        self._demand = demand_for(by_model, claimable, fleet, self._worker.id)
        self.policy.update(self._demand, self._cost(by_model), time.monotonic())

    def _cost(self, loadable: Iterable[str]) -> SwapCost:
        in_use = [m for m in loadable if m == self.policy.current or self._demand[m].priority]
        load_seconds = fmean([self._engines.seconds_to_load(each) for each in in_use] or [0])
        return SwapCost(self._admission.job_seconds, load_seconds)

    def _activity(self) -> Activity:
        now, worker = time.monotonic(), self._worker
        running = {claim.priority for claim in worker.claims}
        interactive_at = (
            now if Priority.INTERACTIVE in running else worker.last_interactive_ended_at
        )
        return Activity(
            running,
            seconds_since_job=now - worker.last_job_ended_at,
            seconds_since_interactive=now - interactive_at,
        )

    @contextmanager
    def _ignore_outage(self) -> Iterator[None]:
        try:
            with suppress(UnavailableError):  # The heartbeat logs the outage.
                yield
        except StoreError as error:
            self._errors.error(error)
