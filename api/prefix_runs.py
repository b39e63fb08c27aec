"""Cuts prompts that are sorted by prefix into *runs*, each of which goes to one worker. No I/O.

The first prompt of a run may have to compute what it shares with the prompt before it. So a run
ends where neighbours share the least: between two documents, and not between two questions on one.
"""

from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from shared.models.job import MAX_RUN_JOBS
from shared.prefixes import shared_characters

T = TypeVar("T")

# Small enough that a batch's window holds several runs for each worker.
MAX_RUN_BYTES = 1 << 20
# Prompts keep their own order unless grouping lets them share this part of their text.
MIN_SAVED_SHARE = 0.02


class Keyed(NamedTuple, Generic[T]):
    key: bytes  # the prompt's `sort_key`
    size: int  # in bytes
    item: T


class RunCutter:
    def __init__(self) -> None:
        self._size = 0  # of all prompts so far
        self._pairs = 0  # of neighbouring prompts
        self._shared = 0  # the characters that neighbours share, summed over the pairs
        self._least_shared = 0  # by any pair, and so by all prompts

    @property
    def is_worthwhile(self) -> bool:
        """Whether the prompts that were cut share much, besides a prefix that all of them have."""
        saved = self._shared - self._pairs * self._least_shared
        return saved > MIN_SAVED_SHARE * self._size

    def cut(self, in_key_order: Iterable[Keyed[T]]) -> Iterator[list[T]]:
        """Yield the items of each run. A run at its size limit is cut where it shares the least."""
        # Each entry also has the characters that it shares with the entry before it.
        pending: list[tuple[int, Keyed[T]]] = []
        size, last_key = 0, b""
        for entry in in_key_order:
            shared = shared_characters(last_key, entry.key)
            self._count(entry.size, shared if last_key else None)
            pending.append((shared, entry))
            size, last_key = size + entry.size, entry.key
            while len(pending) > 1 and (
                not shared or len(pending) > MAX_RUN_JOBS or size > MAX_RUN_BYTES
            ):
                end = min(range(len(pending) - 1, 0, -1), key=lambda index: pending[index][0])
                yield [each.item for _, each in pending[:end]]
                del pending[:end]
                size = sum(each.size for _, each in pending)
        if pending:
            yield [each.item for _, each in pending]

    def _count(self, size: int, shared: int | None) -> None:
        self._size += size
        if shared is not None:
            self._least_shared = min(self._least_shared, shared) if self._pairs else shared
            self._shared, self._pairs = self._shared + shared, self._pairs + 1
