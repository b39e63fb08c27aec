"""Answers the API's requests for the engine's tokenizer. They need no slot, and are not claimed."""

import asyncio
import logging

from shared.errors import StokerError
from shared.logs import RateLimitedLog
from shared.models.outcome import PermanentError, RetryableError, Succeeded
from shared.store.tokenizer_calls import TokenizerCalls
from stoker.wire.error import JobError
from worker.engine.client import Engine

log = logging.getLogger(__name__)

# vLLM fetches a chat's images in order to count their tokens, and takes up to 110 s to give up.
TIMEOUT_SECONDS = 120

_NO_ANSWER = JobError.of(
    502, "engine_error", "vLLM is down, is overloaded, or rejects --engine-key."
)
_TIMEOUT = JobError.of(504, "timeout", f"The engine did not answer in {TIMEOUT_SECONDS} s.")


class TokenizerService:
    def __init__(self, calls: TokenizerCalls, engine: Engine) -> None:
        self._calls = calls
        self._engine = engine
        self._running: set[str] = set()  # The API repeats a call's id until the call is answered.
        self._errors = RateLimitedLog(log, "Answering a request for the tokenizer")

    async def run(self, worker_id: str) -> None:
        call_ids = asyncio.Queue[bytes]()
        with self._calls.on_request(worker_id, call_ids.put_nowait):
            async with asyncio.TaskGroup() as tasks:
                while True:
                    call_id = (await call_ids.get()).decode()
                    if call_id and call_id not in self._running:
                        self._running.add(call_id)
                        tasks.create_task(self._answer(call_id))

    async def _answer(self, call_id: str) -> None:
        try:
            if reply := await self._ask_engine(call_id):
                await self._calls.answer(call_id, reply)
        except StokerError as error:  # The API asks again.
            self._errors.error(error)
        finally:
            self._running.remove(call_id)

    async def _ask_engine(self, call_id: str) -> bytes | JobError | None:
        if not (found := await self._calls.request(call_id)):
            return None
        request, headers = found
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                outcome = await self._engine.answer(request, headers=headers)
        except TimeoutError:
            return _TIMEOUT
        except Exception:  # One request must not stop the worker.
            log.exception("A request for the tokenizer has failed.")
            return JobError.of(500, "internal_error", "The worker has failed. See its log.")
        match outcome:
            case Succeeded(output):
                return output
            case PermanentError(error) | RetryableError(error):
                return error
        return _NO_ANSWER
