"""Reads and writes files. A file is a record in Redis, and a series of parts in storage."""

import hashlib
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from api.auth.caller import Caller
from api.files.upload import ByteStream, as_utf8, split_into_parts
from api.object_storage import Storage
from shared.errors import FatalError, StokerError, UnavailableError
from shared.models.file import File, Part, no_such_file
from shared.models.ids import new_id
from shared.models.owner import Owner
from shared.settings import ApiSettings
from shared.store import Store
from shared.store.files import Files
from shared.store.partitions import Partitions


class FileLostError(StokerError):
    def __init__(self, file_id: str) -> None:
        super().__init__(404, "file_lost", f"The content of {file_id} is gone from storage.")


@dataclass(frozen=True, slots=True)
class PendingUpload:
    """An upload that is complete in storage, but not yet published as a file."""

    id: str
    size: int
    sha256: str


class FileService:
    def __init__(self, partitions: Partitions, storage: Storage, settings: ApiSettings) -> None:
        self._settings = settings
        self._partitions = partitions
        self._storage = storage
        self._storage_id = ""
        self.is_storage_checked = False

    async def check_storage(self) -> None:
        """Raise `FatalError` unless Redis's records refer to this API's storage.

        The first API to call this records the id of its storage in Redis.
        """
        self._storage_id = self._storage_id or await self._storage.identify()
        bound = await self._partitions.ask_available(
            lambda store: store.files.bind(self._storage_id)
        )
        if not all(bound.values()):
            raise FatalError(
                f"--storage: {self._storage.location} is not the storage that this Redis's files, "
                "ended jobs and other APIs use. Give every API the same folder or bucket."
            )
        self.is_storage_checked = True

    async def get(self, caller: Caller, file_id: str) -> File:
        """Return a file's record. Another owner's file is a 404."""
        if caller.sees((file := await self.record(file_id)).owner):
            return file
        raise no_such_file(file_id)

    async def record(self, file_id: str) -> File:
        """Return a file's record, whoever owns the file."""
        return await self._records(file_id).get(file_id)

    @asynccontextmanager
    async def receiving(
        self, owner: Owner, stream: ByteStream, store: Store | None = None
    ) -> AsyncIterator[PendingUpload]:
        """Store an upload. If the upload or the caller's block fails, the upload is deleted."""
        store = store or await self._partitions.for_new_work()
        file_id, size, digest = new_id("file-", store.partition), 0, hashlib.sha256()
        await store.files.begin_upload(file_id, owner.name)
        try:
            async for content, last_line in split_into_parts(as_utf8(stream), self._settings):
                part = Part(_uploaded_part_name(last_line), last_line)
                await self.write(file_id, part.name, content)
                size += len(content)
                await store.files.add_part(file_id, part, size, owner.limits)
                digest.update(content)
            yield PendingUpload(file_id, size, digest.hexdigest())
        except BaseException:  # This includes cancellation, as when the key is revoked.
            with suppress(UnavailableError):  # If Redis is down, the upload expires later.
                # Keep the file if a batch reads it: only Redis's reply may have been lost.
                await store.files.delete(file_id, unless_in_use=True)
            raise

    async def publish(
        self, upload: PendingUpload, filename: str, keep: float | None = None
    ) -> File:
        """Make an upload visible as a file, for `keep` seconds but at most --keep-files."""
        keep = min(keep or self._settings.keep_files, self._settings.keep_files)
        return await self._records(upload.id).publish(upload.id, filename, upload.size, keep)

    async def write(self, file_id: str, name: str, content: bytes) -> None:
        await self._storage.put(_part_path(file_id, name), content)

    async def read(self, file_id: str, part: Part) -> bytes:
        if (content := await self._storage.read(_part_path(file_id, part.name))) is not None:
            return content
        raise FileLostError(file_id)

    async def require_content(self, file: File) -> None:
        """Raise `FileLostError` if the file's first part is gone, before a download sends 200."""
        part = await self._records(file.id).part_after(file.id, 0)
        first_byte = part and await self._storage.read(_part_path(file.id, part.name), 0, 1)
        if file.bytes and not first_byte:
            raise FileLostError(file.id)

    async def content(self, file: File) -> AsyncGenerator[bytes]:
        """Yield a file's parts in order."""
        position = size = 0
        while size < file.bytes:
            if not (part := await self._records(file.id).part_after(file.id, position)):
                raise FileLostError(file.id)
            yield (content := await self.read(file.id, part))
            position, size = part.end, size + len(content)

    async def lines_after(self, file_id: str, after: int) -> list[bytes]:
        """The lines of an uploaded file after line number `after`, up to the end of one part."""
        if not (part := await self._records(file_id).part_after(file_id, after)):
            return []
        return lines_of(await self.read(file_id, part))[after - part.end :]

    async def read_ranges(
        self, file_id: str, part_end: int, ranges: Sequence[tuple[int, int]]
    ) -> list[bytes]:
        """Read each (start, length) of the uploaded part whose last line is `part_end`."""
        path = _part_path(file_id, _uploaded_part_name(part_end))
        if (contents := await self._storage.read_ranges(path, ranges)) is not None:
            return contents
        raise FileLostError(file_id)

    # A batch's order is kept beside its input file, and is purged only with that file. A backup
    # copies Redis first, so a batch that has ended by the time storage is copied still needs it.

    async def write_order(self, file_id: str, order: str, index: int, content: bytes) -> None:
        await self._storage.put(f"{file_id}/{order}/{index}", content)

    async def read_order(
        self, file_id: str, order: str, index: int, start: int, length: int
    ) -> bytes:
        if content := await self._storage.read(f"{file_id}/{order}/{index}", start, length):
            return content
        raise FileLostError(file_id)

    async def purge(self, store: Store) -> bool:
        """Remove one expired or deleted file from storage. True if there may be more."""
        if file_id := await store.files.next_to_purge():
            await self._storage.delete_all(file_id)
            await store.files.forget(file_id)
        return file_id is not None

    def _records(self, file_id: str) -> Files:
        return self._partitions.of(file_id).files


def _part_path(file_id: str, name: str) -> str:
    return f"{file_id}/{name}.jsonl"


def _uploaded_part_name(last_line: int) -> str:
    return f"{last_line:010d}"


def lines_of(content: bytes) -> list[bytes]:
    lines = content.split(b"\n")
    return lines if lines[-1] else lines[:-1]
