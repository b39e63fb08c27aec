"""The records of files and the names of their parts. The content itself is in storage."""

from collections.abc import Sequence

from shared.errors import OutOfMemoryError, StokerError
from shared.models.file import File, Part, Purpose, no_such_file
from shared.models.owner import Limits, limit_exceeded
from shared.store import keys, records
from shared.store.backpressure import retry_while_archiving
from shared.store.repository import Repository


class Files(Repository):
    async def bind(self, storage_id: str) -> bool:
        """Bind Redis to this storage. False if other APIs or existing files use another."""
        return bool(await self._scripts.bind_storage(storage_id=storage_id))

    async def begin_upload(self, file_id: str, owner: str) -> None:
        """Record an upload before any of it is in storage, so that it is purged if abandoned."""

        async def begin() -> None:
            if not await self._scripts.begin_upload(file_id=file_id, owner=owner):
                raise OutOfMemoryError

        await retry_while_archiving(self._connection, begin)

    async def add_part(self, file_id: str, part: Part, size: int, limits: Limits) -> None:
        """Add a part to an upload. `size` is the size of the file so far, including this part."""
        limit = limits.max_stored
        reply = await self._scripts.add_file_part(
            file_id=file_id, part=part.name, last_line=part.end, size=size, max_stored=limit
        )
        if reply != b"added":
            raise _abandoned() if reply == b"abandoned" else limit_exceeded(limits, "max_stored")

    async def publish(self, file_id: str, filename: str, size: int, keep: float) -> File:
        """Turn a complete upload into a file, which is kept for `keep` seconds."""
        fields = records.as_fields(filename=filename, bytes=size, purpose=Purpose.INPUT)
        if record := await self._scripts.finish_upload(
            file_id=file_id, fields=fields, keep=records.microseconds(keep)
        ):
            return _as_file(records.as_record(record))
        raise _abandoned()

    async def get(self, file_id: str) -> File:
        if files := await self.get_many([file_id]):
            return files[0]
        raise no_such_file(file_id)

    async def exists(self, file_id: str) -> bool:
        return bool(await self.get_many([file_id]))

    async def part_after(self, file_id: str, position: int) -> Part | None:
        """The first part that ends after `position`: a line number, or a result's `seq`."""
        beyond = ("ZRANGEBYSCORE", keys.PARTS(file_id), f"({position}", "+inf")
        found = await self._connection.run(*beyond, "WITHSCORES", "LIMIT", 0, 1)
        return Part(found[0].decode(), int(found[1])) if found else None

    async def delete(self, file_id: str, *, unless_in_use: bool = False) -> None:
        """Hide a file or an upload. It is purged from storage once no batch is reading it."""
        await self._scripts.delete_file(file_id=file_id, unless_in_use=unless_in_use)

    async def next_to_purge(self) -> str | None:
        """The id of a file to delete from storage. Call `forget` once that is done."""
        file_id = await self._scripts.take_file_to_purge()
        return file_id.decode() if file_id else None

    async def forget(self, purged_id: str) -> None:
        await self._scripts.forget_file(file_id=purged_id)

    async def get_many(self, ids: Sequence[str]) -> list[File]:
        found = await self._connection.run_all([("HGETALL", keys.FILE(id)) for id in ids])
        return [_as_file(record) for record in found if b"expires_at" in record]


def _as_file(record: records.Record) -> File:
    return File.model_validate(records.with_times_in_seconds(record))


def _abandoned() -> StokerError:
    return StokerError(408, "upload_abandoned", "The upload was idle for too long. Send it again.")
