"""`/v1/ws`: any number of jobs and batches on one WebSocket."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, aclosing
from functools import partial

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from api.app_context import AppContext, ContextDep
from api.auth.caller import missing_key
from api.auth.middleware import AuthSession, SessionDep
from api.http import websocket_messages as messages
from api.http.body import too_large
from shared.errors import StokerError
from stoker.wire.job import Job

router = APIRouter()

# Before a client has authenticated, a longer message is rejected without being parsed.
MAX_UNAUTHENTICATED_MESSAGE = 64 * 1024


@router.websocket("/v1/ws")
async def serve_socket(context: ContextDep, session: SessionDep, socket: WebSocket) -> None:
    await socket.accept()
    try:
        async with asyncio.TaskGroup() as tasks:
            connection = _Connection(context, session, socket, tasks)
            while (message := await socket.receive())["type"] != "websocket.disconnect":
                await connection.handle_message(message.get("text") or message.get("bytes") or "")
                # Let other tasks run: one read can hold thousands of messages.
                await asyncio.sleep(0)
            raise WebSocketDisconnect
    except* WebSocketDisconnect:
        pass  # The client has disconnected. Its jobs keep running.


class _Connection:
    """Handles one client's messages, and runs a relay task for each of its subscriptions."""

    def __init__(
        self, context: AppContext, session: AuthSession, socket: WebSocket, tasks: asyncio.TaskGroup
    ) -> None:
        self._context = context
        self._session = session
        self._socket = socket
        self._send = partial(messages.send, socket)
        self._tasks = tasks
        # By job or batch id: the relay task, and its slot in the API key's concurrency limits.
        self._subscriptions: dict[str, tuple[asyncio.Task[None], ExitStack]] = {}

    async def handle_message(self, message: str | bytes) -> None:
        fields: dict[str, object] = {}
        try:
            if len(message) > self._context.settings.max_body:
                raise too_large(self._context.settings.max_body)
            if len(message) > MAX_UNAUTHENTICATED_MESSAGE and not self._session.is_authenticated:
                raise missing_key()
            fields = messages.decode(message)
            await self._dispatch(messages.as_operation(fields))
        except StokerError as failure:
            ref, job_id, batch_id = map(fields.get, ("ref", "job_id", "batch_id"))
            reply = messages.ErrorMessage(
                ref=ref if isinstance(ref, str | int) else None,
                job_id=job_id if isinstance(job_id, str) else None,
                batch_id=batch_id if isinstance(batch_id, str) else None,
                error=failure.error,
            )
            await self._send(reply)

    async def _dispatch(self, operation: messages.Operation) -> None:
        if isinstance(operation, messages.Auth):
            self._session.set_caller(await self._context.api_keys.identify(operation.key))
            return
        context, caller = self._context, self._session.caller
        match operation:
            case messages.Submit():
                with context.limiter.hold(caller, "max_subscriptions") as slot:
                    job = await context.jobs.submit(caller, operation, operation.idempotency_key)
                    await self._send(messages.Accepted(ref=operation.ref, job=job))
                    if job.id not in self._subscriptions:
                        self._subscribe(job.id, partial(self._relay_job, job, 0), slot.pop_all())
            case messages.Subscribe(batch_id=None, id=id):
                job = await context.jobs.get(caller, id)
                self._unsubscribe(id)
                slot = context.limiter.hold(caller, "max_subscriptions")
                self._subscribe(id, partial(self._relay_job, job, operation.after), slot)
            case messages.Subscribe(id=id):
                await context.results.require_files(await context.batches.get(caller, id))
                self._unsubscribe(id)
                slot = context.limiter.hold(caller, "max_subscriptions", "max_transfers")
                self._subscribe(id, partial(self._relay_batch, id, operation.after), slot)
            case messages.Unsubscribe(id=id):
                self._unsubscribe(id)
            case messages.Cancel(batch_id=None, id=id):
                await context.jobs.cancel(caller, id)
            case messages.Cancel(id=id):
                await context.batches.cancel(caller, id)

    async def _relay_job(self, job: Job, after: int) -> None:
        try:
            await messages.relay(self._socket, self._context.jobs.subscribe(job, after))
        except StokerError as failure:
            await self._send(messages.ErrorMessage(job_id=job.id, error=failure.error))

    async def _relay_batch(self, batch_id: str, after: int) -> None:
        try:
            async with aclosing(self._context.results.follow(batch_id, after)) as results:
                async for group in results:
                    for result in group:
                        after += 1
                        await self._send(messages.as_result(batch_id, after, result))
            batch = (await self._context.partitions.of(batch_id).batches.get(batch_id)).as_batch()
            await self._send(messages.BatchDone(batch_id=batch_id, batch=batch))
        except StokerError as failure:
            await self._send(messages.ErrorMessage(batch_id=batch_id, error=failure.error))

    def _subscribe(
        self, id: str, relay: Callable[[], Coroutine[None, None, None]], slot: ExitStack
    ) -> None:
        def on_done(_: object) -> None:
            slot.close()
            if self._subscriptions.get(id) == (task, slot):
                del self._subscriptions[id]

        task = self._tasks.create_task(relay())
        task.add_done_callback(on_done)
        self._subscriptions[id] = task, slot

    def _unsubscribe(self, id: str) -> None:
        if id in self._subscriptions:
            task, slot = self._subscriptions.pop(id)
            task.cancel()
            slot.close()
