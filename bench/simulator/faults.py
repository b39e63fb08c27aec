"""What the simulator can be told to get wrong."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Fault(BaseModel):
    """Strikes the next `times` requests. In `Faults.requests` it spares the worker's probes, and
    so stands for a failure of those requests alone.

    status     answers `status` at once
    drop       closes the connection without a reply, as when an idle one is closed at its reuse
    abort      ends with 200 and the finish reason "abort"
    error      sends an error event, or answers `status` if the request is not streamed
    cut        breaks the connection
    truncate   ends the response in good order, but early
    fragment   answers rightly, three bytes to a write
    garbage    answers `body` with 200 at once, as the only event if the request is streamed
    """

    model_config = ConfigDict(extra="forbid")

    kind: Literal["status", "drop", "abort", "error", "cut", "truncate", "fragment", "garbage"]
    times: int = 1
    status: int = 500
    after_tokens: int = 3
    body: str = "{}"


class Faults(BaseModel):
    model_config = ConfigDict(extra="forbid")

    requests: list[Fault] = []
    broken: Fault | None = None  # Strikes every request, probes included. /health stays at 200.
    asleep: bool = False  # No step ends, and the metrics say why.
    loading: bool = False  # Every route answers 503.
    hung: bool = False  # No step ends, and /health stays at 200.
    poison: str | None = None  # This prompt gets no token: it crashes the engine, which restarts.
    most_queued: int | None = None  # As under --max-num-queued-reqs, which counts sequences.
    no_load_metrics: bool = False  # As under --disable-log-stats.

    def next_fault(self, *, is_probe: bool) -> Fault | None:
        if self.broken or is_probe:
            return self.broken
        for fault in self.requests:
            if fault.times > 0:
                fault.times -= 1
                return fault
        return None
