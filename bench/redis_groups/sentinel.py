"""A master with replicas, watched by three Sentinels."""

from collections.abc import Sequence
from functools import partial
from typing import Self

from bench.polling import until
from bench.redis_groups.group import DOWN_AFTER_MILLISECONDS, RedisGroup
from bench.redis_groups.node import OPEN, Node, Security
from bench.stack import Stack

SERVICE = "queue"


class SentinelService(RedisGroup):
    sentinels: Sequence[Node] = ()

    @classmethod
    async def start(
        cls,
        stack: Stack,
        replicas: int = 2,
        security: Security = OPEN,
        settings: Sequence[str] = (),
    ) -> Self:
        group = cls(stack, security, settings)
        master = await group._start_data_node()
        follow = f"replicaof 127.0.0.1 {master.port}"
        group.shards = [[master, *[await group._start_data_node(follow) for _ in range(replicas)]]]
        await group.until_in_sync(0)
        watch = [
            f"sentinel monitor {SERVICE} 127.0.0.1 {master.port} 2",
            f"sentinel down-after-milliseconds {SERVICE} {DOWN_AFTER_MILLISECONDS}",
            f"sentinel failover-timeout {SERVICE} 3000",
            *([f"sentinel auth-pass {SERVICE} {security.password}"] if security.password else []),
        ]
        group.sentinels = [await group._start(*watch, flags=["--sentinel"]) for _ in range(3)]
        ports = [each.port for each in group.sentinels]
        stack.redis_url = security.url(ports, "+sentinel", f"/{SERVICE}")
        return group

    async def until_in_sync(self, shard: int) -> None:
        """Also wait until the Sentinels know each other and every replica."""
        await super().until_in_sync(shard)

        async def knows_all(sentinel: Node) -> bool:
            replicas = await sentinel.ask("SENTINEL", "REPLICAS", SERVICE) or []
            usable = [
                each
                for each in replicas
                if b"ok" in each and each[each.index(b"flags") + 1] == b"slave"
            ]
            others = await sentinel.ask("SENTINEL", "SENTINELS", SERVICE) or []
            return len(usable) == len(self.nodes) - 1 and len(others) == len(self.sentinels) - 1

        for sentinel in self.sentinels:
            await until(partial(knows_all, sentinel))

    async def _ask_for_failover(self, replica: Node) -> None:
        await self.sentinels[0].ask("SENTINEL", "FAILOVER", SERVICE)
