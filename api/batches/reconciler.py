"""Advances batches, one step at a time: scan the input, feed lines, flush results, finish.

A step leases one batch and reads its state from Redis. Nothing is kept between steps, so any API
can take the next step.
"""

import asyncio
import logging
import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from api.batches.feed import Feeder
from api.batches.flush import flush_results, has_a_full_part
from api.batches.groups import groups_to_read, models_without_worker
from api.batches.scan import scan_input
from api.files.service import FileLostError, FileService
from api.model_registry import ModelRegistry
from api.object_storage import StorageError
from shared.errors import UnavailableError
from shared.settings import ApiSettings
from shared.store import Store
from shared.store.batch_steps import BatchStep, Stage
from shared.store.claims import HEARTBEAT_INTERVAL
from stoker.wire.batch import BatchError

log = logging.getLogger(__name__)

# For each stage, so that a long scan or a slow write does not hold up the other batches.
CONCURRENT_STEPS = 4


@dataclass
class BatchReconciler:
    """Advances the batches at one stage. No owner gets all of the concurrent steps."""

    store: Store
    files: FileService
    models: ModelRegistry
    settings: ApiSettings
    stage: Stage
    _steps_by_owner: Counter[str] = field(default_factory=Counter)
    _choosing: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def run_one_step(self) -> bool:
        """True if a batch was due, since another may then be due too."""
        async with self._choosing:
            at_limit = (o for o, n in self._steps_by_owner.items() if n == CONCURRENT_STEPS - 1)
            if not (step := await self.store.batch_steps.begin(self.stage, next(at_limit, ""))):
                return False
            self._steps_by_owner[step.batch.owner] += 1
        try:
            await self._run_step(step)
        finally:
            self._steps_by_owner[step.batch.owner] -= 1
        return True

    async def _run_step(self, step: BatchStep) -> None:
        steps, loaded = self.store.batch_steps, await self.models.loaded()
        again, refill_mark = False, None
        # Not a TaskGroup, which would wrap the errors that are told apart by type.
        renewing = asyncio.create_task(self._renew_lease(step))
        try:
            again, refill_mark = await self._advance(step, loaded), _refill_mark(step, loaded)
        except FileLostError as lost:
            error = BatchError(code=lost.error.code, message=lost.error.message)
            await steps.fail_batch(step.batch.id, [error])
        except StorageError as failure:
            log.warning("%s waits. %s", step.batch.id, failure)
        except UnavailableError:
            raise
        except Exception:  # Otherwise one batch could crash each API that advances it.
            log.exception("%s could not be advanced.", step.batch.id)
        finally:
            renewing.cancel()
        unserved = models_without_worker(step, await self.models.served())
        await steps.end(step, again=again, refill_mark=refill_mark, waiting_for=unserved)

    async def _advance(self, step: BatchStep, loaded: set[str]) -> bool:
        """True if the batch has advanced, and so may have more to do at once."""
        store, batch = self.store, step.batch
        if step.stage is Stage.VALIDATE:
            await scan_input(batch, store.batch_steps, self.files, self.models)
            return False
        if not batch.has_lines_in_storage and not step.jobs and batch.flushed == batch.last_seq:
            await store.batch_steps.finish_batch(batch.id)
            return False
        # A full part is flushed before more lines are fed, which bounds Redis's memory. Stopping
        # the running lines comes first, so that it frees the engines even if storage is down.
        may_feed = not has_a_full_part(step) or (batch.stop and step.jobs)
        feeder = Feeder(store, self.files, self.models, self.settings, step)
        if may_feed and await feeder.feed(loaded):
            return True
        return await flush_results(step, store.batch_window, self.files)

    async def _renew_lease(self, step: BatchStep) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_INTERVAL)
            with suppress(UnavailableError):  # A lost lease only lets another API repeat the step.
                await self.store.batch_steps.renew(step)


def _refill_mark(step: BatchStep, loaded: set[str]) -> int | None:
    """The queued lines at which the next step is due: after a quarter of a group's have started."""
    queued = [group.queued for group in groups_to_read(step, loaded) if group.queued]
    return max(0, step.batch.queued - math.ceil(queued[0] / 4)) if queued else None
