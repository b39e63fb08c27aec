"""Decides how much prefill other work may bring beside chats. No I/O, and time is passed in.

A step that reads a long prompt still gives each chat only one token. So a prompt is paid for in
advance: it may start once the chats are so far ahead of their readers that they can sit it out.
"""

import math

from shared.jobs import Size
from worker.engine.load import Load
from worker.headroom import INTERACTIVE_MEMORY
from worker.ledger import Ledger
from worker.limit import widest_margin
from worker.rate import Rate

# Prefill needs no paying for while it takes no longer than these tokens of a chat. On most GPUs
# that is more than is ever asked.
SLACK = 10
# Reading speed is out of reach if it takes more than the first share of the engine's time. Chats
# are then held to the second, which stops a collapse and leaves a slow engine's usual work alone.
LARGEST_SHARE = 0.65
MODEST_SHARE = 0.35
# Seconds. However the chats fare, one other job may start this often.
LONGEST_HOLD = 30.0
# vLLM reads at least this many prompt tokens a step, and counts a prompt only at its end.
SMALLEST_CHUNK = 512
# Seconds for which the time of a step, and that of a prompt token, are remembered.
STEP_MEMORY = 300.0
PRICE_MEMORY = 30.0


class Pace:
    def __init__(self, ledger: Ledger, reading_speed: float) -> None:
        self._ledger = ledger
        self._reading_speed = reading_speed
        self._lead = 0.0  # seconds of reading that the chats have in hand
        self._step = 0.0  # seconds, with no prefill; 0 if unknown
        self._step_at = -math.inf
        self._step_batch = 0
        self._steps_of_prefill = 0.0  # that may be still to come
        self._most_unprefilled = 0  # since the last sample
        self._prefill_seconds = Rate(PRICE_MEMORY)
        self._prefill_tokens = Rate(PRICE_MEMORY)
        self._next_prompt = 0  # is taken to be like the last
        self._other_started_at = -math.inf
        self._chatting_since = -math.inf

    @property
    def is_measuring(self) -> bool:
        """Chats are behind, and only a step with no prefill can tell whether that is the cause."""
        return self._ledger.interactive > 0 and self._lead < 0 and not self._step

    def room(self, now: float) -> float:
        """Prompt tokens that other work may add to those that the engine has yet to read."""
        are_chats_about = self._ledger.seconds_without_chats(now) < INTERACTIVE_MEMORY
        if not (are_chats_about and self._reading_speed and (price := self._price(now))):
            return math.inf
        room = SLACK * self._seconds_for_a_token / price - self._ledger.unprefilled
        if self._ledger.interactive:
            room += self._lead / price - self._next_prompt
        if self.is_measuring:
            room = 0
        return max(1, room) if now - self._other_started_at > LONGEST_HOLD else room

    def start(self, size: Size, now: float, *, interactive: bool) -> None:
        """The ledger has just taken in this job."""
        self._most_unprefilled = max(self._most_unprefilled, self._ledger.unprefilled)
        if not interactive:
            self._next_prompt, self._other_started_at = size.prompt_tokens, now
        elif self._ledger.interactive == size.sequences:
            self._chatting_since, self._lead = now, 0

    def observe(self, before: Load, after: Load, since: float, now: float) -> None:
        """Take in what the engine has done between two samples that differ."""
        if not (before.running and after.generation_tokens):  # Embeddings have no readers.
            return
        written = after.generation_tokens - before.generation_tokens
        read = after.prompt_tokens - before.prompt_tokens
        steps, seconds = max(0, 2 * written / (before.running + after.running)), now - since
        if steps and not (read or self._most_unprefilled or self._steps_of_prefill):
            if self.is_measuring:  # Their debt was reckoned at a speed that may be out of reach.
                self._lead, self._chatting_since = 0, since
            self._step, self._step_at, self._step_batch = seconds / steps, now, after.running
        else:
            self._prefill_seconds.add(max(0, seconds - steps * self._step), now)
            self._prefill_tokens.add(max(0, read), now)
        has_grown = after.running > self._step_batch + 2 * widest_margin(self._step_batch)
        if has_grown or now - self._step_at > STEP_MEMORY:
            self._step = 0
        chunks, self._most_unprefilled = self._most_unprefilled / SMALLEST_CHUNK, 0
        self._steps_of_prefill = max(self._steps_of_prefill - steps, chunks)
        if self._ledger.interactive and self._reading_speed:
            lead = self._lead + steps * self._seconds_for_a_token
            lead -= now - max(since, self._chatting_since)
            most = SLACK * self._seconds_for_a_token + self._next_prompt * self._price(now)
            self._lead = max(-LONGEST_HOLD, min(lead, most))

    def _price(self, now: float) -> float:
        """The seconds for which one prompt token holds the chats up."""
        tokens = self._prefill_tokens.per_second(now)
        return self._prefill_seconds.per_second(now) / tokens if tokens else 0

    @property
    def _seconds_for_a_token(self) -> float:
        is_in_reach = self._step * self._reading_speed <= LARGEST_SHARE
        return 1 / self._reading_speed if is_in_reach else self._step / MODEST_SHARE
