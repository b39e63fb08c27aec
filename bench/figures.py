"""What a benchmark reports, and how its repeats are summed up."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Self

# Ways to write a value.
COUNT = "{:,.0f}"
SHARE = "{:.1%}"
SECONDS = "{:,.1f} s"
MILLISECONDS = "{:,.1f} ms"
MICROSECONDS = "{:,.0f} µs"
TIMES = "{:,.2f} times"
SPEED = "{:,.1f} tokens/s"


@dataclass(frozen=True, slots=True)
class Figure:
    name: str
    value: float
    form: str = COUNT
    least: float = -math.inf
    most: float = math.inf
    contender: str = ""
    spread: tuple[float, float] | None = None

    @classmethod
    def exactly(cls, name: str, value: float, right: float) -> Self:
        return cls(name, value, least=right, most=right)

    @property
    def met(self) -> bool:
        """A speed is judged by its median. What must be exact must be so every time."""
        values = self.spread if self.spread and self.least == self.most else [self.value]
        return all(self.least <= value <= self.most for value in values)

    def __str__(self) -> str:
        name = f"{self.name}: {self.contender}" if self.contender else self.name
        spread = " to ".join(map(self.form.format, self.spread or ()))
        target = self._target() + ("" if self.met else ": MISSED")
        return f"| {name} | {self.form.format(self.value)} | {spread} | {target} |"

    def _target(self) -> str:
        if self.least == self.most:
            return self.form.format(self.least)
        bounds = {"at least": self.least, "at most": self.most}
        return ", ".join(
            f"{words} {self.form.format(bound)}"
            for words, bound in bounds.items()
            if math.isfinite(bound)
        )


HEADING = "| Figure | Median | Spread | Target |\n| --- | --- | --- | --- |"


def beside_a_flood(name: str, ours: float, theirs: float, least: float) -> list[Figure]:
    """Takes tokens a second."""
    return [
        Figure(f"{name}: share of a flood", ours / theirs, SHARE, least),
        Figure(f"{name}: the flood", theirs, SPEED),
    ]


def short_queue(running: Iterable[float]) -> float:
    """How many may wait inside an engine that was seen running these numbers."""
    return max(8, percentile(running, 0.5) / 8)


def sum_up(repeats: Sequence[Sequence[Figure]]) -> list[Figure]:
    """Each repeat has the same figures in the same order."""
    return [_merged(same) for same in zip(*repeats, strict=True)]


def _merged(same: Sequence[Figure]) -> Figure:
    values = [figure.value for figure in same]
    return replace(
        same[0],
        value=median(values),
        least=median(figure.least for figure in same),
        most=median(figure.most for figure in same),
        spread=(min(values), max(values)) if len(values) > 1 else same[0].spread,
    )


def percentile(values: Iterable[float], share: float) -> float:
    ordered = sorted(values)
    return ordered[min(len(ordered) - 1, int(len(ordered) * share))]
