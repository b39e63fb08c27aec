"""Submits the batch to the API, or resumes one from an earlier run, and downloads its results."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain

from pydantic_core import from_json

from stoker import calls, messages
from stoker.connection import Connection
from stoker.errors import ApiError, ApiUnreachableError, ClientError, explain
from stoker.messages import count_of, note, option
from stoker.settings import url_flag
from stoker.streams import BatchResults
from stoker.tables.model_catalog import ModelCatalog
from stoker.tables.options import TableOptions
from stoker.tables.output import version_1
from stoker.tables.output.fingerprint import Fingerprint
from stoker.tables.output.journal import Journal, StartedBatch
from stoker.tables.progress import ProgressMeter
from stoker.tables.spools import RequestSpool, ResultSpool
from stoker.wire.batch import MAX_NAME_LENGTH, Batch, BatchStatus
from stoker.wire.fleet import FleetStatus


@dataclass(frozen=True)
class BatchOutcome:
    batch_id: str | None = None
    cache_hit_rate: float | None = None  # of its model's engines, while the batch ran
    # By model name. A path is empty if it changed during the batch.
    model_paths: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RemoteBatch:
    connection: Connection
    options: TableOptions
    upload: RequestSpool
    journal: Journal
    fingerprint: Fingerprint | None

    def run(self, name: str | None, results: ResultSpool) -> BatchOutcome:
        """Run the requests as a batch, and put its results in `results`."""
        before = ModelCatalog(self.connection)
        batch, started = self._resume() or self._start(name, before)
        run = "command" if messages.is_command_line else "call"
        hint = f"The batch keeps running. Repeat the same {run} to pick it up"
        try:
            if not batch.status.ended and not before.status.is_served(batch.model):
                note(before.status.why_unserved(batch.model))
            self._download(batch, results, before.status.load_errors(batch.model))
            self._raise_if_failed(batch := self.connection.send(calls.batch(batch.id)))
            after = ModelCatalog(self.connection)
        except KeyboardInterrupt:
            note(f"\n{hint}, or stop it with:\n  {self._how_to_cancel(batch)}")
            raise
        except ApiUnreachableError as error:
            raise ApiUnreachableError(f"{error} {hint}.") from None
        except ApiError as error:
            if error.code != "results_not_found":
                raise
            self._forget()
            raise ClientError(f"{error} Repeat the run to answer the rows again.") from None
        paths = started.models | {
            name: now if started.models.get(name, now) == now else ""
            for name, now in after.paths.items()
        }
        hit_rate = _cache_hit_rate(before.status, after.status, batch.model)
        return BatchOutcome(batch.id, hit_rate, paths)

    def _resume(self) -> tuple[Batch, StartedBatch] | None:
        if not (started := self.journal.started) or not (earlier := self._find(started)):
            return None
        if started.requests != self.upload.sha256 and (
            started.recipe or not version_1.has_same_requests(self.connection, earlier, self.upload)
        ):
            self._abandon(earlier, started)
            return None
        remark = ""
        if earlier.completion_window != self.options.window:
            remark = f", which keeps its {option('window')} of {earlier.completion_window}"
        note(f"Picking up {earlier.id}{remark}.")
        return earlier, started

    def _start(self, name: str | None, models: ModelCatalog) -> tuple[Batch, StartedBatch]:
        if self.options.model:
            models.reject_unknown(self.options.model)
        started, window = self.journal.started, self.options.window
        # Reuse the idempotency key only if the same requests were sent and no response was saved.
        first_try = 2  # An earlier run has made the first.
        if not (started and started.requests == self.upload.sha256 and not started.batch_id):
            first_try = 1
            started = self.journal.started = StartedBatch(
                requests=self.upload.sha256,
                key=secrets.token_hex(16),
                recipe=self.fingerprint,
                name=name and name.encode(errors="replace").decode()[:MAX_NAME_LENGTH],
                priority=self.options.priority,
                models=models.paths,
            )
            self.journal.save()
        options = calls.BatchOptions(
            name=started.name,
            priority=started.priority,
            completion_window=window,
            idempotency_key=f"{started.key} {window}",
        )
        try:
            batch = self.connection.send(calls.upload_batch(self.upload.file, options, first_try))
        except ApiError as error:
            if error.code == "max_priority":  # The next try must not repeat this priority.
                self._forget()
            raise
        started.batch_id = batch.id
        self.journal.save()
        note(f"Started {batch.id} with {count_of(self.upload.count, 'row')}.")
        return batch, started

    def _download(self, batch: Batch, results: ResultSpool, load_errors: list[str]) -> None:
        """Fill `results`, and show progress. The user has already been told of `load_errors`."""
        fetched, counts = 0, batch.request_counts
        # After a Redis failover, a `seq` that was already read can belong to another row. If rows
        # are still missing at the end of the stream, it is read a second time.
        streams = [self.connection.follow(BatchResults(batch.id)) for _ in range(2)]
        with ProgressMeter(self.upload.count, counts.completed + counts.failed) as meter:
            for line in chain(*streams):
                if not line:  # A keep-alive, after ten seconds without a result.
                    current = self.connection.send(calls.batch(batch.id))
                    status = self.connection.send(calls.status())
                    meter.why_waiting = current.why_waiting() or _swap_notice(status, current.model)
                    latest = status.load_errors(batch.model)
                    if latest and latest != load_errors:
                        meter.note(" ".join(latest))
                    load_errors = latest
                else:
                    result = from_json(line)
                    if (row := result["line"]) in self.upload and row not in results:
                        meter.add(result)
                        results.put(row, line)
                        fetched += 1
                meter.show()
                if fetched == self.upload.count:
                    return

    def _find(self, started: StartedBatch) -> Batch | None:
        if not started.batch_id:
            return None
        try:
            return self.connection.send(calls.batch(started.batch_id))
        except ApiError as error:
            if error.code != "batch_not_found":
                raise
        note(f"The API does not have {started.batch_id}, which was started earlier.")
        return None

    def _abandon(self, earlier: Batch, started: StartedBatch) -> None:
        """Abandon a different, earlier batch, or raise if the user may still want its answers.

        The answers have cost GPU time, so this takes `overwrite`, or a cancelled or failed batch.
        """
        differences = "the rows or the options"
        if self.fingerprint and started.recipe:
            differences = (
                ", ".join(self.fingerprint.differences(started.recipe)) or "the rows to run"
            )
        is_unwanted = earlier.status in (BatchStatus.CANCELLING, BatchStatus.CANCELLED)
        if is_unwanted or self.options.overwrite or earlier.status is BatchStatus.FAILED:
            if earlier.status.ended:
                return note(f"{earlier.id} is abandoned. What differs: {differences}.")
            self.connection.send(calls.cancel_batch(earlier.id))  # Nothing would read its answers.
            return note(f"{earlier.id} is cancelled. What differs: {differences}.")
        or_cancel = "" if earlier.status.ended else f" with `{self._how_to_cancel(earlier)}` or"
        raise ClientError(
            f"The answers of {earlier.id}, which another run started, are not yet in "
            f"{self.options.output}. What differs: {differences}. Repeat that run first, or "
            f"discard them{or_cancel} with {option('overwrite', True)}."
        )

    def _raise_if_failed(self, batch: Batch) -> None:
        """Raise if the batch failed without results. Partial results are kept."""
        if batch.status is not BatchStatus.FAILED or not batch.errors:
            return None
        cause = explain(batch.errors.data[0], lambda: self.connection.send(calls.status()))
        if batch.request_counts.completed:
            return note(f"The batch failed. {cause}")
        self._forget()
        raise ClientError(cause)

    def _forget(self) -> None:
        """Remove the batch from the journal, so that the next run starts a new one."""
        self.journal.started = None
        self.journal.save()

    def _how_to_cancel(self, batch: Batch) -> str:
        if not messages.is_command_line:
            return f"client.cancel_batch({batch.id!r})"
        return f"stoker cancel{url_flag(self.connection.settings.url)} {batch.id}"


def _swap_notice(status: FleetStatus, model: str | None) -> str | None:
    """Say that the model waits for a swap, if workers offer the model and none has it loaded."""
    for each in status.models:
        if each.model == model and each.workers_offering and not each.workers_ready:
            return f"waiting for a worker to swap to {model}"
    return None


def _cache_hit_rate(before: FleetStatus, after: FleetStatus, model: str | None) -> float | None:
    """From the engines' counters, since by default vLLM does not report a request's own hits."""
    hits = misses = 0
    for sign, status in ((-1, before), (1, after)):
        for each in status.models:
            if each.model == model:
                hits += sign * (each.cache_hit_tokens or 0)
                misses += sign * (each.cache_miss_tokens or 0)
    return hits / (hits + misses) if hits > 0 and misses >= 0 else None
