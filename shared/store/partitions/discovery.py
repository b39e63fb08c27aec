"""Finds the partitions, keeps a `Store` for each, and adds one when a Cluster gets a new shard."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn, TypeVar

from shared.errors import UnavailableError
from shared.store import Store
from shared.store.archive import ObjectStorage
from shared.store.partitions.directory import read_directory, write_directory
from shared.store.partitions.layout import FROM_THE_START, Layout
from shared.store.topology import topology_of
from shared.store.topology.direct import DirectTopology
from shared.waiting import RETRY_DELAY, FreshRead

T = TypeVar("T")

# Between two looks for a Cluster's new shards.
DISCOVERY_SECONDS = 2.0


class Discovery:
    def __init__(self, url: str, storage: ObjectStorage | None) -> None:
        self.topology = topology_of(url)
        self.has_succeeded = False
        self.layout = Layout({0: FROM_THE_START})
        self._storage = storage
        self._stores: dict[int, Store] = {}  # also those that only hold a copy of the directory
        self.all = [self.store(0)]
        self.taking_work = self.all
        self._refresh = FreshRead(self._discover)
        self._on_new_store: list[Callable[[Store], object]] = []

    def store(self, partition: int) -> Store:
        if partition not in self._stores:
            self._stores[partition] = Store(self.topology, self._storage, partition)
        return self._stores[partition]

    async def ensure(self) -> None:
        """Find the partitions, unless that has been done."""
        if not self.has_succeeded:
            await self._refresh.get()

    async def run(self) -> NoReturn:
        """Follow failovers, and find new shards, until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.topology.run())
            while not self.has_succeeded or self.topology.is_cluster:
                with suppress(UnavailableError):  # Other tasks log the outage.
                    await self._refresh.get()
                await asyncio.sleep(DISCOVERY_SECONDS if self.has_succeeded else RETRY_DELAY)
        raise AssertionError("The topology runs until it is cancelled.")

    @contextmanager
    def for_each(self, action: Callable[[Store], object]) -> Iterator[None]:
        """Call `action` with every partition, and with each that is added during the block."""
        for store in self.all:
            action(store)
        self._on_new_store.append(action)
        try:
            yield
        finally:
            self._on_new_store.remove(action)

    async def aclose(self) -> None:
        for store in self._stores.values():
            await store.__aexit__()

    async def _discover(self) -> None:
        with self.store(0).connection.translate_errors():
            await self.topology.refresh()
        if isinstance(self.topology, DirectTopology) and self.topology.is_cluster:
            slots = self.topology.slots
            asked = [self.store(each) for each in {0, *slots.lowest_partitions().values()}]
            asked = [each for each in asked if each.is_available] or asked
            found = await answers_of(asked, lambda store: read_directory(store.connection))
            layout = Layout.joined(found.values(), slots).with_every_shard()
            outdated = [
                self.store(n) for n, each in found.items() if each.opens_at != layout.opens_at
            ]
            await answers_of(outdated, lambda store: write_directory(store.connection, layout))
            self._adopt(layout)
        self.has_succeeded = True

    def _adopt(self, layout: Layout) -> None:
        layout = Layout({**self.layout.opens_at, **layout.opens_at}, layout.now, layout.slots)
        added = [self.store(each) for each in layout.opens_at if each not in self.layout.opens_at]
        self.layout = layout
        self.all = [self.store(each) for each in sorted(layout.opens_at)]
        self.taking_work = [self.store(each) for each in layout.for_new_work()]
        for store in added:
            for action in self._on_new_store:
                action(store)


async def answers_of(stores: Sequence[Store], ask: Callable[[Store], Awaitable[T]]) -> dict[int, T]:
    """Ask the partitions at once, and leave out those that are down, unless all are."""
    if len(stores) == 1:
        return {stores[0].partition: await ask(stores[0])}
    replies = await asyncio.gather(*map(ask, stores), return_exceptions=True)
    answers: dict[int, T] = {}
    for store, reply in zip(stores, replies, strict=True):
        if not isinstance(reply, BaseException):
            answers[store.partition] = reply
        elif not isinstance(reply, UnavailableError) or (store is stores[-1] and not answers):
            raise reply
    return answers
