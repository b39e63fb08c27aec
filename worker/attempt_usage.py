"""Counts the tokens of an attempt that has not ended, or was cut short. No I/O."""

from shared import Json
from shared.models.outcome import PartialUsage
from shared.store.claims import Claim
from stoker.wire.usage import tokens_of
from worker.engine.stats import EngineStats

# A heartbeat reports an answer's output, which is charged to its owner's token limits, each time
# the answer has grown by this many tokens a sequence.
REPORT_STEP_TOKENS = 128


class AttemptUsage:
    def __init__(self, claim: Claim, stats: EngineStats) -> None:
        self._claim = claim
        self._stats = stats
        self._steps_when_sent: float | None = None
        self._chunks = 0
        self._usage: Json | None = None  # the last that the engine has sent
        self._reported = 0

    def note_sent(self) -> None:
        self._steps_when_sent = self._stats.total_steps

    def note_chunks(self, count: int, usage: Json | None) -> None:
        self._chunks += count
        self._usage = usage or self._usage

    def note_events(self, events: list[Json]) -> None:
        match events:
            case [{"message": {"usage": dict(usage)}}, *_]:  # /v1/messages opens with its input.
                self._usage = usage
        self._chunks += 1

    def so_far(self) -> PartialUsage | None:
        """The tokens used so far, or None if the request has not been sent."""
        if self._steps_when_sent is None:
            return None
        input_tokens, output_tokens = tokens_of({"usage": self._usage})
        if not self._claim.is_streamed:  # Each step of the engine gives each sequence a token.
            steps = self._stats.total_steps - self._steps_when_sent
            output_tokens = round(steps * self._claim.size.sequences)
        return PartialUsage(input_tokens or None, output_tokens or self._chunks)

    def take_report(self) -> int | None:
        """The output so far, if it has grown enough since the last report."""
        output = used.output_tokens if (used := self.so_far()) else 0
        if output < self._reported + REPORT_STEP_TOKENS * self._claim.size.sequences:
            return None
        self._reported = output
        return output
