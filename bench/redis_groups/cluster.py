"""A Redis Cluster, whose hash slots can be moved between its shards step by step."""

from collections.abc import Sequence
from functools import partial
from typing import Self

from bench.polling import until
from bench.redis_groups.group import DOWN_AFTER_MILLISECONDS, RedisGroup
from bench.redis_groups.node import OPEN, Node, Security
from bench.stack import Stack
from cli.children import free_port

SLOTS = 16_384


class Cluster(RedisGroup):
    @classmethod
    async def start(
        cls,
        stack: Stack,
        shards: int = 3,
        replicas: int = 0,
        security: Security = OPEN,
        settings: Sequence[str] = (),
    ) -> Self:
        group = cls(stack, security, settings)
        for number in range(shards):
            master = await group.start_node()
            first, last = SLOTS * number // shards, SLOTS * (number + 1) // shards - 1
            await master.ask("CLUSTER", "ADDSLOTSRANGE", first, last)
            await master.ask("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            group.shards.append([master, *[await group.start_node() for _ in range(replicas)]])
        await group._join()
        for master, *followers in group.shards:
            for each in followers:
                await each.ask("CLUSTER", "REPLICATE", await master.ask("CLUSTER", "MYID"))
        for number in range(shards):
            await group.until_in_sync(number)
        stack.redis_url = group.nodes[0].url
        return group

    async def add_shard(self) -> Node:
        """Add a master that has no slots yet."""
        self.shards.append([master := await self.start_node()])
        await self._join()
        return master

    async def shard_of(self, slot: int) -> int:
        for node in self.nodes:
            for first, last, (_, port, *_), *_ in await node.ask("CLUSTER", "SLOTS") or ():
                if first <= slot <= last:
                    return next(
                        n for n, each in enumerate(self.shards) if port in [a.port for a in each]
                    )
        raise LookupError(f"No shard has slot {slot}.")

    async def begin_moving(self, slot: int, target: Node) -> Node:
        """Mark the slot as moving, as `redis-cli --cluster reshard` does. Returns its source."""
        source = await self.master(await self.shard_of(slot))
        await target.ask(
            "CLUSTER", "SETSLOT", slot, "IMPORTING", await source.ask("CLUSTER", "MYID")
        )
        await source.ask(
            "CLUSTER", "SETSLOT", slot, "MIGRATING", await target.ask("CLUSTER", "MYID")
        )
        return source

    async def move_keys(self, slot: int, source: Node, target: Node, count: int) -> bool:
        """Move some of the slot's keys. Returns False if there were none."""
        if names := await source.ask("CLUSTER", "GETKEYSINSLOT", slot, count):
            await source.ask("MIGRATE", "127.0.0.1", target.port, "", 0, 5_000, "KEYS", *names)
        return bool(names)

    async def finish_moving(self, slot: int, source: Node, target: Node) -> None:
        while await self.move_keys(slot, source, target, 100):
            pass
        others = (each for each in self.nodes if each not in (source, target))
        for node in (target, source, *others):
            await node.ask("CLUSTER", "SETSLOT", slot, "NODE", await target.ask("CLUSTER", "MYID"))

    async def _ask_for_failover(self, replica: Node) -> None:
        await replica.ask("CLUSTER", "FAILOVER")

    async def start_node(self) -> Node:
        """Start a node that has no slots, and knows no other node."""
        return await self._start_data_node(
            "cluster-enabled yes",
            f"cluster-port {free_port()}",
            f"cluster-node-timeout {DOWN_AFTER_MILLISECONDS}",
            "cluster-require-full-coverage no",
            *(["tls-cluster yes"] if self._security.certificate else []),
        )

    async def _join(self) -> None:
        for index, node in enumerate(self.nodes):
            _, bus_port = await node.ask("CONFIG", "GET", "cluster-port")
            for earlier in self.nodes[:index]:
                await earlier.ask("CLUSTER", "MEET", "127.0.0.1", node.port, bus_port)

        async def has_joined(node: Node) -> bool:
            info, others = await node.ask("CLUSTER", "INFO"), await node.ask("CLUSTER", "NODES")
            is_whole = b"cluster_state:ok" in info and b"cluster_slots_ok:%d" % SLOTS in info
            return (
                is_whole and b"handshake" not in others and others.count(b"\n") == len(self.nodes)
            )

        for node in self.nodes:
            await until(partial(has_joined, node))
