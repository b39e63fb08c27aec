"""What the rest of a worker may know about its swaps."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(slots=True)
class SwapState:
    """The state of the worker's own engines, by served name. It stays empty under --engine."""

    gpus: Sequence[str] = ()
    offered: list[str] = field(default_factory=list)  # empty unless there are several engines
    loading: list[str] = field(default_factory=list)  # The swap to these is under way.
    waiting: list[str] = field(default_factory=list)  # These have jobs, and wait for their turn.
    is_lingering: bool = False  # The loaded model is kept for a conversation's next message.
    load_errors: dict[str, str] = field(default_factory=dict)
    swaps: int = 0

    @property
    def is_swapping(self) -> bool:
        return bool(self.offered and self.loading)
