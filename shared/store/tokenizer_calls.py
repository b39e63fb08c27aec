"""Carries requests for vLLM's tokenizer from an API to a worker, and their replies back.

Such a request uses no GPU, so it is not queued as a job. The API picks a worker, which answers at
once, however full its engine is. The request changes nothing, so running it twice is harmless.
"""

import orjson

from shared.errors import MemoryShareError, OutOfMemoryError
from shared.models.job import Request
from shared.store import keys
from shared.store.pubsub import Listener, Listening, Wake
from shared.store.repository import Repository
from stoker.wire.endpoint import Endpoint
from stoker.wire.error import JobError

# The API deletes both keys when it has the reply. They expire after this long in case the API dies.
KEEP_SECONDS = 60
WANTED_SECONDS = 2

_OUTPUT, _ERROR = b"output", b"error"


class TokenizerCalls(Repository):
    # For the API.

    def on_reply(self, call_id: str, wake: Wake) -> Listening:
        return self._pubsub.listen(keys.TOKENIZER_REPLY_CHANNEL(call_id), lambda _: wake())

    async def ask_to_load(self, model: str) -> None:
        """Have a worker swap to the model. Repeat the call for as long as the request waits."""
        await self._connection.run_all(
            [
                ("SET", keys.TOKENIZER_WANTED(model), 1, "EX", WANTED_SECONDS),
                ("PUBLISH", keys.WORK_CHANNEL(model), ""),
            ]
        )

    async def submit(
        self, call_id: str, worker: str, owner: str, request: Request, headers: dict[str, str]
    ) -> None:
        packed = b"%b\n%b" % (orjson.dumps([request.endpoint, headers]), request.body)
        write = ("SET", keys.TOKENIZER_REQUEST(call_id), packed, "EX", KEEP_SECONDS)
        if refusal := await self._scripts.submit_tokenizer_call(
            call_id=call_id, worker=worker, owner=owner, before=[write]
        ):
            raise MemoryShareError if refusal == b"over_share" else OutOfMemoryError

    async def notify_again(self, call_id: str, worker: str) -> bool:
        """Notify the worker again, as pub/sub may drop a message. False if the request is gone."""
        exists, _ = await self._connection.run_all(
            [
                ("EXPIRE", keys.TOKENIZER_REQUEST(call_id), KEEP_SECONDS),
                ("PUBLISH", keys.TOKENIZER_CHANNEL(worker), call_id),
            ]
        )
        return bool(exists)

    async def reply(self, call_id: str) -> bytes | JobError | None:
        """vLLM's response or error, or None if there is no reply yet."""
        if not (packed := await self._connection.run("GET", keys.TOKENIZER_REPLY(call_id))):
            return None
        kind, _, body = packed.partition(b"\n")
        return bytes(body) if kind == _OUTPUT else JobError.model_validate_json(body)

    async def delete(self, call_id: str) -> None:
        both = keys.TOKENIZER_REQUEST(call_id), keys.TOKENIZER_REPLY(call_id)
        await self._connection.run_all([("UNLINK", *both)])

    # For the worker.

    def on_request(self, worker: str, listener: Listener) -> Listening:
        """Call `listener` with the id of each request for the worker."""
        return self._pubsub.listen(keys.TOKENIZER_CHANNEL(worker), listener)

    async def request(self, call_id: str) -> tuple[Request, dict[str, str]] | None:
        """The request and its headers, or None if the request is answered or withdrawn."""
        if not (packed := await self._connection.run("GET", keys.TOKENIZER_REQUEST(call_id))):
            return None
        head, _, body = packed.partition(b"\n")
        endpoint, headers = orjson.loads(head)
        return Request(Endpoint(endpoint), False, body), headers

    async def answer(self, call_id: str, reply: bytes | JobError) -> None:
        if isinstance(reply, JobError):
            packed = b"%b\n%b" % (_ERROR, reply.model_dump_json().encode())
        else:
            packed = b"%b\n%b" % (_OUTPUT, reply)
        await self._connection.run_all(
            [
                ("SET", keys.TOKENIZER_REPLY(call_id), packed, "EX", KEEP_SECONDS),
                ("UNLINK", keys.TOKENIZER_REQUEST(call_id)),
                ("PUBLISH", keys.TOKENIZER_REPLY_CHANNEL(call_id), ""),
            ]
        )
