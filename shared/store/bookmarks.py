"""How far a job's events have been handed out, for readers that keep no place of their own."""

from shared.store import keys
from shared.store.archive import Archive, Extent
from shared.store.connection import Connection


class Bookmarks:
    def __init__(self, connection: Connection, archive: Archive) -> None:
        self._connection = connection
        self._archive = archive

    async def get(self, job_id: str) -> bytes:
        """Empty at first."""
        read = ("HMGET", keys.JOB(job_id), "id", "bookmark")
        ((is_in_redis, bookmark),) = await self._connection.run_all([read])
        if not is_in_redis and (archived := await self._archive.find(job_id, Extent.RECORD)):
            bookmark = archived.record.get(b"bookmark")
        return bookmark or b""

    async def move(self, job_id: str, read: bytes, new: bytes) -> bool:
        """False if another reader has moved it since it was `read`."""
        if await self._connection.run("bookmark", job_id, read, new):
            return True
        await self._archive.restore(job_id)
        return bool(await self._connection.run("bookmark", job_id, read, new))
