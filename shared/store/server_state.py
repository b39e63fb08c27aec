"""What scripts need to know from Redis's INFO, which some hosts forbid inside a script.

A connection reads INFO from time to time, and passes the result to each script: see
lua/lib/info.lua.
"""

import math
import re
from dataclasses import dataclass
from typing import Any, Self

from shared.store.pool import Command

READ_COMMANDS: tuple[Command, ...] = (("INFO", "memory"), ("INFO", "replication"))
# An older state is read again along with the next script, at no extra round trip.
REFRESH_SECONDS = 0.25
# A script never gets an older state than this.
MAX_AGE_SECONDS = 1.5
# Above this share of `maxmemory`, a script that checks the memory always gets a new reading.
NEARLY_FULL = 0.6
# It also gets one after this process has sent this share of `maxmemory` since the last reading.
MAX_UNCOUNTED_SHARE = 0.02


@dataclass(slots=True)
class ServerState:
    pool_generation: int = -1
    read_at: float = -math.inf
    replication_id: str = "-"  # its first ten characters, which a restart or failover changes
    used_bytes: int = 0
    max_bytes: int = 0  # `maxmemory`, or 0 if there is none
    bytes_sent_since: int = 0

    @classmethod
    def parse(cls, replies: list[Any], pool_generation: int, read_at: float) -> Self:
        """Read the replies to READ_COMMANDS. They are errors if the host forbids INFO."""
        info = b"".join(each for each in replies if isinstance(each, bytes)).decode()

        def field(name: str, default: str) -> str:
            return found[1] if (found := re.search(rf"\n{name}:(\w+)", info)) else default

        used, limit = int(field("used_memory", "0")), int(field("maxmemory", "0"))
        return cls(pool_generation, read_at, field("master_replid", "-")[:10], used, limit)

    @property
    def argument(self) -> str:
        return f"{self.replication_id} {self.used_bytes} {self.max_bytes}"

    @property
    def memory_in_use(self) -> float:
        return self.used_bytes / self.max_bytes if self.max_bytes else 0

    def is_due_for_refresh(self, now: float) -> bool:
        return now - self.read_at > REFRESH_SECONDS

    def is_usable(self, pool_generation: int, now: float, *, for_memory: bool) -> bool:
        if pool_generation != self.pool_generation or now - self.read_at > MAX_AGE_SECONDS:
            return False
        if not for_memory or not self.max_bytes:
            return True
        may_have_grown = self.bytes_sent_since > MAX_UNCOUNTED_SHARE * self.max_bytes
        return self.memory_in_use < NEARLY_FULL and not may_have_grown
