"""Runs the scheduler's steps in real time, and hands each new token to its request."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator, Callable
from typing import NoReturn

from bench.simulator.faults import Faults
from bench.simulator.scheduler import Scheduler, Sequence
from bench.simulator.wire import Exchange

# A GPU does not wait for the web server. So after a late step, later steps catch up by this much.
MAX_CATCH_UP_SECONDS = 0.05

# A choice's index, and the position of its new token.
Token = tuple[int, int]


class StepLoop:
    def __init__(
        self, scheduler: Scheduler, faults: Callable[[], Faults], crash: Callable[[], NoReturn]
    ) -> None:
        """`faults` returns the faults that apply now. `crash` is called for a poison prompt."""
        self._scheduler = scheduler
        self._faults = faults
        self._crash = crash
        # For each sequence: its request's queue, its choice index, and whether it is streamed.
        self._listeners: dict[Sequence, tuple[asyncio.Queue[Token], int, bool]] = {}
        self._new_work = asyncio.Event()
        self._random = random.Random(0)

    @property
    def sequence_count(self) -> int:
        """The sequences of all open requests, running or waiting."""
        return len(self._listeners)

    async def run(self) -> NoReturn:
        while True:
            await self._new_work.wait()
            self._new_work.clear()
            clock = time.monotonic()
            while self._scheduler.has_work:
                clock = max(clock, time.monotonic() - MAX_CATCH_UP_SECONDS)
                clock += self._scheduler.begin_step()
                await asyncio.sleep(max(0, clock - time.monotonic()))
                # Tests set these fields directly, so there is no event to wait for.
                while self._faults().hung or self._faults().asleep:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
                for sequence in self._scheduler.end_step():
                    tokens, index, is_streamed = self._listeners[sequence]
                    if is_streamed or sequence.ended:
                        tokens.put_nowait((index, sequence.generated - 1))

    async def generate(self, exchange: Exchange) -> AsyncGenerator[Token]:
        """Yield every token of a streamed request, or else only each sequence's last token.

        Closing the generator aborts the request.
        """
        if self._faults().poison in exchange.prompts:
            await asyncio.sleep(self._scheduler.shape.step_seconds)  # the prompt's prefill
            self._crash()
        tokens = asyncio.Queue[Token]()
        sequences = exchange.sequences
        if exchange.has_grammar and self._scheduler.shape.grammar_seconds:
            self._compile_grammar(sequences)
        for index, sequence in enumerate(sequences):
            self._listeners[sequence] = (tokens, index, exchange.stream)
            self._scheduler.add(sequence)
        self._new_work.set()
        try:
            for _ in range(len(sequences) * (max(1, exchange.length) if exchange.stream else 1)):
                yield await tokens.get()
        finally:
            for sequence in sequences:
                sequence.ended = True
                del self._listeners[sequence]

    def _compile_grammar(self, sequences: list[Sequence]) -> None:
        seconds = self._random.uniform(0, self._scheduler.shape.grammar_seconds)
        for sequence in sequences:
            sequence.is_compiling = True
            asyncio.get_running_loop().call_later(seconds, setattr, sequence, "is_compiling", False)
