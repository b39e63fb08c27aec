"""Reports one attempt at a job: as a line in the log, and as spans if tracing is on."""

import logging
import time

from shared import tracing
from shared.models.outcome import (
    Crashed,
    Outcome,
    PermanentError,
    Requeued,
    Restarted,
    RetryableError,
    Succeeded,
)
from shared.spans import Tracer
from shared.store.claims import Claim
from shared.store.constants import CRASHES_TO_RUN_GROUPED

log = logging.getLogger(__name__)


class AttemptTrace:
    def __init__(self, claim: Claim, worker_id: str, tracer: Tracer | None) -> None:
        self._claim = claim
        self._started_at = time.monotonic()
        self._fields = tracing.JobFields(
            request_id=claim.headers.get(tracing.REQUEST_ID, claim.job_id),
            owner=claim.owner,
            model=claim.model,
            priority=claim.priority,
            worker=worker_id,
            waited=round(claim.waited, 3),
        )
        self._span = None
        # Only a job with a `traceparent` has spans. The lines of a batch have none.
        if tracer and tracing.TRACEPARENT in claim.headers:
            if claim.seq == 1:
                submitted_at = time.time() - claim.waited
                queued = tracer.start("queued", "INTERNAL", claim.headers, submitted_at)
                queued.end({"stoker.job_id": claim.job_id})
            self._span = tracer.start("attempt", "CLIENT", claim.headers)
        self.headers = self._span.headers if self._span else claim.headers  # to send to vLLM

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started_at

    def note_first_token(self) -> None:
        self._fields["first_token"] = round(self._claim.waited + self.seconds, 3)

    def end(self, outcome: Outcome | None) -> None:
        """Report the outcome, which is None if the store refused it."""
        fields, job_id = self._fields, self._claim.job_id
        if isinstance(outcome, Succeeded) and any(outcome.tokens):
            fields["input_tokens"], fields["output_tokens"] = outcome.tokens
            fields["cached_tokens"] = outcome.cached_tokens
        level, sentence = self._describe(outcome)
        log.log(level, "%s %s", job_id, sentence, extra={"fields": fields})
        if self._span:
            attributes = {"job_id": job_id, "outcome": sentence, **fields}
            self._span.end(
                {f"stoker.{name}": value for name, value in attributes.items()},
                has_failed=isinstance(outcome, PermanentError | RetryableError | Crashed),
            )

    def _describe(self, outcome: Outcome | None) -> tuple[int, str]:
        """The log level and the words. They omit the engine's message, which can quote a prompt."""
        claim = self._claim
        level = (
            logging.DEBUG
            if claim.is_batch_line
            else tracing.log_level(claim.priority, claim.headers)
        )
        match outcome:
            case Succeeded(tokens=(0, 0)):  # vLLM counts no tokens of an unstreamed transcription.
                return level, f"succeeded in {self.seconds:.2f} s."
            case Succeeded(tokens=(input_tokens, output_tokens)):
                tokens = f"{input_tokens} tokens in and {output_tokens} out"
                return level, f"succeeded in {self.seconds:.2f} s, with {tokens}."
            case PermanentError(error):
                return level, f"failed with {error.status} ({error.code})."
            case RetryableError(cause=cause):
                return logging.WARNING, f"had a failed attempt. {cause}"
            case Crashed() if claim.crash_count >= CRASHES_TO_RUN_GROUPED:
                return logging.WARNING, "was running in yet another engine crash, and may be why."
            case Crashed():
                return level, "was running when its engine crashed or hung."
            case Requeued(reason):
                return logging.DEBUG, f"is requeued: {reason}."
            case Restarted():
                return logging.DEBUG, "is requeued, and starts again."
            case None:
                return level, "was cancelled, or this worker lost its claim."
