"""One partition's view of the fleet: every model and worker, and its own queues and totals."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shared.models.fleet import Backlog
from shared.store import keys
from shared.store.records import MICROSECONDS
from shared.store.repository import Repository
from stoker.wire.fleet import ModelCard, WorkerStatus
from stoker.wire.job import Priority

# Long enough for a worker to read the fleet's status, and to send a heartbeat with its decision.
SWAP_LOCK_SECONDS = 0.5
HEALTH_SECONDS = 6


@dataclass(frozen=True, slots=True)
class QueueSizes:
    """One model's queues."""

    running: int
    hit_tokens: int
    miss_tokens: int
    queued: dict[Priority, int]
    held: dict[Priority, int]  # those of `queued` that wait for their key's limit
    oldest_waits: dict[Priority, float]


class Fleet(Repository):
    async def models(self) -> list[ModelCard]:
        """The models that workers have served recently, the most recent first."""
        cards = await self._scripts.list_models()
        return [ModelCard.model_validate_json(card) for card in cards]

    async def workers(self) -> list[WorkerStatus]:
        statuses = await self._scripts.list_workers()
        return sorted(map(WorkerStatus.model_validate_json, statuses), key=lambda worker: worker.id)

    async def queues(self, known: Sequence[str]) -> dict[str, QueueSizes]:
        """The queues of the `known` models, and of any other model with jobs."""
        rows = await self._scripts.measure_queues(models=list(known))
        return {name.decode(): _as_sizes(*sizes) for name, *sizes in rows}

    async def lock_swap_decisions(self, worker: str) -> bool:
        """Whether the worker may decide on a swap now. The lock expires, and is never released."""
        milliseconds = round(SWAP_LOCK_SECONDS * 1_000)
        return bool(
            await self._scripts.lock_swap_decisions(worker=worker, milliseconds=milliseconds)
        )

    async def set_drained(self, worker: str, *, is_drained: bool) -> WorkerStatus | None:
        """None if there is no such worker."""
        if not (status := await self._scripts.set_drained(worker=worker, is_drained=is_drained)):
            return None
        return WorkerStatus.model_validate_json(status).model_copy(update={"drained": is_drained})

    async def backlog(self, models: Sequence[str]) -> Backlog:
        return Backlog((await self._scripts.get_backlog(models=[*models])).decode())

    async def totals(self, models: Sequence[str]) -> dict[str, Counter[str]]:
        found = await self._connection.run_all([("HGETALL", keys.TOTALS(each)) for each in models])
        return {
            model: Counter({name.decode(): int(count) for name, count in counts.items()})
            for model, counts in zip(models, found, strict=True)
        }

    async def memory_in_use(self) -> float:
        """The fraction of Redis's `maxmemory` that is in use, or 0 if there is no such limit."""
        return (await self._connection.read_state()).memory_in_use

    async def note_health(self, host: str) -> None:
        await self._connection.run("SET", keys.HEALTH(host), 1, "EX", HEALTH_SECONDS)

    async def is_healthy(self, host: str) -> bool:
        """Whether a worker on `host` has been through its loop in the last few seconds."""
        return bool(await self._connection.run("EXISTS", keys.HEALTH(host)))


def _as_sizes(running: int, hit_tokens: int, miss_tokens: int, *queues: Any) -> QueueSizes:
    lengths, waits, held = (
        dict(zip(Priority, each, strict=True)) for each in zip(*queues, strict=True)
    )
    seconds = {priority: wait / MICROSECONDS for priority, wait in waits.items()}
    return QueueSizes(running, hit_tokens, miss_tokens, lengths, held, seconds)
