"""Routes each call to its partition: by id, to one that takes new work, or to all of them."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from typing import Any, NoReturn, Self, TypeVar

from shared.errors import UnavailableError
from shared.models.ids import partition_of
from shared.store import Store
from shared.store.archive import ObjectStorage
from shared.store.constants import NEW_WORK_THRESHOLD
from shared.store.idempotency import KeyUse
from shared.store.partitions.discovery import Discovery, answers_of
from shared.store.partitions.layout import by_hash
from shared.store.pubsub import Listening

T = TypeVar("T")


class StoreSet:
    def __init__(self, url: str, storage: ObjectStorage | None = None) -> None:
        self._discovery = Discovery(url, storage)
        self.first = self._discovery.store(0)  # It always exists.
        self._turns = count()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._discovery.aclose()

    @property
    def all(self) -> list[Store]:
        return self._discovery.all

    @property
    def is_single(self) -> bool:
        return self._discovery.has_succeeded and len(self.all) == 1

    @property
    def available(self) -> list[Store]:
        """The partitions that are not known to be down. If all are, all are worth a try."""
        return [each for each in self.all if each.is_available] or self.all

    def of(self, id: str) -> Store:
        """The partition of a job, batch or file. An id that names none belongs to the first."""
        number, found = partition_of(id), self._discovery
        if number and not found.has_succeeded:
            raise UnavailableError(f"Redis at {found.topology.name} has not answered yet.")
        return found.store(number) if number in found.layout.opens_at else self.first

    def grouped(self, ids: Iterable[str]) -> list[tuple[Store, list[str]]]:
        """The ids by their partition, in their order."""
        groups = defaultdict[Store, list[str]](list)
        for id in ids:
            groups[self.of(id)].append(id)
        return list(groups.items())

    async def for_new_work(self, affinity: str | None = None) -> Store:
        """A partition that takes work. The same `affinity` gets the same one, if possible."""
        await self.discover()
        stores = self._discovery.taking_work
        stores = [each for each in stores if each.is_available] or stores
        stores = [each for each in stores if not _is_full(each)] or stores
        if affinity:
            return self._discovery.store(by_hash(affinity, [each.partition for each in stores]))
        return stores[next(self._turns) % len(stores)]

    async def for_idempotency_key(self, use: KeyUse, affinity: str | None = None) -> Store:
        """The partition that has seen this key, or else the one that its hash picks.

        If the client numbers its tries, the first may go to any partition, and a later one looks in
        all of them.
        """
        await self.discover()
        if use.try_number:
            seen_in = await self.that_has_seen(use) if use.try_number > 1 else None
            return seen_in or await self.for_new_work(affinity or use.key)
        current, others = self._discovery.layout.partitions_for_key(f"{use.owner} {use.key}")
        for store in map(self._discovery.store, others):
            if await store.jobs.has_seen(use):
                return store
        return self._discovery.store(current)

    async def that_has_seen(self, use: KeyUse) -> Store | None:
        """The partition that has seen this idempotency key. Raises if any partition is down."""

        async def if_seen(store: Store) -> Store | None:
            return store if await store.jobs.has_seen(use) else None

        return next(filter(None, await self.ask_all(if_seen)), None)

    async def ask_all(self, ask: Callable[[Store], Awaitable[T]]) -> list[T]:
        """Every partition's answer. Raises if one is down, since the result would lack its part."""
        await self.discover()
        if self.is_single:
            return [await ask(self.first)]
        return list(await asyncio.gather(*map(ask, self.all)))

    async def ask_available(self, ask: Callable[[Store], Awaitable[T]]) -> dict[int, T]:
        """The answers of the partitions that are up, by their number. Raises only if none is."""
        await self.discover()
        return await answers_of(self.available, ask)

    async def ask_any(self, ask: Callable[[Store], Awaitable[T]]) -> T:
        """The answer of the first partition that is up, for data that all of them have."""
        await self.discover()
        *first, last = self.available
        for store in first:
            with suppress(UnavailableError):
                return await ask(store)
        return await ask(last)

    async def run(self) -> NoReturn:
        """Follow failovers, and find new shards, until cancelled."""
        await self._discovery.run()

    async def run_on_each(self, run: Callable[[Store], Coroutine[Any, Any, object]]) -> None:
        """Keep a task for each partition, including those that are added later, until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            with self._discovery.for_each(lambda store: tasks.create_task(run(store))):
                await asyncio.Event().wait()

    @contextmanager
    def listen_on_each(self, listen: Callable[[Store], Listening]) -> Iterator[None]:
        with (
            ExitStack() as stack,
            self._discovery.for_each(lambda store: stack.enter_context(listen(store))),
        ):
            yield

    async def discover(self) -> None:
        """Find the partitions, unless that has been done."""
        await self._discovery.ensure()


def _is_full(store: Store) -> bool:
    return store.connection.state.memory_in_use >= NEW_WORK_THRESHOLD
