"""Warns the operator when Redis is set up so that it can lose jobs, or is running out of memory."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import suppress

from shared.errors import UnavailableError
from shared.store import preflight
from shared.store.connection import Connection

log = logging.getLogger(__name__)

CHECK_INTERVAL_SECONDS = 2.0


async def watch(connection: Connection) -> None:
    """Log each warning once, when it arises. Redis may start late, fill up, or be replaced."""
    logged: set[str] = set()
    last_server_id = None
    while True:
        # The worker's heartbeat and the API's maintenance tasks log outages.
        with suppress(UnavailableError):
            # If Redis was down at the start, its first answer gets the checks of a start.
            report = await (preflight.inspect if last_server_id else preflight.require)(connection)
            warnings, server_id = set(_warnings(report)), connection.state.replication_id
            for warning in sorted(warnings - logged):
                log.warning("Redis at %s %s", connection.address, warning)
            if last_server_id not in (None, server_id):
                moved = ", or its slot has moved" if connection.topology.is_cluster else ""
                log.warning(
                    "Redis at %s has restarted, or failed over%s.", connection.address, moved
                )
            logged, last_server_id = warnings, server_id
        await asyncio.sleep(CHECK_INTERVAL_SECONDS)


def _warnings(report: preflight.ServerReport) -> Iterator[str]:
    """The settings are read from INFO, because hosted Redis services forbid CONFIG."""
    if not (info := report.info):
        yield "forbids INFO, so Stoker cannot tell when it is full or has failed over."
    policy = info.get("maxmemory_policy", "noeviction")
    if info.get("maxmemory") == "0":
        yield "has no `maxmemory`, so a backlog can grow until it crashes. Set half of its memory."
    elif policy != "noeviction":
        yield f"evicts jobs when it is full ({policy}). Set `maxmemory-policy noeviction`."
    if info.get("aof_enabled") == "0":
        yield "loses every job since its last snapshot when it restarts. Set `appendonly yes`."
    remedy = "Raise its maxmemory, and check that storage works, since ended jobs move there."
    if not report.accepts_work:
        yield f"is nearly full, so new work is refused. {remedy}"
    if not report.starts_jobs:
        yield f"is full, so no queued job starts. {remedy}"
