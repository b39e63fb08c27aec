"""`/v1/ws`: any number of jobs on one WebSocket."""

import asyncio

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from api import sockets
from api.body import too_large
from api.desk import Desk, TheDesk
from api.sockets import Accepted, Auth, Cancel, Operation, Problem, Submit, Subscribe, Unsubscribe
from shared.errors import StokerError
from shared.jobs import Job

router = APIRouter()


@router.websocket("/v1/ws")
async def converse(desk: TheDesk, socket: WebSocket) -> None:
    await socket.accept()
    try:
        async with asyncio.TaskGroup() as tasks:
            conversation = _Conversation(desk, socket, tasks)
            while (message := await socket.receive())["type"] != "websocket.disconnect":
                await conversation.hear(message.get("text") or message.get("bytes") or "")
            raise WebSocketDisconnect
    except* WebSocketDisconnect:
        pass  # The client has left, and its jobs go on.


class _Conversation:
    def __init__(self, desk: Desk, socket: WebSocket, tasks: asyncio.TaskGroup) -> None:
        self._desk = desk
        self._socket = socket
        self._tasks = tasks
        self._relays: dict[str, asyncio.Task[None]] = {}

    async def hear(self, message: str | bytes) -> None:
        fields: dict[str, object] = {}
        try:
            if len(message) > self._desk.settings.max_body:
                raise too_large(self._desk.settings.max_body)
            fields = sockets.decode(message)
            await self._act(sockets.as_operation(fields))
        except StokerError as refusal:
            ref, job_id = fields.get("ref"), fields.get("job_id")
            problem = Problem(
                ref=ref if isinstance(ref, str | int) else None,
                job_id=job_id if isinstance(job_id, str) else None,
                error=refusal.error,
            )
            await sockets.send(self._socket, problem)

    async def _act(self, operation: Operation) -> None:
        jobs = self._desk.store.jobs
        match operation:
            case Submit():
                job = await self._desk.submit(operation, operation.idempotency_key)
                await sockets.send(self._socket, Accepted(ref=operation.ref, job=job))
                if job.id not in self._relays:
                    self._subscribe(job, after=0)
            case Subscribe():
                self._subscribe(await jobs.get(operation.job_id), operation.after)
            case Unsubscribe():
                self._unsubscribe(operation.job_id)
            case Cancel():
                await jobs.cancel(operation.job_id)
            case Auth():
                pass  # While there are no keys, any is ignored.

    def _subscribe(self, job: Job, after: int) -> None:
        def forget(relay: asyncio.Task[None]) -> None:
            if self._relays.get(job.id) is relay:
                del self._relays[job.id]

        self._unsubscribe(job.id)
        relay = self._tasks.create_task(
            sockets.relay(self._socket, self._desk.subscribe(job, after))
        )
        relay.add_done_callback(forget)
        self._relays[job.id] = relay

    def _unsubscribe(self, job_id: str) -> None:
        if relay := self._relays.pop(job_id, None):
            relay.cancel()
