"""Watches the job of `stoker ask` while it is queued, since its events do not say why it waits."""

import threading
from contextlib import suppress
from typing import Self

from cli.client_settings import AskSettings, connect
from stoker.client import Client
from stoker.errors import ClientError
from stoker.messages import note
from stoker.wire.job import Job, Status, TokenLimit

# Long enough for a worker to notice the job, and to try a failed model again if that is due.
POLL_SECONDS = 2.0


class QueuedJobWatcher:
    """Prints what the job waits for, and cancels the job if no worker can load its model."""

    def __init__(self, settings: AskSettings, job: Job) -> None:
        self.load_error: str | None = None  # Set before the job is cancelled.
        self._settings = settings
        self._job = job
        self._printed: str | None = None
        self._is_done = threading.Event()

    def __enter__(self) -> Self:
        self._print_wait(self._job)
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_done.set()

    def _watch(self) -> None:
        while not self._is_done.wait(POLL_SECONDS):
            with (
                suppress(ClientError),  # The main thread reports an API that stays unreachable.
                connect(self._settings) as client,
            ):
                self._check(client)

    def _check(self, client: Client) -> None:
        job = client.job(self._job.id)
        if job.status is not Status.QUEUED:
            return
        if job.waiting_for and (errors := client.status().load_errors(job.model)):
            self.load_error = errors[0]
            client.cancel(job.id)
        else:
            self._print_wait(job)

    def _print_wait(self, job: Job) -> None:
        reason = _why_waiting(job)
        if reason and reason != self._printed:
            self._printed = reason
            note(f"{reason} The job waits, and Ctrl-C cancels it.")


def _why_waiting(job: Job) -> str | None:
    if job.held_by is TokenLimit.TOKENS_PER_DAY:
        return "The API key has used its --tokens-per-day, which starts again at 00:00 UTC."
    if job.held_by:
        return f"The API key has reached its --{job.held_by.replace('_', '-')}."
    return job.waiting_for
