"""How far a job's events have been handed out, for readers that keep no place of their own."""

from shared.store import keys
from shared.store.connection import Connection


class Bookmarks:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def get(self, job_id: str) -> bytes:
        """Empty at first."""
        (bookmark,) = await self._connection.run_all([("HGET", keys.JOB(job_id), "bookmark")])
        return bookmark or b""

    async def move(self, job_id: str, read: bytes, new: bytes) -> bool:
        """False if another reader has moved it since it was `read`."""
        return bool(await self._connection.run("bookmark", job_id, read, new))
