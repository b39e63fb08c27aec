"""The chore that takes batches forward. It remembers nothing, so any API can do the next step."""

import asyncio
import logging
import math
from collections import Counter
from contextlib import suppress

from api.batches.collect import collect, has_a_whole_part
from api.batches.feed import feed
from api.batches.groups import groups_to_read, models_without_worker
from api.batches.validate import validate
from api.desk import Desk
from api.files.shelf import LostError
from api.files.storage import StorageError
from shared.batches import BatchError
from shared.errors import UnavailableError
from shared.store.claims import HEARTBEAT_INTERVAL
from shared.store.visits import Stage, Visit

log = logging.getLogger(__name__)

# For each stage, so that a long validation or a slow write does not hold up the other batches.
VISITORS = 4


class Visitors:
    """Those of one stage. No owner gets all of them at once."""

    def __init__(self, desk: Desk, stage: Stage) -> None:
        self.stage = stage
        self._desk = desk
        self._busy = Counter[str]()  # by owner
        self._choosing = asyncio.Lock()

    async def visit_one(self) -> bool:
        """True if a batch was due, as another may be."""
        async with self._choosing:
            sated = next((name for name, busy in self._busy.items() if busy == VISITORS - 1), "")
            if not (visit := await self._desk.store.visits.begin(self.stage, passed_over=sated)):
                return False
            self._busy[visit.batch.owner] += 1
        try:
            await _pay(self._desk, visit)
        finally:
            self._busy[visit.batch.owner] -= 1
        return True


async def _pay(desk: Desk, visit: Visit) -> None:
    again, refill_mark, served = False, None, await desk.models.served()
    # Not a TaskGroup, which would wrap the errors that the chore's loop knows by name.
    renewing = asyncio.create_task(_renew(desk, visit))
    try:
        again, refill_mark = await _attend(desk, visit, served), _refill_mark(visit, served)
    except LostError as lost:
        error = BatchError(code=lost.error.code, message=lost.error.message)
        await desk.store.visits.fail(visit.batch.id, [error])
    except StorageError as failure:
        log.warning("%s waits. %s", visit.batch.id, failure)
    except UnavailableError:
        raise
    except Exception:  # One batch must not take every API down in turn.
        log.exception("%s could not be taken forward.", visit.batch.id)
    finally:
        renewing.cancel()
    unserved = models_without_worker(visit, served)
    await desk.store.visits.leave(visit, again=again, refill_mark=refill_mark, waiting_for=unserved)


async def _attend(desk: Desk, visit: Visit, served: set[str]) -> bool:
    """True if the batch has come further, and so may have more to do."""
    batch = visit.batch
    if visit.stage is Stage.VALIDATE:
        await validate(desk, batch)
        return False
    if not batch.has_lines_in_storage and not visit.jobs and batch.moved == batch.last_seq:
        await desk.store.visits.finish(batch.id)
        return False
    # Unmoved results count against the window, but a stop frees the engines whatever storage does.
    if has_a_whole_part(visit) and not (batch.stop and visit.jobs):
        return await collect(desk, visit)
    return await feed(desk, visit, served) or await collect(desk, visit)


def _refill_mark(visit: Visit, served: set[str]) -> int | None:
    """The number of queued lines at which a group may have used a quarter of its own."""
    queued = [group.queued for group in groups_to_read(visit, served) if group.queued]
    return max(0, visit.batch.queued - math.ceil(queued[0] / 4)) if queued else None


async def _renew(desk: Desk, visit: Visit) -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_INTERVAL)
        with suppress(UnavailableError):
            await desk.store.visits.renew(visit)
