"""The fleet as a whole: its models, queues, workers and totals, over all partitions.

Every worker sends its heartbeat to every partition, so any of them knows the workers and the
models.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from statistics import harmonic_mean

from shared.errors import StokerError
from shared.models.fleet import Backlog, load_error
from shared.models.totals import Totals
from shared.scaling import Need, need_of, workers_wanted
from shared.settings import DRAIN_TIME
from shared.store.fleet import QueueSizes
from shared.store.partitions.store_set import StoreSet
from stoker.wire.fleet import FleetStatus, ModelCard, ModelStatus, Queued, Waits, WorkerStatus
from stoker.wire.job import Priority

# If partitions differ, the first of these is reported.
_BACKLOG_ORDER = (
    Backlog.QUEUED,
    Backlog.REDIS_FULL,
    Backlog.IN_STORAGE,
    Backlog.HELD,
    Backlog.NONE,
)


class FleetView:
    def __init__(self, stores: StoreSet) -> None:
        self._stores = stores
        # By partition. They stand in for a shard that is down, so that no counter seems to fall.
        self._last_totals: dict[int, dict[str, Counter[str]]] = {}

    async def models(self) -> list[ModelCard]:
        return await self._stores.ask_any(lambda store: store.fleet.models())

    async def workers(self) -> list[WorkerStatus]:
        return await self._stores.ask_any(lambda store: store.fleet.workers())

    async def status(self, known: Sequence[str], drain_time: float = DRAIN_TIME) -> FleetStatus:
        """The workers, and the queues of the `known` models and of any other model with jobs.

        The jobs on a shard that is down cannot run, and are left out.
        """
        workers = await self.workers()
        parts = (await self._stores.ask_available(lambda store: store.fleet.queues(known))).values()
        measured = [
            _model_status(
                model, [each[model] for each in parts if model in each], workers, drain_time
            )
            for model in sorted({model for each in parts for model in each})
        ]
        swapped = {model for worker in workers for model in worker.offered_models}
        wanted = workers_wanted([need for each, need in measured if each.model in swapped])
        models = [each for each, _ in measured]
        wanted += sum(m.workers_wanted for m in models if not (m.model in swapped or m.load_error))
        down = len(self._stores.all) - len(parts)
        return FleetStatus(models=models, workers=workers, workers_wanted=wanted, shards_down=down)

    async def waiting(self, models: Sequence[str]) -> dict[str, Priority]:
        """The highest priority among each model's jobs, for the models that have jobs to claim."""
        found = await self._stores.ask_available(lambda store: store.claims.waiting(models))
        pairs = {pair for each in found.values() for pair in each.items()}
        return dict(sorted(pairs, key=lambda pair: pair[1].rank, reverse=True))

    async def backlog(self, models: Sequence[str]) -> Backlog:
        found = await self._stores.ask_available(lambda store: store.fleet.backlog(models))
        return min(found.values(), key=_BACKLOG_ORDER.index)

    async def lock_swap_decisions(self, worker: str) -> bool:
        return await self._stores.ask_any(lambda store: store.fleet.lock_swap_decisions(worker))

    async def set_drained(self, worker: str, *, is_drained: bool) -> WorkerStatus:
        found = await self._stores.ask_all(
            lambda store: store.fleet.set_drained(worker, is_drained=is_drained)
        )
        if status := next(filter(None, found), None):
            return status
        message = f"There is no worker {worker[:100]!r}. See `stoker status`."
        raise StokerError(404, "worker_not_found", message)

    async def totals(self, models: Sequence[str]) -> dict[str, Totals]:
        found = await self._stores.ask_available(lambda store: store.fleet.totals(models))
        for partition, totals in found.items():
            self._last_totals[partition] = self._last_totals.get(partition, {}) | totals
        parts = self._last_totals.values()
        return {
            model: Totals(sum((each.get(model, Counter()) for each in parts), Counter[str]()))
            for model in models
        }

    async def memory_in_use(self) -> float:
        """The fraction of `maxmemory` that is in use on the fullest shard."""
        found = await self._stores.ask_available(lambda store: store.fleet.memory_in_use())
        return max(found.values())

    async def note_health(self, host: str) -> None:
        await self._stores.ask_any(lambda store: store.fleet.note_health(host))

    async def is_healthy(self, host: str) -> bool:
        found = await self._stores.ask_available(lambda store: store.fleet.is_healthy(host))
        return any(found.values())


def _model_status(
    model: str, parts: Collection[QueueSizes], workers: list[WorkerStatus], drain_time: float
) -> tuple[ModelStatus, Need]:
    lengths = {p.value: sum(each.queued[p] for each in parts) for p in Priority}
    waits = {p.value: max(each.oldest_waits[p] for each in parts) for p in Priority}
    # More workers would not help jobs that wait for their key's limit.
    unheld = {p.value: lengths[p] - sum(each.held[p] for each in parts) for p in Priority}
    queued, runnable = Queued(**lengths), Queued(**unheld)
    running = sum(each.running for each in parts)
    serving = [worker for worker in workers if model in worker.speed]
    costs = [cost for each in serving if (cost := each.speed[model].seconds_per_job)]
    need = need_of(model, runnable, running, serving, drain_time)
    status = ModelStatus(
        model=model,
        queued=queued,
        held=queued.total - runnable.total,
        oldest_wait=max(waits.values()),
        oldest_waits=Waits(**waits),
        running=running,
        tokens_per_second=round(sum(each.speed[model].tokens_per_second for each in serving), 1),
        cache_hit_tokens=sum(each.hit_tokens for each in parts),
        cache_miss_tokens=sum(each.miss_tokens for each in parts),
        max_jobs_per_second=round(len(serving) / harmonic_mean(costs), 4) if costs else None,
        workers_ready=sum(model in each.ready_models for each in serving),
        workers_offering=sum(model in each.unloaded_models for each in serving),
        workers_wanted=workers_wanted([need]),
        load_error=load_error(model, workers),
    )
    return status, need
