"""A chaos run's fleets on a Sentinel service and on a Cluster, whose masters keep changing."""

import asyncio
import time
from abc import abstractmethod
from dataclasses import dataclass, field
from itertools import cycle
from typing import ClassVar, Self

from bench.chaos.fleet import Fleet
from bench.chaos.plan import APIS, FAILOVERS, GPUS, Fault, FaultKind
from bench.redis_groups import Cluster, RedisGroup, SentinelService
from bench.stack import Stack


@dataclass
class _FailoverFleet(Fleet):
    fault_kinds: ClassVar[tuple[FaultKind, ...]] = FAILOVERS
    seconds_after_faults: ClassVar[float] = 8

    group: RedisGroup = field(kw_only=True)

    def __post_init__(self) -> None:
        self._shards = cycle(range(len(self.group.shards)))
        self._failing_over = asyncio.Lock()

    @classmethod
    async def start(cls, stack: Stack) -> Self:
        group = await cls._start_group(stack)
        await group.until_in_sync(0)
        fleet = cls(group.nodes[0].child, group=group)
        for gpu in range(GPUS):
            fleet.workers.append(await fleet._start_worker(stack, gpu, stack.redis_url))
        for _ in range(APIS):
            await fleet._start_api(stack, stack.redis_url)
        return fleet

    async def inject(self, fault: Fault) -> None:
        async with self._failing_over:
            shard = next(self._shards)
            await self.group.until_in_sync(shard)
            if fault.kind is FaultKind.KILL_MASTER:
                (await self.group.kill_master(shard)).child.restart()
            else:
                await self.group.fail_over(shard)
            self.promoted_at.append(time.monotonic())

    @staticmethod
    @abstractmethod
    async def _start_group(stack: Stack) -> RedisGroup: ...


class SentinelFleet(_FailoverFleet):
    @staticmethod
    async def _start_group(stack: Stack) -> RedisGroup:
        return await SentinelService.start(stack)


class ClusterFleet(_FailoverFleet):
    @staticmethod
    async def _start_group(stack: Stack) -> RedisGroup:
        return await Cluster.start(stack, replicas=1)
