"""What a benchmark reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True, slots=True)
class Figure:
    name: str
    measured: str
    target: str
    met: bool

    @classmethod
    def share(cls, name: str, ours: float, theirs: float, target: float) -> Self:
        measured = f"{ours / theirs:.1%} ({ours:,.1f} of {theirs:,.1f} tokens/s)"
        return cls(name, measured, f"{target:.0%}", ours >= theirs * target)

    def __str__(self) -> str:
        return f"| {self.name} | {self.measured} | {self.target}{'' if self.met else ': MISSED'} |"


def percentile(values: Iterable[float], share: float) -> float:
    ordered = sorted(values)
    return ordered[min(len(ordered) - 1, int(len(ordered) * share))]
