"""Keeps one of the worker's own engines loaded: swaps models, and restarts an engine that fails.

Start reading at `run`, which is the loop, and `_swap`, which is the order of one swap.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from shared.errors import FatalError
from shared.store import Store
from shared.store.partitions import Partitions
from shared.waiting import first_to_finish, wait_at_most
from stoker.messages import count_of
from worker.admission.controller import AdmissionController
from worker.engine.monitor import Monitor
from worker.loop import WorkerLoop
from worker.swapping.engines import LoadError, OwnEngines
from worker.swapping.failures import LoadFailures
from worker.swapping.planner import Planner
from worker.swapping.shared_failures import SharedFailures
from worker.swapping.state import SwapState

log = logging.getLogger(__name__)

# The bounds on the time between two plans. A new job for another model cuts the wait short.
MIN_POLL_SECONDS = 0.1
MAX_POLL_SECONDS = 0.5
# How long background jobs get to finish while an interactive job waits for the swap.
GRACE_SECONDS = 2.0


class Swapper:
    def __init__(
        self,
        partitions: Partitions,
        engines: OwnEngines,
        worker: WorkerLoop,
        monitor: Monitor,
        admission: AdmissionController,
        state: SwapState,
        hang_timeout: float,
        on_change: Callable[[], None],
    ) -> None:
        self._partitions = partitions
        self._engines = engines
        self._worker = worker
        self._monitor = monitor
        self._admission = admission
        self._state = state
        self._hang_timeout = hang_timeout
        self._on_change = on_change
        self._failures = LoadFailures(engines.served_names)
        self._shared_failures = SharedFailures(engines.served_names)
        self._planner = Planner(partitions, engines, self._failures, worker, admission)
        self._policy = self._planner.policy
        self._last_loaded: str | None = None
        self._answers_before_turn = 0
        self._on_gpus = f" on GPU {','.join(engines.gpus)}" if engines.gpus else ""  # for the log
        self._engine_up_at = 0.0  # when the loaded engine was last seen to be up
        self._new_job = asyncio.Event()
        self._publish_state(loading=next(iter(engines.served_names)))

    async def run(self) -> None:
        """Load and swap models until the worker stops. Raises `FatalError` if none can load."""
        with ExitStack() as subscriptions:
            for model, names in self._planner.served_names.items():
                for name in names:
                    wake = partial(self._note_new_job, model)
                    subscriptions.enter_context(
                        self._partitions.on_work(name, self._worker.id, wake)
                    )
            while not self._worker.is_stopping:
                await self._kill_engine_if_failed()
                target = await self._choose()
                self._read_shared_failures()  # The target may just have failed on another worker.
                if target and target in self._failures.loadable(time.monotonic()):
                    await self._swap(target)
                self._publish_state(loading=None)
                await self._wait()

    async def _choose(self) -> str | None:
        if not self._policy.current:
            return await self._planner.first_model(preferred=self._last_loaded)
        return None if self._worker.is_drained else await self._planner.next_model()

    async def _swap(self, target: str) -> None:
        await self._worker.pause()
        target, requeued = await self._finish_running_jobs(target)
        if target != self._policy.current and not self._worker.is_stopping:
            if self._policy.current:
                log.info("Swapping from %s to %s%s.", self._policy.current, target, self._on_gpus)
                self._end_turn(requeued)
                await self._engines.unload(target)
            await self._load(target)
        self._worker.resume()

    async def _finish_running_jobs(self, target: str) -> tuple[str, int]:
        """Wait until no job runs.

        Returns the model to load, which may have changed meanwhile, and the jobs requeued for it.
        """
        began_at, requeued = time.monotonic(), 0
        self._publish_state(loading=target)
        while self._worker.attempts and target != self._policy.current:
            may_requeue = self._policy.may_requeue_for(
                target, has_progressed=self._answers_in_turn > 0
            )
            if may_requeue and time.monotonic() - began_at > GRACE_SECONDS:
                requeued += self._requeue_for(target)
            await asyncio.sleep(MIN_POLL_SECONDS)
            await self._kill_engine_if_failed()
            target = await self._planner.reconsider(target)
            self._publish_state(loading=target)
        return target, requeued

    def _requeue_for(self, target: str) -> int:
        running = [each for each in self._worker.attempts.values() if not each.abort_outcome]
        self._worker.requeue_background_jobs()
        if count := sum(each.abort_outcome is not None for each in running):
            message = "Requeued %s%s, since an interactive job waits for %s."
            log.info(message, count_of(count, "background job"), self._on_gpus, target)
        return count

    async def _load(self, model: str) -> None:
        """Load the model, or instead one that becomes more urgent meanwhile."""
        while True:
            self._publish_state(loading=model)
            began_at = time.monotonic()
            try:
                more_urgent = await first_to_finish(
                    self._load_and_attach(model), self._until_more_urgent(model)
                )
            except LoadError as error:
                return self._note_failure(model, error)
            seconds = time.monotonic() - began_at
            if not more_urgent or self._policy.current:  # The load may have ended just then.
                return log.info("Loaded %s%s in %.1f s.", model, self._on_gpus, seconds)
            reason = f"no job waits for {model}"
            if self._policy.has_jobs(model):
                reason = "an interactive job waits for it"
                self._policy.note_abandoned_start(model, seconds)
            log.info("Loading %s%s instead, since %s.", more_urgent, self._on_gpus, reason)
            model = more_urgent

    async def _load_and_attach(self, model: str) -> None:
        url = await self._engines.load(model)
        self._failures.note_success(model)
        self._shared_failures.remove(model)
        self._state.swaps += self._last_loaded not in (None, model)
        self._last_loaded, self._answers_before_turn = model, self._worker.answer_count
        self._engine_up_at = time.monotonic()
        self._policy.begin_turn(model, self._engine_up_at)
        self._admission.reset()
        self._worker.forget_recent_jobs()
        if await self._monitor.attach(url):
            self._planner.served_names[model] = self._monitor.models

    async def _until_more_urgent(self, model: str) -> str:
        """Wait for a more urgent model, and return it. A wake-up is too quick to be given up."""
        while True:
            await self._wait()
            urgent = await self._planner.reconsider(model) if self._engines.is_starting else model
            if urgent != model and not self._policy.current:  # Otherwise the model has loaded.
                return urgent

    async def _kill_engine_if_failed(self) -> None:
        if not self._policy.current:
            return
        now = time.monotonic()
        if self._monitor.is_up:
            self._engine_up_at = now
        if message := self._engines.exit_message():
            log.warning("%s", message)
        elif self._monitor.is_hung or now - self._engine_up_at > self._hang_timeout:
            log.warning("vLLM has not worked for %g s, and is restarted.", self._hang_timeout)
        else:
            return
        self._end_turn()
        await self._engines.kill()

    def _end_turn(self, requeued: int = 0) -> None:
        self._monitor.detach()
        self._policy.end_turn(finished=self._answers_in_turn, requeued=requeued)

    @property
    def _answers_in_turn(self) -> int:
        return self._worker.answer_count - self._answers_before_turn

    def _note_failure(self, model: str, error: LoadError) -> None:
        self._failures.set_shared(self._shared_failures.read())
        is_new = self._failures.note_failure(model, error, time.monotonic())
        if (failure := self._failures[model]) and failure.delay and not error.is_gpu_busy:
            self._shared_failures.write(model, failure)
        if is_new and self._failures.all_failed_to_load:
            raise FatalError(str(error)) from error
        if is_new:
            log.error("%s", error)

    def _read_shared_failures(self) -> None:
        self._failures.set_shared(self._shared_failures.read())
        if self._failures.all_failed_to_load:
            raise FatalError(f"No model could be loaded{self._on_gpus}. The causes are logged.")

    def _publish_state(self, *, loading: str | None) -> None:
        state, names = self._state, self._planner.served_names
        retried = {loading, *self._policy.waiting} & {*self._failures.loadable(time.monotonic())}
        errors = {m: error for m, error in self._failures.messages.items() if m not in retried}
        state.gpus = self._engines.gpus
        state.load_errors = {name: errors[model] for model in errors for name in names[model]}
        if len(names) > 1:
            state.offered = [
                name for model in names if model not in errors for name in names[model]
            ]
        state.loading = list(names[loading]) if loading else []
        state.waiting = [names[model][0] for model in self._policy.waiting]
        state.is_lingering = self._policy.is_lingering
        self._on_change()

    def _note_new_job(self, model: str, _: Store) -> None:
        if model != self._policy.current:
            self._new_job.set()

    async def _wait(self) -> None:
        self._new_job.clear()
        await asyncio.sleep(MIN_POLL_SECONDS * self._planner.poll_interval_factor)
        longest = (MAX_POLL_SECONDS - MIN_POLL_SECONDS) * self._planner.poll_interval_factor
        await wait_at_most(longest, self._new_job)
