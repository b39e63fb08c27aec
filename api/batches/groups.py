"""Divides a batch's models into groups that are read from storage together. No I/O.

Each group has a window of its own, so the lines of a model without a worker hold up no others. A
batch usually has one group, and is then read once.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from shared.store.batch_steps import BatchStep


@dataclass(frozen=True, slots=True)
class Group:
    models: frozenset[str]
    cursor: int  # the position of the last line that has been read for these models
    is_loaded: bool  # whether these models have a worker that is ready
    queued: int  # lines
    queued_bytes: int


def unfinished_models(step: BatchStep) -> set[str]:
    """The models that may have lines in storage. For a stopped batch, that is all of them."""
    return set(step.batch.models.values() if step.batch.stop else step.lines_in_storage)


def groups_to_read(step: BatchStep, loaded: Collection[str]) -> list[Group]:
    """The groups with unread lines: those with workers first, then by fewest queued lines."""
    batch = step.batch
    members = defaultdict[tuple[int, bool], set[str]](set)
    for model in unfinished_models(step):
        members[batch.cursors.of(model), model in loaded or bool(batch.stop)].add(model)
    if all(cursor < batch.fed for cursor, _ in members):
        members[batch.fed, True] = set()  # An empty group reads invalid lines, which have no model.
    groups = [
        Group(frozenset(models), cursor, is_loaded, *_queued(step, models))
        for (cursor, is_loaded), models in members.items()
        if cursor < batch.last_position
    ]
    return sorted(groups, key=lambda group: (not group.is_loaded, group.queued))


def models_without_worker(step: BatchStep, served: Collection[str]) -> list[str]:
    """The models that have lines left, in storage or queued, and no worker that serves them."""
    queued = (model for model in step.batch.models.values() if _queued(step, [model])[0])
    return sorted({*step.lines_in_storage, *queued}.difference(served))


def _queued(step: BatchStep, models: Collection[str]) -> tuple[int, int]:
    """The lines and the bytes that the batch has queued for these models."""
    if not step.batch.has_several_models:
        return step.batch.queued, step.batch.queued_bytes
    return (
        sum(step.queued_lines.get(model, 0) for model in models),
        sum(step.queued_bytes.get(model, 0) for model in models),
    )
