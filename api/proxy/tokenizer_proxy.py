"""Answers the tokenizer's routes, such as /tokenize. They go to a worker without being queued."""

import asyncio
import random
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass

from api import errors
from api.auth.caller import Caller
from api.http.tracing_middleware import headers_for_engine
from api.model_registry import ModelRegistry
from api.validation import Source, validate_request
from shared import Json
from shared.errors import StokerError, UnavailableError
from shared.models.job import Request
from shared.models.owner import check_model_allowed
from shared.settings import ApiSettings
from shared.store.partitions import Partitions
from shared.waiting import wait_at_most
from stoker.wire.endpoint import Endpoint
from stoker.wire.error import JobError

# Seconds between checks that the chosen worker is ready. Each check notifies the worker again.
CHECK_INTERVAL = 0.5
# How long an engine that has just stopped can still count as ready. A 502 is retried for this long.
RETRY_SECONDS = 5.0
# Longer than a worker waits for its engine. It ends a wait for a reply that Redis cannot store.
TIMEOUT_SECONDS = 130


@dataclass
class TokenizerProxy:
    partitions: Partitions
    models: ModelRegistry
    settings: ApiSettings

    async def answer(self, caller: Caller, endpoint: Endpoint, body: Json) -> bytes:
        """Return vLLM's response, or raise its error."""
        valid = validate_request(body, endpoint, Source.PROXY, caller.owner.name, self.settings)
        model = await self.models.resolve(valid.body.get("model"), caller.owner.limits.allow_model)
        check_model_allowed(model, caller.owner.limits.allow_model)
        try:
            return await self._ask_until_answered(model, caller, valid.for_engine(model))
        except TimeoutError:
            raise StokerError(504, "timeout", "No worker has answered in time.") from None

    async def _ask_until_answered(self, model: str, caller: Caller, request: Request) -> bytes:
        failed_workers, retry_until = set[str](), None
        while True:
            worker = await self._choose_worker(model, caller, failed_workers)
            async with asyncio.timeout(TIMEOUT_SECONDS):
                reply = await self._ask(worker, model, caller.owner.name, request)
            match reply:
                case bytes(response):
                    return response
                case JobError() as error:
                    retry_until = retry_until or time.monotonic() + RETRY_SECONDS
                    if error.status != 502 or time.monotonic() > retry_until:
                        raise errors.ProxyFailedError(error)
                    if worker in failed_workers:
                        await asyncio.sleep(CHECK_INTERVAL)
                    failed_workers.add(worker)

    async def _choose_worker(self, model: str, caller: Caller, failed_workers: set[str]) -> str:
        last_served_at, max_wait = time.monotonic(), self.settings.worker_wait
        while not (ready := await self.models.ready_workers(model)):
            if await self.models.is_served(model):
                last_served_at = time.monotonic()
                await self.partitions.ask_any(
                    lambda store: store.tokenizer_calls.ask_to_load(model)
                )
            elif time.monotonic() - last_served_at >= max_wait:
                cause = await self.models.load_error(model, caller.is_admin)
                raise errors.no_worker(model, max_wait, cause)
            await asyncio.sleep(CHECK_INTERVAL)
        return random.choice(list(ready - failed_workers or ready))

    async def _ask(
        self, worker: str, model: str, owner: str, request: Request
    ) -> bytes | JobError | None:
        """The worker's reply, or None if the worker is no longer ready or the request is lost."""
        call_id, notified = secrets.token_hex(12), asyncio.Event()
        calls = (await self.partitions.for_new_work()).tokenizer_calls
        try:
            await calls.submit(call_id, worker, owner, request, headers_for_engine.get({}))
            with calls.on_reply(call_id, notified.set):
                is_pending = True
                while is_pending:
                    await wait_at_most(CHECK_INTERVAL, notified)
                    if not notified.is_set():
                        is_ready = worker in await self.models.ready_workers(model)
                        is_pending = is_ready and await calls.notify_again(call_id, worker)
                    notified.clear()
                    if reply := await calls.reply(call_id):
                        return reply
            return None
        finally:
            with suppress(UnavailableError):  # The keys expire.
                await calls.delete(call_id)
