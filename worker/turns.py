"""Decides when a loaded model or LoRA adapter gives way to one whose jobs wait. No I/O.

An engine holds few of either, and a swap costs time. So a *loaded* model stays for a turn,
until the wait of a *waiting* model outweighs the cost of the swap. "Model" includes adapters here.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from stoker.wire.job import Priority

# A background turn lasts this many times as long as the swap that ends it, so swaps take about 6%
# of the time.
TURN_TO_SWAP_RATIO = 16
# Bounds on TURN_TO_SWAP_RATIO times `job_seconds`, which is one term of `long_turn`.
MIN_TURN_SECONDS = 5.0
MAX_TURN_SECONDS = 300.0
# A loaded model that runs no job for this long is idle.
MAX_IDLE_SECONDS = 1.0
# The longest that an idle model is kept for a conversation's next message, while other work waits.
MAX_LINGER_SECONDS = 120.0
# A turn was wasted if the swap that ended it requeued more jobs than this for each that finished.
MAX_REQUEUED_PER_FINISHED = 2

# A lower rank goes first. A model that has waited for a whole round of turns is starved.
_STARVED = -1
_INTERACTIVE = Priority.INTERACTIVE.rank


@dataclass(frozen=True, slots=True)
class SwapCost:
    job_seconds: float  # A swap first waits about this long for the running jobs.
    load_seconds: float = 0.0  # For an adapter, this is too short to count.

    @property
    def round_trip(self) -> float:
        """The seconds of loading that it takes to swap away and back."""
        return 2 * self.load_seconds

    @property
    def short_turn(self) -> float:
        """The seconds of a turn when another model is starved, or both have interactive jobs."""
        return self.job_seconds + self.round_trip

    @property
    def long_turn(self) -> float:
        """The seconds of a turn when both have background jobs of one priority."""
        for_jobs = max(MIN_TURN_SECONDS, TURN_TO_SWAP_RATIO * self.job_seconds)
        return min(for_jobs, MAX_TURN_SECONDS) + TURN_TO_SWAP_RATIO * self.load_seconds


@dataclass(frozen=True, slots=True)
class Activity:
    """What a loaded model is doing."""

    running: Collection[Priority]
    seconds_since_job: float = math.inf
    seconds_since_interactive: float = math.inf


@dataclass(frozen=True, slots=True)
class _Turn:
    began_at: float
    waited_since: float | None
    was_starved: bool


class Turns:
    def __init__(self) -> None:
        self._turns: dict[str, _Turn] = {}  # by loaded model, oldest first
        self._waiting_since: dict[str, float] = {}  # by waiting model
        # By waiting model: how long interactive jobs must have paused before its next turn.
        self._backoff: dict[str, float] = {}
        self._queues: Mapping[str, Priority] = {}
        self._cost, self._now = SwapCost(0), 0.0

    @property
    def loaded(self) -> list[str]:
        return list(self._turns)

    @property
    def waiting(self) -> list[str]:
        """The most urgent comes first."""
        models = (each for each in self._waiting_since if each in self._queues)
        return sorted(models, key=lambda each: (self._rank(each), -self.wait_seconds(each)))

    def update(self, queues: Mapping[str, Priority], cost: SwapCost, now: float) -> None:
        """Call this before any other method. `queues` has each queue's highest priority."""
        self._queues, self._cost, self._now = queues, cost, now
        self._waiting_since = {
            each: self._waiting_since.get(each, now) for each in queues if each not in self._turns
        }
        self._backoff = {
            each: seconds
            for each, seconds in self._backoff.items()
            if each in queues or each in self._turns
        }

    def begin(self, name: str, now: float) -> None:
        was_starved = self.is_starved(name)
        self._turns[name] = _Turn(now, self._waiting_since.pop(name, None), was_starved)

    def end(self, loaded: str, *, finished: int = 1, requeued: int = 0) -> None:
        """End a turn, given how many of its jobs finished and how many the swap requeued.

        After a turn that achieved little, the wait from before the turn goes on counting.
        """
        is_wasted = requeued > MAX_REQUEUED_PER_FINISHED * finished
        if is_wasted:
            self.back_off(loaded, self.turn_seconds(loaded))
        turn = self._turns.pop(loaded)
        if turn.was_starved:
            return
        if finished and not is_wasted:
            self._backoff.pop(loaded, None)
        elif turn.waited_since is not None:
            self._waiting_since[loaded] = turn.waited_since

    def back_off(self, model: str, lost_seconds: float) -> None:
        """Require twice as long without interactive jobs before the model's next turn.

        Call this when an interactive job has cut the model's turn short.
        """
        longest = max(self._backoff.get(model, 0), self._cost.round_trip, lost_seconds)
        self._backoff[model] = min(2 * longest, MAX_LINGER_SECONDS)

    def wait_seconds(self, waiting: str) -> float:
        return self._now - self._waiting_since.get(waiting, self._now)

    def turn_seconds(self, loaded: str) -> float:
        return self._now - self._turns[loaded].began_at

    def is_starved(self, waiting: str) -> bool:
        return self.wait_seconds(waiting) > self._cost.long_turn * max(
            2, len({*self._queues, *self._turns})
        )

    def was_starved(self, loaded: str) -> bool:
        return loaded in self._turns and self._turns[loaded].was_starved

    def is_lingering(self, activity: Activity, waiting: str) -> bool:
        """Whether the loaded model is kept for a conversation's next message."""
        linger = min(max(self._cost.round_trip, self._backoff.get(waiting, 0)), MAX_LINGER_SECONDS)
        return self._rank(waiting) > _INTERACTIVE and activity.seconds_since_interactive < linger

    def is_turn_over(self, loaded: str, activity: Activity, waiting: str) -> bool:
        """Whether `loaded` gives way to `waiting`.

        In order: a turn after starvation is protected; an interactive job overtakes background
        jobs; a model lingers after an interactive job; an idle model gives way; and otherwise the
        priorities and the turn's length decide.
        """
        cost, turn_seconds = self._cost, self.turn_seconds(loaded)
        own_priorities = (*activity.running, self._queues.get(loaded, Priority.BULK))
        rank, waiting_rank = min(each.rank for each in own_priorities), self._rank(waiting)
        is_urgent = waiting_rank <= _INTERACTIVE

        is_protected = self.was_starved(loaded) and turn_seconds <= cost.round_trip
        has_work = activity.running or loaded in self._queues
        if has_work and is_protected:
            return False
        if waiting_rank == _INTERACTIVE and rank != _INTERACTIVE:
            return True

        if self.is_lingering(activity, waiting):
            return False
        if not activity.running:
            idle_seconds = min(activity.seconds_since_job, turn_seconds)
            if has_work:  # Its jobs should start at any moment.
                return idle_seconds > MAX_IDLE_SECONDS + cost.load_seconds
            return is_urgent or idle_seconds > MAX_IDLE_SECONDS

        if is_urgent:
            return turn_seconds > cost.short_turn
        if waiting_rank > rank or self.wait_seconds(waiting) < cost.round_trip:
            return False
        return waiting_rank < rank or loaded not in self._queues or turn_seconds > cost.long_turn

    def _rank(self, waiting: str) -> int:
        return _STARVED if self.is_starved(waiting) else self._queues[waiting].rank
