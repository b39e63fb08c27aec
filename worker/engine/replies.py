"""Reads an engine's reply to a request, whole or streamed, and turns it into an outcome."""

import asyncio
from collections.abc import AsyncIterator, Callable

from shared.models.job import Request
from shared.models.outcome import Outcome, PermanentError
from stoker.wire.error import JobError
from worker.engine import errors
from worker.engine.reply_checks import outcome_of, parse_object
from worker.engine.sse import EventSplitter
from worker.engine.streams import Stream

# Parsing blocks the event loop, and so the heartbeat, for about a second at this size.
MAX_ANSWER_BYTES = 32 << 20
# Larger answers are parsed one at a time, each followed by a pause. Otherwise several answers that
# arrive together would block the loop for longer than a lease.
LARGE_ANSWER_BYTES = 1 << 20
PAUSE_SECONDS_PER_BYTE = 0.2 / MAX_ANSWER_BYTES
# A worker that is short of CPU finds hundreds of chunks in every read. After this many chunks it
# yields to the event loop, so that heartbeats and new interactive jobs do not wait.
CHUNKS_PER_YIELD = 16

TOO_LARGE = PermanentError(
    JobError.of(
        413,
        "answer_too_large",
        f"The answer is larger than {MAX_ANSWER_BYTES >> 20} MB. Ask for fewer choices, inputs, "
        "tokens or logprobs in one request. A streamed answer counts 100 to 200 bytes for each "
        "token.",
    )
)


class ReplyReader:
    def __init__(self) -> None:
        self._parsing_large = asyncio.Lock()

    async def whole(self, request: Request, status: int, reads: AsyncIterator[bytes]) -> Outcome:
        """Read a reply that is not a stream. Reading stops at `MAX_ANSWER_BYTES`."""
        parts, size = [], 0
        async for read in reads:
            parts.append(read)
            size += len(read)
            if size > MAX_ANSWER_BYTES:
                break
        if status != 200:
            return errors.error_reply(request, status, b"".join(parts))
        if size > MAX_ANSWER_BYTES:
            return TOO_LARGE
        return await self._parse_one_at_a_time(size, lambda: _parse_whole(request, b"".join(parts)))

    async def stream(self, stream: Stream, reads: AsyncIterator[bytes]) -> Outcome:
        """Read a streamed reply into `stream`, to its end so that the connection can be reused."""
        splitter = EventSplitter()
        async for read in reads:
            chunks = splitter.feed(read)
            for start in range(0, len(chunks), CHUNKS_PER_YIELD):
                if start:
                    await asyncio.sleep(0)
                if failure := stream.add(chunks[start : start + CHUNKS_PER_YIELD]):
                    return failure
            if stream.size + splitter.buffered > MAX_ANSWER_BYTES:
                return TOO_LARGE
        return await self._parse_one_at_a_time(stream.size, stream.outcome)

    async def _parse_one_at_a_time(self, size: int, parse: Callable[[], Outcome]) -> Outcome:
        if size <= LARGE_ANSWER_BYTES:
            return parse()
        async with self._parsing_large:
            outcome = parse()
            await asyncio.sleep(size * PAUSE_SECONDS_PER_BYTE)
        return outcome


def _parse_whole(request: Request, body: bytes) -> Outcome:
    if (response := parse_object(body)) is None:
        return errors.MALFORMED
    if errors.is_error(response):  # vLLM 0.7 sends some with 200, even in place of a stream.
        return errors.reported_error(response)
    if request.stream:
        return errors.bad_answer("The engine did not stream its answer.")
    return outcome_of(request, response, body)
