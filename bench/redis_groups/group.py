"""What a Sentinel service and a Cluster have in common: starting nodes, and failing them over."""

import asyncio
import signal
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress

from bench.polling import until
from bench.redis_groups.node import Node, Security
from bench.stack import Stack
from cli.children import POLL, free_port
from cli.local_redis import redis_server

# How long a master must be silent before a replica is promoted.
DOWN_AFTER_MILLISECONDS = 1_500
# A planned failover that has not happened in this time is asked for again.
FAILOVER_RETRY_SECONDS = 6


class RedisGroup(ABC):
    """Shards, each of a master and its replicas. Starting a group points its stack at it."""

    def __init__(self, stack: Stack, security: Security, settings: Sequence[str]) -> None:
        self.shards: list[list[Node]] = []
        self._stack, self._security, self._settings = stack, security, settings

    @property
    def nodes(self) -> list[Node]:
        return [node for shard in self.shards for node in shard]

    async def master(self, shard: int) -> Node:
        """Wait until the shard has exactly one master."""
        while True:
            masters = [each for each in self.shards[shard] if await each.is_master()]
            if len(masters) == 1:
                return masters[0]
            await asyncio.sleep(POLL)

    async def until_in_sync(self, shard: int) -> None:
        async def is_in_sync() -> bool:
            nodes = self.shards[shard]
            return sum([await each.is_in_sync() for each in nodes]) == len(nodes) - 1

        await until(is_in_sync)

    async def kill_master(self, shard: int) -> Node:
        """Kill the master, and return it once a replica has been promoted."""
        old = await self.master(shard)
        old.child.process.send_signal(signal.SIGKILL)
        await old.child.exited()
        await self.master(shard)
        return old

    async def fail_over(self, shard: int) -> None:
        """Ask for a planned failover, and return once a replica has been promoted."""
        old = await self.master(shard)
        others = [each for each in self.shards[shard] if each is not old]

        async def is_promoted() -> bool:
            return any([await each.is_master() for each in others])

        while not await is_promoted():
            await self._ask_for_failover(others[0])
            with suppress(TimeoutError):
                await asyncio.wait_for(until(is_promoted, POLL), FAILOVER_RETRY_SECONDS)

    @abstractmethod
    async def _ask_for_failover(self, replica: Node) -> None: ...

    async def _start(self, *lines: str, flags: Sequence[str] = ()) -> Node:
        port = free_port()
        (folder := self._stack.folder / f"redis-{port}").mkdir()
        # Redis rewrites this file, so a restarted server remembers its role.
        config = folder / "redis.conf"
        common = ["bind 127.0.0.1", f'dir "{folder}"', *self._security.settings(port)]
        config.write_text("\n".join([*common, *lines, ""]))
        child = await self._stack.program("redis", [redis_server(), config, *flags])
        node = Node(child, port, self._security.url([port]))
        await until(lambda: _answers(node))
        return node

    async def _start_data_node(self, *lines: str) -> Node:
        login = [f"masterauth {self._security.password}"] if self._security.password else []
        common = ["appendonly yes", 'save ""', "repl-diskless-sync-delay 0", *login]
        return await self._start(*common, *lines, *self._settings)


async def _answers(node: Node) -> bool:
    node.child.check()
    return bool(await node.ask("PING"))
