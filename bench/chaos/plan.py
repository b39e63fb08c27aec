"""Draws the faults of a run from its seed. No I/O."""

import random
from dataclasses import dataclass
from enum import StrEnum

APIS, GPUS = 2, 3
# Seconds from one fault to the next, and for a process to start. Most faults overlap another.
GAP = (1.0, 6.0)
STARTING = 3.0


class Kind(StrEnum):
    KILL_WORKER = "kill a worker"
    FREEZE_WORKER = "freeze a worker"
    ISOLATE_WORKER = "cut a worker off"
    STOP_WORKER = "stop a worker"
    KILL_ENGINE = "kill an engine"
    FREEZE_ENGINE = "freeze an engine"
    ANSWER_500 = "make an engine answer 500"
    ANSWER_401 = "make an engine answer 401"
    ANSWER_404 = "make an engine answer 404"
    ANSWER_429 = "make an engine answer 429"
    ANSWER_GARBAGE = "make an engine answer garbage with 200"
    KILL_API = "kill an API"
    FREEZE_API = "freeze an API"
    STOP_API = "stop an API"
    KILL_REDIS = "kill Redis"
    CUT = "cut all connections to Redis"
    HALF_OPEN = "leave them half-open"


@dataclass(frozen=True, slots=True)
class Fault:
    at: float
    kind: Kind
    victim: int
    seconds: float

    @property
    def strikes_a_gpu(self) -> bool:
        return _EFFECTS[self.kind][0] == "gpu"


# What each takes out of service, and for how long. A lease is 5 s, so freezes fall on both sides.
_EFFECTS = {
    Kind.KILL_WORKER: ("gpu", 0, 4),
    Kind.FREEZE_WORKER: ("gpu", 2, 14),
    Kind.ISOLATE_WORKER: ("gpu", 2, 14),
    Kind.STOP_WORKER: ("gpu", 0, 2),
    Kind.KILL_ENGINE: ("gpu", 0, 4),
    Kind.FREEZE_ENGINE: ("gpu", 2, 14),
    Kind.ANSWER_500: ("gpu", 0, 10),
    Kind.ANSWER_401: ("gpu", 0, 10),
    Kind.ANSWER_404: ("gpu", 0, 10),
    Kind.ANSWER_429: ("gpu", 0, 10),
    Kind.ANSWER_GARBAGE: ("gpu", 0, 10),
    Kind.KILL_API: ("api", 0, 4),
    Kind.FREEZE_API: ("api", 1, 7),
    Kind.STOP_API: ("api", 0, 2),
    Kind.KILL_REDIS: ("redis", 0, 3),
    Kind.CUT: ("redis", 0, 0),
    Kind.HALF_OPEN: ("redis", 0, 0),
}


def draw_faults(seed: int, count: int) -> list[Fault]:
    """Every kind comes up equally often. One API and one GPU are always left standing."""
    draw = random.Random(seed)
    back_at = {"gpu": [0.0] * GPUS, "api": [0.0] * APIS, "redis": [0.0]}
    kinds: list[Kind] = []
    faults, at = [], 0.0
    for _ in range(count):
        kinds = kinds or draw.sample(list(Kind), len(Kind))
        role, shortest, longest = _EFFECTS[kind := kinds.pop()]
        parts = back_at[role]
        at = max(at + draw.uniform(*GAP), max(sorted(parts)[:2]))
        victim = draw.choice([number for number, time in enumerate(parts) if time <= at])
        faults.append(Fault(at, kind, victim, draw.uniform(shortest, longest)))
        parts[victim] = at + faults[-1].seconds + STARTING
    return faults
