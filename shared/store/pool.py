"""redis-py's pool of connections, with what it takes to outlast a restart or a fail-over."""

import asyncio
import os
import time
from typing import Any, cast

import hiredis
from redis.asyncio import BlockingConnectionPool
from redis.asyncio.connection import AbstractConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisError
from redis.exceptions import TimeoutError as RedisTimeoutError

from shared.errors import FatalError

# Redis works on one command at a time, so more connections would only move the waiting there.
SIZE = 32
# After this many idle seconds a connection is closed. Hosted Redis limits how many are open.
LONGEST_IDLE = 30.0


class _Mended(AbstractConnection):
    released_at = 0.0

    def cut(self) -> None:
        """Fail the command that is under way, so that it is sent again on a new connection."""
        if self._writer:
            self._writer.transport.abort()

    @property
    def is_closed_by_server(self) -> bool:
        return bool(self._reader and (self._reader.at_eof() or self._reader.exception()))

    def pack_command(self, *args: Any) -> list[bytes]:
        """In C, as only redis-py's blocking client does. A name may be of two words."""
        return [hiredis.pack_command((*args[0].split(), *args[1:]))]

    async def send_packed_command(self, command: Any, check_health: bool = True) -> None:
        """Keeps the time itself, since redis-py would use `asyncio.wait_for`.

        That takes a task for every command, and in Python 3.11 it drops a cancellation that comes
        just as the send ends. The cancelled task would then run on for ever.
        """
        await self.connect()  # type: ignore[no-untyped-call]
        timeout, self.socket_timeout = self.socket_timeout, None
        try:
            async with asyncio.timeout(timeout):
                await super().send_packed_command(command, check_health)
        except TimeoutError as error:
            raise RedisTimeoutError("Timeout writing to socket") from error
        except RuntimeError as error:  # uvloop's word for a connection that has just been closed
            raise RedisConnectionError("Connection closed by server.") from error
        finally:
            self.socket_timeout = timeout


class Pool(BlockingConnectionPool):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.connection_class = type("Connection", (_Mended, self.connection_class), {})
        self._stale: set[AbstractConnection] = set()

    def bare_connection(self) -> AbstractConnection:
        """One that is made like the others, and is the caller's to keep."""
        return self.connection_class(**self.connection_kwargs)

    def renew(self) -> None:
        """One is half-open, or leads to a server that is no longer the master. So may all be."""
        self._stale = {*self._available_connections, *self._in_use_connections}

    def cut_stale(self) -> None:
        for connection in self._stale & self._in_use_connections:
            cast(_Mended, connection).cut()

    async def ensure_connection(self, connection: AbstractConnection) -> None:
        """redis-py would try a read, which costs more than most commands."""
        if connection in self._stale or cast(_Mended, connection).is_closed_by_server:
            self._stale.discard(connection)
            await connection.disconnect(nowait=True)
        await connection.connect()

    async def release(self, connection: AbstractConnection) -> None:
        """The free connections are a stack, so those that a burst opened sink to its bottom."""
        now = cast(_Mended, connection).released_at = time.monotonic()
        await super().release(connection)
        free = cast(list[_Mended], self._available_connections)
        while free and now - free[0].released_at > LONGEST_IDLE:
            self._stale.discard(idle := free.pop(0))
            await idle.disconnect(nowait=True)


def open_pool(url: str, timeout: float) -> Pool:
    try:
        pool = Pool.from_url(
            url,
            max_connections=SIZE,
            timeout=timeout,
            socket_timeout=timeout,
            socket_connect_timeout=timeout,
            # A pooled connection may have died unseen, and all we send is safe to send twice.
            retry=Retry(NoBackoff(), 1),
            retry_on_error=[RedisConnectionError],
            # By default, redis-py 5 takes a certificate for any name.
            **({"ssl_check_hostname": True} if url.startswith("rediss:") else {}),
        )
        pool.bare_connection()  # Which tries the URL's options.
    except TypeError as error:
        option = str(error).rpartition(" ")[2]
        message = f"--redis: unknown option {option}. Those of TLS need rediss://."
        raise FatalError(message) from error
    except (ValueError, RedisError) as error:
        raise FatalError(f"--redis: {error}") from error
    for option in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"):
        if (file := pool.connection_kwargs.get(option)) and not os.access(file, os.R_OK):
            raise FatalError(f"--redis: cannot read {file}, which `{option}` names.")
    return pool
