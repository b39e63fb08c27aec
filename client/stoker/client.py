"""The client for code that does not use asyncio, and for notebooks."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from os import PathLike
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from pydantic_core import from_json

from stoker import calls, streams
from stoker.connection import Connection
from stoker.retries import RETRY_SECONDS
from stoker.settings import client_settings
from stoker.tables.keywords import MapKeywords
from stoker.wire import Json
from stoker.wire.batch import Batch
from stoker.wire.event import Event
from stoker.wire.fleet import FleetStatus, WorkerStatus
from stoker.wire.job import Job
from stoker.wire.usage_report import UsageReport

if TYPE_CHECKING:
    from stoker.tables.summary import Summary

Table = TypeVar("Table")


class Client:
    """A client of Stoker's API. Several threads may share one."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        retry_seconds: float = RETRY_SECONDS,
    ) -> None:
        """`url` and `api_key` default to STOKER_URL and STOKER_API_KEY.

        A call that meets an outage is repeated for `retry_seconds`.
        """
        self._connection = Connection(client_settings(url, api_key), retry_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def submit(self, input: Mapping[str, Any], **options: Unpack[calls.JobOptions]) -> Job:
        """Queue a job. `input` is the body of a request for vLLM."""
        return self._connection.send(calls.submit(input, options))

    def job(self, job_id: str) -> Job:
        return self._connection.send(calls.job(job_id))

    def wait(self, job_id: str, timeout: float = math.inf) -> Job:
        """Return the job once it has ended, in any status. Raises TimeoutError after `timeout`."""
        deadline = time.monotonic() + timeout
        while True:
            job = self._connection.send(calls.job(job_id, wait=deadline - time.monotonic()))
            if job.status.ended:
                return job
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{job_id} is still {job.status}.")

    def events(self, job_id: str, after: int = 0) -> Iterator[Event]:
        """Yield the job's events up to `done`, each once, even if the connection breaks."""
        return self._connection.follow(streams.JobEvents(job_id, after))

    def cancel(self, job_id: str) -> Job:
        return self._connection.send(calls.cancel(job_id))

    def submit_batch(
        self, lines: Iterable[Mapping[str, Any]], **options: Unpack[calls.BatchOptions]
    ) -> Batch:
        """Start a batch. A line is a request's body, or is in OpenAI's batch format."""
        return self._connection.send(calls.submit_batch(lines, options))

    def batch(self, batch_id: str) -> Batch:
        return self._connection.send(calls.batch(batch_id))

    def results(self, batch_id: str) -> Iterator[Json]:
        """Yield the batch's results as they end, until the batch has ended."""
        for line in self._connection.follow(streams.BatchResults(batch_id)):
            if line:
                yield from_json(line)

    def cancel_batch(self, batch_id: str) -> Batch:
        """Stop a batch. The results that it has so far are kept."""
        return self._connection.send(calls.cancel_batch(batch_id))

    def pause_batch(self, batch_id: str) -> Batch:
        """Start no more of the batch's lines until `resume_batch`. Its running lines finish."""
        return self._connection.send(calls.pause_batch(batch_id))

    def resume_batch(self, batch_id: str) -> Batch:
        return self._connection.send(calls.resume_batch(batch_id))

    def change_batch(
        self, batch_id: str, *, priority: str | None = None, completion_window: str | None = None
    ) -> Batch:
        """Change a batch's priority, or its time limit, as in `completion_window="48h"`."""
        return self._connection.send(calls.change_batch(batch_id, priority, completion_window))

    def drain_worker(self, worker_id: str) -> WorkerStatus:
        """Make a worker take no more jobs until `resume_worker`. Its running jobs finish."""
        return self._connection.send(calls.drain_worker(worker_id))

    def resume_worker(self, worker_id: str) -> WorkerStatus:
        return self._connection.send(calls.resume_worker(worker_id))

    def usage(self, start: date | None = None, end: date | None = None) -> UsageReport:
        """Return requests and tokens by day (UTC), key and model. By default, for 30 days."""
        return self._connection.send(calls.usage(start, end))

    def status(self) -> FleetStatus:
        """Return the queues, the workers and the batches, as `stoker status` shows them."""
        return self._connection.send(calls.status())

    def map(self, table: Table, **options: Unpack[MapKeywords]) -> Table:
        """Run each row of a pandas, Polars or Arrow table, or of a list of dicts.

        Returns a new table of the same kind, with the result columns added. After an interrupt,
        the same call picks the same batch up.
        """
        from stoker.tables.table_run import TableRun

        with TableRun(self._connection, options) as run:
            return run.map(table)

    def map_file(self, path: str | PathLike[str], **options: Unpack[MapKeywords]) -> "Summary":
        """Run a file or a folder, and write `output`, as `stoker batch` does."""
        from stoker.tables.table_run import TableRun

        with TableRun(self._connection, options) as run:
            return run.map_file(path)

    def save_results(
        self, batch_id: str, output: str | PathLike[str], *, overwrite: bool = False
    ) -> "Summary":
        """Write any batch's results so far to a file, as `stoker results` does."""
        from stoker.tables.saved_results import save_results

        return save_results(self._connection, batch_id, output, overwrite=overwrite)
