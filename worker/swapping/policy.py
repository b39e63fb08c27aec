"""Decides which model a worker should have loaded. No I/O, and time is passed in.

A model that has jobs and no worker takes turns with the loaded one, as worker/turns.py decides.
Once every such model has a worker, the workers divide themselves between the backlogs.
"""

import math
from dataclasses import replace

from stoker.wire.job import Priority
from worker.swapping.demand import Demand, ModelDemand
from worker.turns import MAX_IDLE_SECONDS, Activity, SwapCost, Turns

# In a fleet, a busy worker leaves a waiting model to an idle worker for this long.
BUSY_WORKER_DELAY_SECONDS = 1.0
# For this long after an interactive job, a model keeps the workers that its load needs.
IN_USE_SECONDS = 300.0
# After a swap, a worker needs this long to measure its speed, before it compares backlogs again.
MIN_STAY_SECONDS = 10.0
# An engine goes on starting for this long after its queue has emptied, since a client that timed
# out may try again.
UNWANTED_START_SECONDS = 3.0


class SwapPolicy:
    def __init__(self) -> None:
        self._turns = Turns()
        self._demand, self._cost = Demand(), SwapCost(0)
        self._now = 0.0
        self._last_interactive_at: dict[str, float] = {}  # by model
        self._last_queued_at: dict[str, float] = {}

    @property
    def current(self) -> str | None:
        """The model whose turn it is. There is none while the next model loads."""
        return next(iter(self._turns.loaded), None)

    @property
    def waiting(self) -> list[str]:
        """The models that have jobs and no worker, the most urgent first."""
        return self._turns.waiting

    @property
    def is_lingering(self) -> bool:
        """Whether a model waits while the current one is kept for a conversation's next message."""
        if not self.current or not (waiting := self.waiting):
            return False
        quiet_seconds = self._now - self._last_interactive_at.get(self.current, -math.inf)
        activity = Activity([], seconds_since_interactive=quiet_seconds)
        return self._turns.is_lingering(activity, waiting[0])

    def begin_turn(self, model: str, now: float) -> None:
        self._turns.begin(model, now)

    def end_turn(self, *, finished: int, requeued: int = 0) -> None:
        if self.current:
            self._turns.end(self.current, finished=finished, requeued=requeued)

    def note_abandoned_start(self, model: str, lost_seconds: float) -> None:
        self._turns.back_off(model, lost_seconds)

    def has_jobs(self, model: str) -> bool:
        return self._demand[model].priority is not None

    def update(self, demand: Demand, cost: SwapCost, now: float) -> None:
        self._demand, self._cost, self._now = demand, cost, now
        self._last_queued_at |= {model: now for model in demand.models if self.has_jobs(model)}
        queues = {
            model: each.priority
            for model, each in demand.models.items()
            if each.priority and (model == self.current or not each.other_workers)
        }
        self._turns.update(queues, cost, now)

    def next_model(self, activity: Activity) -> str | None:
        """The model to swap to, or None to keep the current one."""
        assert self.current
        self._last_interactive_at[self.current] = self._now - activity.seconds_since_interactive
        if activity.seconds_since_interactive < MAX_IDLE_SECONDS:  # Such as an agent between calls.
            activity = replace(activity, running=[*activity.running, Priority.INTERACTIVE])
        if not self.waiting:
            model = self._longest_backlog(self.current, activity)
        elif self._should_swap(self.current, activity, self.waiting[0]):
            model = self.waiting[0]
        else:
            return None
        # At most half of the workers swap at once, unless an interactive job waits.
        has_room = self._demand.swapping_peers < max(1, (self._demand.peers + 1) // 2)
        return model if model and (has_room or self._is_interactive(model)) else None

    def reconsider(self, target: str) -> str:
        """The model that a swap to `target`, which is under way, should load now.

        That is `target`, a model that has become more urgent, or the current model if the swap
        should be called off.
        """
        if self.current and not self.has_jobs(target):
            return self.current
        unwanted_seconds = self._now - self._last_queued_at.get(target, -math.inf)
        if self.waiting and unwanted_seconds > UNWANTED_START_SECONDS:
            return self.waiting[0]
        if self._is_interactive(target) or self._turns.is_starved(target):
            return target
        candidates = [*self._turns.loaded, *self.waiting]
        return next(filter(self._is_interactive, candidates), target)

    def may_requeue_for(self, target: str, *, has_progressed: bool) -> bool:
        """Whether background jobs should be requeued, so that `target` need not wait for them.

        They are requeued only for an interactive job. A model that was starved keeps the jobs that
        it has started, or else long jobs might never end. But if `target` has had no interactive
        job for minutes, that holds only until one of the jobs has succeeded (`has_progressed`).
        """
        was_starved = self.current is not None and self._turns.was_starved(self.current)
        quiet_seconds = self._now - self._last_interactive_at.get(target, -math.inf)
        is_first_in_a_while = quiet_seconds > IN_USE_SECONDS
        is_protected = was_starved and not (has_progressed and is_first_in_a_while)
        return self._is_interactive(target) and not is_protected

    def _should_swap(self, current: str, activity: Activity, waiting: str) -> bool:
        is_new = self._turns.wait_seconds(waiting) < BUSY_WORKER_DELAY_SECONDS
        if is_new and activity.running and self._demand.peers:
            return False
        own = self._demand[current]
        if own.other_workers and (self._is_interactive(waiting) or not _is_needed(own, activity)):
            return True
        return self._turns.is_turn_over(current, activity, waiting)

    def _longest_backlog(self, current: str, activity: Activity) -> str | None:
        """The model that would gain more from this worker than the current model would lose."""
        own = self._demand[current]
        is_only_worker = not own.other_workers and (own.priority or activity.running)
        is_unmeasured = own.priority and own.backlog_seconds is None
        is_new = self._turns.turn_seconds(current) < MIN_STAY_SECONDS
        if is_only_worker or is_unmeasured or is_new or _is_needed(own, activity):
            return None

        def gain(model: str) -> float:
            other = self._demand[model]
            if not other.priority or (own.priority and own.priority.is_above(other.priority)):
                return 0
            loss = _seconds_to_clear(own) if own.priority is other.priority else 0
            return _seconds_to_clear(other) - loss

        best = max(self._demand.models, key=gain, default=current)
        return best if gain(best) > self._cost.short_turn else None

    def _is_interactive(self, model: str) -> bool:
        return self._demand[model].priority is Priority.INTERACTIVE


def _is_needed(own: ModelDemand, activity: Activity) -> bool:
    """Whether the current model's interactive jobs would wait if this worker left."""
    is_in_use = activity.seconds_since_interactive < IN_USE_SECONDS
    return is_in_use and own.other_workers < max(1, own.workers_wanted)


def _seconds_to_clear(demand: ModelDemand) -> float:
    """How long the other workers need for the model's queue."""
    return (demand.backlog_seconds or 0) / max(1, demand.other_workers)
