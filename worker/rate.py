"""Averages that forget."""

import math


class Rate:
    """A count per second that forgets with the given time constant."""

    def __init__(self, memory: float) -> None:
        self._memory = memory
        self._rate = 0.0
        self._at = -math.inf

    def add(self, count: float, now: float) -> None:
        self._rate = self.per_second(now) + count / self._memory
        self._at = now

    def per_second(self, now: float) -> float:
        return self._rate * math.exp((self._at - now) / self._memory)


class Ratio:
    """An amount for each of something, lately."""

    def __init__(self, memory: float) -> None:
        self.value = 0.0
        self._amount, self._count = Rate(memory), Rate(memory)

    def add(self, amount: float, count: float, now: float) -> None:
        self._amount.add(amount, now)
        self._count.add(count, now)
        if count:
            self.value = self._amount.per_second(now) / self._count.per_second(now)
