"""Counts the work that a worker has sent to its engine. No I/O, and time is passed in."""

import math
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(slots=True)
class InFlightJob:
    is_interactive: bool
    is_preemptible: bool  # The job may be requeued to free a slot for an interactive job.
    sequences: int  # those that have not ended
    pending_tokens: int  # its uncached prompt tokens, or 0 once the engine is running the job
    started_at: float
    is_streamed: bool = False
    is_newcomer: bool = False  # See `Capacity`.


class InFlight:
    def __init__(self) -> None:
        self.sequences = 0
        self.interactive_sequences = 0
        self.streamed_sequences = 0  # of the interactive ones
        self.preemptible_sequences = 0
        self.pending_tokens = 0  # prompt tokens that wait for prefill
        self._jobs: dict[str, InFlightJob] = {}  # oldest first
        self._interactive_started_at = -math.inf

    @property
    def last_started_at(self) -> float:
        return next(reversed(self._jobs.values())).started_at if self._jobs else -math.inf

    def oldest_age(self, now: float) -> float:
        return now - next(iter(self._jobs.values())).started_at if self._jobs else 0

    def newest_first(self) -> Iterator[tuple[str, InFlightJob]]:
        return reversed(self._jobs.items())

    def seconds_since_interactive(self, now: float) -> float:
        """0 while an interactive job is in flight, and otherwise the time since the last began."""
        return 0 if self.interactive_sequences else now - self._interactive_started_at

    def add(self, job_id: str, job: InFlightJob) -> None:
        self._jobs[job_id] = job
        self._count(job, job.sequences)
        self.pending_tokens += job.pending_tokens
        if job.is_interactive:
            self._interactive_started_at = job.started_at

    def remove(self, job_id: str) -> InFlightJob | None:
        if job := self._jobs.pop(job_id, None):
            self._count(job, -job.sequences)
            self.pending_tokens -= job.pending_tokens
        return job

    def reconcile(self, missing: int, started_by: float) -> int:
        """Count up to `missing` sequences as ended, oldest job first, and return how many.

        A job with `n` = 16 frees its slots one by one, but the worker hears only when the last
        sequence ends. The earlier ones show as sequences that are missing from the engine's gauges.
        """
        before = self.sequences
        for job in self._jobs.values():
            if missing <= 0 or job.started_at > started_by:
                break
            ended = min(missing, job.sequences - 1)
            job.sequences -= ended
            self._count(job, -ended)
            missing -= ended
        return before - self.sequences

    def mark_prefilled(self, running: int) -> None:
        """Count the oldest `running` sequences as prefilled: vLLM starts requests in order."""
        not_running = self.sequences - running
        for job in reversed(self._jobs.values()):
            if not_running <= 0:
                self.pending_tokens -= job.pending_tokens
                job.pending_tokens = 0
            not_running -= job.sequences

    def _count(self, job: InFlightJob, sequences: int) -> None:
        self.sequences += sequences
        self.preemptible_sequences += sequences if job.is_preemptible else 0
        if job.is_interactive:
            self.interactive_sequences += sequences
            self.streamed_sequences += sequences if job.is_streamed else 0
