"""All of Redis. Outside this package, only the seam to arq knows a key or the client library."""

from types import TracebackType
from typing import Self

from shared.store.archive import Archive, ObjectStorage
from shared.store.archiver import Archiver
from shared.store.batches import Batches
from shared.store.bookmarks import Bookmarks
from shared.store.channels import Channels
from shared.store.claims import Claims
from shared.store.connection import Connection
from shared.store.events import Events
from shared.store.files import Files
from shared.store.fleet import Fleet
from shared.store.jobs import Jobs
from shared.store.leases import Leases
from shared.store.log import Log
from shared.store.owners import Owners
from shared.store.previews import Previews
from shared.store.visits import Visits
from shared.store.webhooks import Webhooks
from shared.store.windows import Windows


class Store:
    def __init__(self, url: str, storage: ObjectStorage | None = None) -> None:
        """Only an API has `storage`, which is needed for archived jobs alone."""
        self.connection = Connection(url)
        self.channels = Channels(self.connection)
        self.archive = Archive(self.connection, storage)
        self.archiver = Archiver(self.connection, self.archive)
        self.jobs = Jobs(self.connection, self.archive)
        self.claims = Claims(self.connection, self.channels)
        self.leases = Leases(url)
        self.log = Log(self.connection)
        self.events = Events(self.log, self.jobs, self.archive, self.channels)
        self.bookmarks = Bookmarks(self.connection, self.archive)
        self.previews = Previews(self.connection, self.archive)
        self.fleet = Fleet(self.connection)
        self.files = Files(self.connection)
        self.batches = Batches(self.connection, self.channels)
        self.visits = Visits(self.connection, self.channels)
        self.windows = Windows(self.connection)
        self.owners = Owners(self.connection, self.channels)
        self.webhooks = Webhooks(self.connection, self.channels)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        await self.connection.close()
        await self.leases.connection.close()
