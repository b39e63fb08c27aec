"""Sends commands and scripts to one partition's master, and follows that master if it moves."""

import asyncio
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from redis import exceptions
from redis.asyncio import Redis

from shared.store import keys, server_state
from shared.store.errors import ReplyError, translated
from shared.store.pool import Address, Argument, PooledConnection, open_pool
from shared.store.pool import Command as PlainCommand
from shared.store.script_source import assemble
from shared.store.scripts import Command, ScriptCall, Scripts, sha_of
from shared.store.server_state import ServerState
from shared.store.topology import Topology

# No reply for this long means a half-open connection or a frozen server.
TIMEOUT_SECONDS = 5.0
# How long a script's writes may take to reach the replicas of a Sentinel service.
REPLICA_MILLISECONDS = 500
# With these codes a Cluster says that the slot has moved, or is being moved. Nothing has run.
_REDIRECT_CODES = ("MOVED", "ASK", "TRYAGAIN")
REDIRECT_PAUSE_SECONDS = 0.05
# For this long after such a reply or a timeout, other partitions are preferred.
AVOID_SECONDS = 3.0


class _UnconfirmedError(exceptions.ConnectionError):
    """The master has been replaced, and its replicas have not confirmed a write."""


class Connection:
    def __init__(
        self, topology: Topology, partition: int = 0, timeout: float = TIMEOUT_SECONDS
    ) -> None:
        self.topology = topology
        self.partition = partition
        self.pool = open_pool(topology.master_url)
        self.redis = Redis(connection_pool=self.pool)  # redis-py's client, for tests and benchmarks
        self.scripts = Scripts(lambda commands: self.run_all(commands, atomic=True))
        self.state = ServerState()
        self._timeout = timeout
        self._stalled_at = -math.inf

    @property
    def address(self) -> str:
        """Names the server in messages."""
        master = self.pool.address
        return self.topology.name + (" (master {}:{})".format(*master) if master else "")

    @property
    def is_avoided(self) -> bool:
        """Whether a call has just timed out or found the slot moving, with no script run since."""
        return time.monotonic() - self._stalled_at < AVOID_SECONDS

    def name_of(self, name: str) -> str:
        """The name of a key or channel in this partition."""
        return keys.in_partition(name, self.partition) if self.topology.is_cluster else name

    async def run(self, *command: Argument) -> Any:
        """Run one plain command, and return its reply."""
        return (await self.run_all([command]))[0]

    async def run_all(self, commands: Sequence[Command], *, atomic: bool = False) -> list[Any]:
        """Run commands in order, in one round trip. Every command must be safe to send twice.

        Reads must not be `atomic`, because a full Redis refuses every transaction.
        """
        if not commands:
            return []
        with self.translate_errors():
            async with asyncio.timeout(self._timeout):
                return await self._run_with_retries(commands, atomic and len(commands) > 1)

    async def follow_master(self) -> None:
        """Point the pool at the master, as far as that is known."""
        master = await self.topology.master_of(self.partition)
        if master and master != self.pool.address:
            self.pool.move_to(master)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise `UnavailableError` for an outage, and `StoreError` for any other Redis error."""
        try:
            yield
        except (exceptions.RedisError, OSError) as error:
            is_read_only = isinstance(error, ReplyError) and error.code == "READONLY"
            if is_read_only or isinstance(error, TimeoutError | exceptions.TimeoutError):
                self.pool.mark_all_stale()
                self._stalled_at = time.monotonic()
            raise translated(error, self.address) from error

    async def ping(self) -> None:
        await self.run("PING")

    async def require_writable(self) -> None:
        """Raise `UnavailableError` if Redis is down or refuses all writes. A full Redis passes."""
        await self.scripts.check_writable()

    async def now(self) -> float:
        """The time on Redis's clock, by which all of a job's times are set."""
        seconds, microseconds = await self.run("TIME")
        return int(seconds) + int(microseconds) / 1e6

    async def read_state(self) -> ServerState:
        """Read the server's memory and replication id anew."""
        generation, now = self.pool.generation, time.monotonic()
        replies = await self.read_info("memory", "replication")
        self.state = ServerState.parse([replies], generation, now)
        return self.state

    async def read_info(self, *sections: str) -> bytes:
        """These sections of INFO, or nothing if the host forbids that command."""
        with self.translate_errors():
            async with asyncio.timeout(self._timeout):
                await self.follow_master()
                commands = (("INFO", each) for each in sections)
                replies = await self.pool.ask(*commands, seconds=self._timeout)
        return b"".join(each for each in replies if isinstance(each, bytes))

    async def close(self) -> None:
        await self.pool.disconnect()

    async def _run_with_retries(self, commands: Sequence[Command], atomic: bool) -> list[Any]:
        """Retry once on a broken connection or a missing script, and whenever the master moves."""
        may_reconnect = may_load_scripts = True
        give_up_at = time.monotonic() + 0.8 * self._timeout  # in time to report the cause
        while True:
            await self.follow_master()
            master = self.pool.address
            try:
                return await self._run(commands, atomic)
            except ReplyError as error:
                if error.code == "NOSCRIPT" and may_load_scripts:
                    may_load_scripts = False
                    await self._load_scripts(commands)
                elif error.code in _REDIRECT_CODES and time.monotonic() < give_up_at:
                    if not self.topology.is_cluster:
                        raise
                    if not await self._has_moved_from(master):
                        self._stalled_at = time.monotonic()
                        await asyncio.sleep(REDIRECT_PAUSE_SECONDS)
                    may_load_scripts = True
                elif error.code == "READONLY" and await self._has_moved_from(master):
                    may_load_scripts = True
                else:
                    raise
            except exceptions.ConnectionError:
                # A pooled connection may have died unnoticed.
                if not may_reconnect and not await self._has_moved_from(master):
                    raise
                may_reconnect, may_load_scripts = False, True

    async def _has_moved_from(self, master: Address | None) -> bool:
        await self.topology.refresh()
        await self.follow_master()
        return self.pool.address != master

    async def _load_scripts(self, commands: Sequence[Command]) -> None:
        partition = self.partition if self.topology.is_cluster else None
        names = {each.script.name for each in commands if isinstance(each, ScriptCall)}
        await self._run([("SCRIPT", "LOAD", assemble(each, partition)) for each in names], False)

    async def _run(self, commands: Sequence[Command], atomic: bool) -> list[Any]:
        calls = [each for each in commands if isinstance(each, ScriptCall)]
        master, replica_count = self.pool.address, self.topology.replica_count if calls else 0
        connection = await self.pool.get_connection()
        try:
            if calls:
                await self._make_state_usable(connection, commands, calls)
            must_refresh = bool(calls) and self.state.is_due_for_refresh(time.monotonic())
            plain = list(map(self._as_plain, commands))
            sent = [("MULTI",), *plain, ("EXEC",)] if atomic else plain
            count, generation, now = len(sent), self.pool.generation, time.monotonic()
            if replica_count:
                sent.append(("WAIT", replica_count, REPLICA_MILLISECONDS))
            if must_refresh:
                sent += server_state.READ_COMMANDS
            replies = await connection.exchange(sent)
        finally:
            await self.pool.release(connection)
        if must_refresh:
            self.state = ServerState.parse(replies[count:], generation, now)
        results = _results(commands, replies[:count], atomic)
        if calls:
            self._stalled_at = -math.inf
        if replica_count:
            confirmed = replies[count] if isinstance(replies[count], int) else 0
            if confirmed < replica_count and not await self.topology.accepts_fewer_replicas(
                confirmed, master
            ):
                raise _UnconfirmedError("it is failing over")
        return results

    async def _make_state_usable(
        self, connection: PooledConnection, commands: Sequence[Command], calls: Sequence[ScriptCall]
    ) -> None:
        """Count the bytes that are about to be sent, and reread INFO if the scripts need that."""
        generation, now = self.pool.generation, time.monotonic()
        for_memory = any(each.script.reads_memory for each in calls)
        self.state.bytes_sent_since += sum(map(_body_bytes, commands))
        if not self.state.is_usable(generation, now, for_memory=for_memory):
            replies = await connection.exchange(server_state.READ_COMMANDS)
            self.state = ServerState.parse(replies, generation, now)
            self.state.used_bytes += sum(map(_body_bytes, commands))

    def _as_plain(self, command: Command) -> PlainCommand:
        is_cluster = self.topology.is_cluster
        if isinstance(command, ScriptCall):
            sha = sha_of(command.script.name, self.partition if is_cluster else None)
            json, *raw = command.arguments
            return "EVALSHA", sha, 1, self.name_of(_DECLARED), json, self.state.argument, *raw
        if not is_cluster:
            return command
        name = "SPUBLISH" if command[0] == "PUBLISH" else command[0]
        return name, *(self.name_of(a) if isinstance(a, keys.KeyName) else a for a in command[1:])


_DECLARED = keys.DECLARED()


def _body_bytes(command: Command) -> int:
    arguments = command.arguments if isinstance(command, ScriptCall) else command
    return sum(len(each) for each in arguments if isinstance(each, bytes))


def _results(commands: Sequence[Command], replies: list[Any], atomic: bool) -> list[Any]:
    """Raise the first error among the replies. Otherwise return them, with hashes as dicts."""
    _raise_first_error(replies)
    if atomic:
        _raise_first_error(replies := replies[-1])
    for index, command in enumerate(commands):
        if not isinstance(command, ScriptCall) and command[0] == "HGETALL":
            replies[index] = dict(zip(replies[index][::2], replies[index][1::2], strict=True))
    return replies


def _raise_first_error(replies: list[Any]) -> None:
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
