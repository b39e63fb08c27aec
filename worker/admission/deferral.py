"""Tells requests that wait for a grammar from requests that wait because the engine is full.

vLLM passes over a request whose grammar is still compiling, and counts it as *deferred*. Such
requests do not show that the engine is full. But vLLM goes on counting the request as deferred
until it runs, so on a full engine a whole backlog can be deferred. The two cases differ in how long
requests wait, which by Little's law is their number divided by the rate at which they start.

No I/O, and time is passed in.
"""

from worker.engine.stats import Progress
from worker.moving_average import Rate

# Requests that are deferred for longer than this count as waiting for a full engine.
MAX_DEFERRAL_SECONDS = 1.5
# This many may be deferred before any has started.
MIN_ALLOWANCE = 8


class DeferralAllowance:
    def __init__(self) -> None:
        self._growth = Rate(memory_seconds=1.0)  # of the running batch

    def count(self, progress: Progress, completions_per_second: float, now: float) -> int:
        """How many of the waiting requests wait for a grammar, and not for a full engine."""
        self._growth.add(progress.after.running - progress.before.running, now)
        starts_per_second = completions_per_second + max(0, self._growth.per_second(now))
        allowance = MIN_ALLOWANCE + int(starts_per_second * MAX_DEFERRAL_SECONDS)
        return min(progress.after.deferred, allowance)
