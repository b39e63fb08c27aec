"""What must happen with the passing of time.

Every API process does all of it. Each chore is one script that checks before it writes, so two
processes at the same chore do no harm, and none needs a lease.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from shared.errors import UnavailableError
from shared.store import Store

log = logging.getLogger(__name__)

INTERVAL = 0.5


async def run(store: Store) -> None:
    async def reap() -> bool:
        if worker := await store.claims.reap():
            log.warning("Worker %s has gone silent. Its jobs are back in the queue.", worker)
        return worker is not None

    async with asyncio.TaskGroup() as tasks:
        for chore in (reap, store.jobs.expire_overdue, store.jobs.erase_old):
            tasks.create_task(_repeat(chore))


async def _repeat(chore: Callable[[], Awaitable[bool]]) -> None:
    """A chore says whether it has more to do at once."""
    while True:
        with suppress(UnavailableError):
            if await chore():
                continue
        await asyncio.sleep(INTERVAL)
