"""Keeps a batch's window full: reads lines from storage, validates them and queues them as jobs.

A batch that is being stopped is fed too, with an error for each line, so that every line gets a
result.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from api.batches.groups import Group, groups_to_read, unfinished_models
from api.batches.lines import BadLine, Line, read_line
from api.batches.reading import RawLine, read_lines
from api.batches.scan import MAX_MODELS, model_name
from api.files.service import FileLostError, FileService
from api.model_registry import ModelRegistry
from api.validation import Source, validate_request
from shared.errors import StokerError, UnavailableError
from shared.models.owner import check_model_allowed
from shared.settings import ApiSettings
from shared.store import Store
from shared.store.batch_records import BatchRecord
from shared.store.batch_steps import BatchStep
from shared.store.batch_window import LineJob, WindowLine
from stoker.wire.batch import BatchStatus
from stoker.wire.error import JobError
from stoker.wire.fleet import WorkerStatus

# A window holds enough queued lines to fill every engine twice, and to last while an API is
# replaced. An owner's batches for one model share these limits.
MIN_WINDOW_LINES = 1_024
SECONDS_OF_WORK = 8
MAX_WINDOW_BYTES = 32 << 20
# The most that the results of a window's lines may take in Redis, should storage be down.
MAX_RESULT_BYTES = 64 << 20
# The lines that one script queues, so that the API and Redis each spend a few milliseconds on it.
LINES_PER_SCRIPT = 128
BLANK_LINES_PER_SCRIPT = 8_192
# The lines that one step reads, so that the errors of invalid lines are flushed in between.
MAX_LINES_PER_STEP = 1_024

# The result of a line that has no answer when its batch is stopped.
STOP_ERRORS = {
    BatchStatus.CANCELLED: JobError.of(
        409, "batch_cancelled", "The batch was cancelled before this line was answered."
    ),
    BatchStatus.EXPIRED: JobError.of(
        504, "batch_expired", "The batch's completion window ended before this line was answered."
    ),
    BatchStatus.FAILED: JobError.of(
        500, "batch_failed", "The batch failed before this line was answered. See its `errors`."
    ),
}


@dataclass
class Feeder:
    """Feeds one batch during one step."""

    store: Store
    files: FileService
    models: ModelRegistry
    settings: ApiSettings
    step: BatchStep
    _unknown_models: dict[str, JobError] = field(default_factory=dict)

    async def feed(self, loaded: set[str]) -> bool:
        """True if the batch has advanced. `loaded` names the models that have a ready worker."""
        step, batch = self.step, self.step.batch
        if batch.stop and step.jobs:
            await self.store.batch_window.cancel_lines(batch.id, STOP_ERRORS[batch.stop])
            return True
        if batch.updated_to_line is not None:
            await self.store.batch_window.update(batch.id)
            return True
        if batch.paused and not batch.stop:
            return False
        if not batch.has_lines_in_storage or not (step.has_capacity or batch.stop):
            return False
        workers = await self.store.fleet.workers()
        for group in groups_to_read(step, loaded):
            max_lines, max_bytes = _window_size(step, group, workers)
            # A refill reads a whole part from storage, so it waits until an eighth is free.
            if group.queued <= max_lines * 7 / 8 and group.queued_bytes <= max_bytes * 7 / 8:
                free_lines = MAX_LINES_PER_STEP if batch.stop else max_lines - group.queued
                return await self._feed_group(group, free_lines, max_bytes - group.queued_bytes)
        return False

    async def _feed_group(self, group: Group, free_lines: int, free_bytes: int) -> bool:
        batch, cursors = self.step.batch, self.step.batch.cursors
        free_lines = min(free_lines, MAX_LINES_PER_STEP)
        raw_lines = await read_lines(self.files, batch, group.cursor, free_lines, free_bytes)
        if not raw_lines:
            raise FileLostError(batch.input_file_id)
        in_storage, unfinished = Counter(self.step.lines_in_storage), unfinished_models(self.step)
        for last, chunk in _chunks(raw_lines, batch, group, free_lines, free_bytes):
            lines = [await self._prepare(raw, line) for raw, line in chunk]
            in_storage -= Counter(line.counted_model for line in lines if line.counted_model)
            advanced = cursors.advanced(
                group.models, last, unfinished if batch.stop else in_storage
            )
            if not await self.store.batch_window.feed(batch, cursors, advanced, lines):
                break
            cursors = advanced
        return cursors != batch.cursors

    async def _prepare(self, raw: RawLine, line: Line | BadLine) -> WindowLine:
        if isinstance(line, BadLine):
            return WindowLine(raw.number, line.custom_id, None, line.error)
        name = model_name(line, self.step.batch)
        model = self.step.batch.models.get(name)
        job_or_error = await self._job_or_error(line, name)
        return WindowLine(raw.number, line.custom_id, model, job_or_error, raw.run)

    async def _job_or_error(self, line: Line, name: str) -> LineJob | JobError:
        batch = self.step.batch
        if batch.stop:
            return STOP_ERRORS[batch.stop]
        if name in self._unknown_models:
            return self._unknown_models[name]
        model = batch.models.get(name)
        try:
            model = model or await self._resolve_late(name)
            check_model_allowed(model, batch.allowed_models)
            valid = validate_request(
                line.body, line.endpoint, Source.BATCH_LINE, batch.owner, self.settings
            )
            return LineJob(valid.for_engine(model), model, valid.size, valid.prefixes(model))
        except UnavailableError:
            raise
        except StokerError as refusal:
            if not model:
                self._unknown_models[name] = refusal.error
            return refusal.error

    async def _resolve_late(self, name: str) -> str:
        """Resolve a model name that the scan did not know, or did not count.

        Such a line has no window of its own, so it fails if its model has no worker. Otherwise it
        would block the lines behind it.
        """
        model = await self.models.resolve(name, self.step.batch.allowed_models)
        if len(self.step.batch.models) < MAX_MODELS and not await self.models.is_served(model):
            message = f"The model `{model}` was unknown when the batch began, and has no worker."
            raise StokerError(404, "model_not_found", message, "model")
        return model


def _window_size(step: BatchStep, group: Group, workers: list[WorkerStatus]) -> tuple[int, int]:
    """The lines and bytes of a group that may be queued. Running lines do not count."""
    batch, models = step.batch, group.models
    slots = sum(each.limit for each in workers if models.intersection(each.models))
    speeds = (speed for each in workers for name, speed in each.speed.items() if name in models)
    lines = max(MIN_WINDOW_LINES, round(SECONDS_OF_WORK * sum(s.jobs_per_second for s in speeds)))
    if batch.output_bytes:
        lines = min(lines, MAX_RESULT_BYTES * batch.flushed // batch.output_bytes)
    lanes = step.other_lanes + 1  # An owner's lanes take turns, so each needs only its share.
    return max(LINES_PER_SCRIPT, max(lines, 2 * slots) // lanes), MAX_WINDOW_BYTES // lanes


def _chunks(
    raw_lines: list[RawLine], batch: BatchRecord, group: Group, free_lines: int, free_bytes: int
) -> Iterator[tuple[int, list[tuple[RawLine, Line | BadLine]]]]:
    """The group's lines that fit, in chunks for one script, each with the position of its end."""
    chunk, parsed = [], 0
    # A group that is behind stops where the other groups are, and is then read with them.
    is_behind = group.cursor < batch.fed
    end = min(batch.fed if is_behind else batch.last_position, group.cursor + len(raw_lines))
    for position, raw in enumerate(raw_lines, group.cursor + 1):
        if line := read_line(raw.content, batch.only_endpoint):
            parsed += 1
            model = batch.models.get(model_name(line, batch)) if isinstance(line, Line) else None
            if model in group.models or (model is None and not is_behind):
                chunk.append((raw, line))
                free_lines, free_bytes = free_lines - 1, free_bytes - len(raw.content)
        if position == end or free_lines <= 0 or free_bytes <= 0:
            yield position, chunk
            return
        if parsed == LINES_PER_SCRIPT or position % BLANK_LINES_PER_SCRIPT == 0:
            yield position, chunk
            chunk, parsed = [], 0
