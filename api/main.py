"""Starts an API process, and serves until SIGINT or SIGTERM."""

import asyncio
import errno
import ipaddress
import logging
import math
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import uvicorn

from api import maintenance
from api.app import app_for
from api.app_context import AppContext
from api.auth.api_keys import ApiKeyCache
from api.auth.key_marker import KeyMarker
from api.http.connection_limits import BoundedHttp, BoundedWebSocket
from api.object_storage import Storage
from shared import spans
from shared.errors import FatalError, UnavailableError
from shared.overrides import require_attributes
from shared.settings import ApiSettings, ServingSettings
from shared.store import Store, config_warnings
from shared.store.partitions import Partitions
from shared.waiting import first_to_finish

log = logging.getLogger(__name__)

# Seconds after --grace in which a stopping API sends errors to the requests that are still open.
SHUTDOWN_MARGIN = 5
# Seconds. Proxies and clients close idle connections sooner, so they never reuse a closed one.
KEEP_ALIVE_TIMEOUT = 95

require_attributes(uvicorn.Server, "capture_signals", "handle_exit", "shutdown")


class _Server(uvicorn.Server):
    """uvicorn's server, with two overrides for a clean shutdown that it has no setting for."""

    def __init__(self, config: uvicorn.Config, context: AppContext) -> None:
        super().__init__(config)
        self._context = context

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Stop on SIGINT and SIGTERM.

        uvicorn's version raises the signal again when serving ends, which would kill the process
        before it has stopped its background tasks and closed its connections to Redis.
        """
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self.handle_exit, number, None)
        yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Tell open requests about the shutdown first, since uvicorn waits for them to end."""
        log.info("Stopping.")
        self._context.jobs.begin_shutdown()
        await super().shutdown(sockets)


async def serve(settings: ApiSettings) -> None:
    storage = Storage(settings.storage)
    async with Partitions(settings.redis, storage) as partitions:
        await refuse_exposure(settings, partitions)
        with spans.exporting("stoker-api") as tracer, listen(settings) as listener:
            await partitions.check()
            marker = await KeyMarker.read(storage)
            requires_key = marker.exists or _is_exposed(settings)
            api_keys = ApiKeyCache(partitions.owners, settings, requires_key=requires_key)
            context = AppContext(partitions, storage, settings, api_keys)
            with suppress(UnavailableError):  # If Redis is down, the maintenance tasks retry these.
                await api_keys.refresh()
                await context.files.check_storage()
                await marker.update(redis_has_keys=api_keys.has_keys)
            config = uvicorn.Config(
                app_for(context, tracer),
                lifespan="off",
                http=BoundedHttp,
                root_path=settings.root_path,
                log_config=None,
                access_log=False,
                headers=[("server", "stoker")],  # so that no worker mistakes the API for vLLM
                timeout_graceful_shutdown=math.ceil(settings.grace) + SHUTDOWN_MARGIN,
                timeout_keep_alive=KEEP_ALIVE_TIMEOUT,
                ws=BoundedWebSocket,
                # A message over --max-body gets an error. At twice that size, the socket is closed.
                ws_max_size=2 * settings.max_body,
                # Compression takes tens of kilobytes for each socket, to shrink a few tokens.
                ws_per_message_deflate=False,
            )
            log.info("Listening on %s port %d.", settings.host, settings.port)
            await first_to_finish(
                partitions.run(),
                partitions.run_on_each(_keep_connected),
                maintenance.run(context, marker),
                _Server(config, context).serve([listener]),
            )


async def _keep_connected(store: Store) -> None:
    await first_to_finish(store.pubsub.run(), config_warnings.watch(store.connection))


async def refuse_exposure(settings: ServingSettings, partitions: Partitions) -> None:
    """Raise `FatalError` if the API would listen beyond loopback with no keys and no --insecure.

    The keys are in Redis, so on such an address this waits until Redis answers.
    """
    has_warned = False
    while _is_exposed(settings):
        try:
            if await partitions.owners.api_keys(may_use_copy=True):
                return
        except UnavailableError:
            has_warned = has_warned or not await partitions.check()
            await asyncio.sleep(maintenance.INTERVAL)
            continue
        raise FatalError(
            f"--host: anyone who can reach {settings.host} could run and read every job. Make a "
            "key with `stoker keys create NAME`, or add --insecure if that network is trusted."
        )


def listen(settings: ServingSettings) -> socket.socket:
    family, address = _resolve_host(settings)
    try:
        return socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        where = f"{settings.host} port {settings.port}"
        message = f"--port: cannot listen on {where}: {cause}."
        if error.errno == errno.EADDRINUSE:
            message += " Stoker may already be running. If not, choose another --port."
        raise FatalError(message) from error


def _is_exposed(settings: ServingSettings) -> bool:
    _, (host, *_) = _resolve_host(settings)
    return not settings.insecure and not ipaddress.ip_address(host).is_loopback


def _resolve_host(settings: ServingSettings) -> tuple[socket.AddressFamily, tuple[Any, ...]]:
    host, port = settings.host, settings.port
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise FatalError(f"--host: {host!r} is not an address or a known name.") from error
    return family, address
