"""Stores the outcomes of attempts. All that arrive while finish.lua runs go into its next call."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from shared.errors import OutOfMemoryError, StoreError
from shared.store import keys
from shared.store.constants import LARGE_BODY_BYTES
from shared.store.records import STAGED_BODY_SECONDS
from shared.store.scripts import Command, Scripts

# So that one call blocks Redis for only a few milliseconds.
MAX_ENDINGS_PER_CALL = 64


class Ending(NamedTuple):
    """An attempt's outcome, as finish.lua takes it. An unknown token count is an empty string."""

    id: str
    token: str
    worker: str
    outcome: str  # the name of the handler in finish.lua, such as `succeeded`
    body: bytes
    log_length: int
    exceeded_context: int
    input: int | str
    cached: int | str
    output: int | str


class EndingWriter:
    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts
        self._unsent: list[tuple[Ending, asyncio.Future[bool]]] = []
        self._sender: asyncio.Task[None] | None = None  # It ends when nothing is left to send.
        self.pending_count = 0  # of the calls of `write` that have not returned

    async def write(self, ending: Ending) -> bool:
        """Store the outcome. Returns False if the claim is lost or the outcome is a repeat."""
        is_large = ending.outcome == "succeeded" and len(ending.body) > LARGE_BODY_BYTES
        self.pending_count += 1
        try:
            return await (self._write_large(ending) if is_large else self._write_in_group(ending))
        finally:
            self.pending_count -= 1

    async def _write_in_group(self, ending: Ending) -> bool:
        accepted = asyncio.Future[bool]()
        self._unsent.append((ending, accepted))
        if not self._sender or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())
        return await accepted

    async def _write_large(self, ending: Ending) -> bool:
        key = keys.STAGED_OUTPUT(ending.id, ending.token)
        # A full Redis refuses the SET. finish.lua can still write, so the body is then an argument.
        with suppress(OutOfMemoryError):
            stage = ("SET", key, ending.body, "EX", STAGED_BODY_SECONDS)
            return (await self._finish([ending._replace(body=b"")], stage))[0]
        return (await self._finish([ending]))[0]

    async def _send_all(self) -> None:
        while group := self._unsent[:MAX_ENDINGS_PER_CALL]:
            del self._unsent[:MAX_ENDINGS_PER_CALL]
            await self._send(group)

    async def _send(self, group: Sequence[tuple[Ending, asyncio.Future[bool]]]) -> None:
        try:
            replies = await self._finish([ending for ending, _ in group])
        except Exception as error:  # noqa: BLE001 (Each waiting `write` raises the error.)
            # Retry each outcome alone, so that one damaged job does not fail the group.
            if isinstance(error, StoreError) and len(group) > 1:
                for each in group:
                    await self._send([each])
            for _, accepted in group:
                if not accepted.done():
                    accepted.set_exception(error)
            return
        for (_, accepted), reply in zip(group, replies, strict=True):
            if not accepted.done():  # Its caller may have been cancelled.
                accepted.set_result(reply)

    async def _finish(self, endings: Sequence[Ending], *before: Command) -> list[bool]:
        return list(map(bool, await self._scripts.finish(*endings, before=before)))
