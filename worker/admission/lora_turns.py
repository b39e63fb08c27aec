"""Decides which LoRA adapters a worker claims jobs for. No I/O, and time is passed in.

vLLM runs only `max_loras` adapters at once, and an adapter gives up its place only when its last
request ends. So adapters take turns. During its turn an adapter's jobs are claimed. It then
*drains*: it keeps its place until its running jobs have ended.
"""

import math
from collections.abc import Collection, Mapping

from stoker.wire.job import Priority
from worker.turns import Activity, SwapCost, Turns


class LoraTurns:
    def __init__(self) -> None:
        self._turns = Turns()
        self._drain_began_at = -math.inf  # of the latest drain

    @property
    def has_waiting(self) -> bool:
        """Whether an adapter was left waiting for its turn at the last choice."""
        return bool(self._turns.waiting)

    def choose(
        self,
        waiting: Mapping[str, Priority],
        running: Collection[tuple[str, Priority]],
        max_loras: int,
        job_seconds: float,
        now: float,
    ) -> set[str]:
        """The adapters that have a turn. `waiting` has the highest priority of each one's jobs."""
        turns, cost = self._turns, SwapCost(job_seconds)
        resident = {adapter for adapter, _ in running}
        for loaded in set(turns.loaded) - resident - set(waiting):
            turns.end(loaded)
        turns.update(waiting, cost, now)

        def activity(loaded: str) -> Activity:
            return Activity([priority for adapter, priority in running if adapter == loaded])

        draining = resident - set(turns.loaded)
        for candidate in turns.waiting:
            if candidate in draining or len(turns.loaded) + len(draining) < max_loras:
                draining.discard(candidate)
                turns.begin(candidate, now)
                continue
            # The most urgent adapter has no place, so one adapter drains for it. A second drains
            # too only if a very long job holds up the first.
            may_drain = not draining or now - self._drain_began_at > cost.long_turn / 4
            for loaded in turns.loaded if may_drain else ():
                if turns.is_turn_over(loaded, activity(loaded), candidate):
                    self._drain_began_at = now
                    turns.end(loaded)
                    break
            break
        return set(turns.loaded)
