"""Caches the API keys in each API process, so that a valid key costs no call to Redis."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from api.auth.caller import ANONYMOUS_CALLER, Caller, invalid_key, missing_key
from shared.models.owner import ANONYMOUS, ANONYMOUS_OWNER, ApiKey, Limits, Owner, hash_key
from shared.settings import ApiSettings
from shared.store.partitions.owners_view import OwnersView
from shared.waiting import FreshRead
from stoker.wire.job import Job

# Seconds between two reads of the keys, at least. Every unknown key asks for a read.
MIN_REFRESH_INTERVAL = 0.05


class ApiKeyCache:
    def __init__(self, owners: OwnersView, settings: ApiSettings, *, requires_key: bool) -> None:
        # Once true, this stays true, so that a Redis that restarts empty cannot open the API.
        self.requires_key = requires_key
        self.is_loaded = False
        self._owners = owners
        self._default_limits = Limits(**settings.model_dump(include=set(Limits.model_fields)))
        self._anonymous_webhook_secret = settings.webhook_secret
        self._keys: dict[str, ApiKey] = {}
        self._callers: dict[str, Caller] = {}  # by the digest of the key
        self._fresh_read = FreshRead(self._read_keys, MIN_REFRESH_INTERVAL)
        self._listeners: set[Callable[[], None]] = set()

    @property
    def has_keys(self) -> bool:
        """Whether Redis holds any key, even a revoked one."""
        return bool(self._keys)

    async def refresh(self) -> None:
        """Reload the keys with a read that starts after this call. Concurrent calls share one."""
        await self._fresh_read.get()

    async def share_spending(self) -> None:
        """On a Cluster, let each partition count what the keys have used in the others."""
        await self._owners.share_spending(self._keys)

    async def _read_keys(self) -> None:
        keys = await self._owners.api_keys(may_use_copy=not self.is_loaded)
        self.is_loaded = True
        if keys != self._keys:
            self._replace_keys(keys)

    async def is_open(self) -> bool:
        """Whether requests need no key. Raises if Redis has never answered and is still down."""
        if not self.requires_key and not self.is_loaded:
            await self.refresh()
        return not self.requires_key

    async def identify(self, key: str | None) -> Caller:
        """Return the caller that an API key belongs to, or raise a 401."""
        if await self.is_open():
            return ANONYMOUS_CALLER
        if not key:
            raise missing_key()
        if (digest := hash_key(key)) not in self._callers:
            await self.refresh()  # The key may have been created since the last read.
        if caller := self._callers.get(digest):
            return caller
        raise invalid_key()

    def caller_for_job_token(self, job: Job) -> Caller | None:
        """The caller that a job's token stands for: the job's owner, restricted to that job.

        Returns None if the key that submitted the job has since been revoked or replaced.
        """
        key = self._keys.get(job.owner)
        if key and key.digest and key.created_at <= job.created_at:
            return Caller(self.owner(key.name), is_admin=False, digest=key.digest, job_id=job.id)
        return None

    def current(self, caller: Caller) -> Caller | None:
        """The caller with its key's present limits.

        Returns None if the key was revoked, or the caller has no key and now needs one.
        """
        if not self.requires_key:
            return caller
        if not caller.digest or caller.digest not in self._callers:
            return None
        return caller if caller.job_id else self._callers[caller.digest]

    def owner(self, name: str) -> Owner:
        if name == ANONYMOUS:
            return ANONYMOUS_OWNER
        key = self._keys.get(name)
        return Owner(
            name, key.limits.with_defaults(self._default_limits) if key else self._default_limits
        )

    def seen_by(self, caller: Caller) -> list[str]:
        """The names of the owners whose jobs, batches and files the caller may list."""
        return [ANONYMOUS, *self._keys] if caller.is_admin else [caller.owner.name]

    async def webhook_secret(self, owner: str) -> str | None:
        if owner == ANONYMOUS:
            return self._anonymous_webhook_secret
        if owner not in self._keys:
            await self.refresh()
        return self._keys[owner].webhook_secret if owner in self._keys else None

    @contextmanager
    def on_change(self, listener: Callable[[], None]) -> Iterator[None]:
        """Call `listener` whenever the keys change, until the block ends."""
        self._listeners.add(listener)
        try:
            yield
        finally:
            self._listeners.discard(listener)

    def _replace_keys(self, keys: dict[str, ApiKey]) -> None:
        self._keys, self.requires_key = keys, True
        self._callers = {
            key.digest: Caller(self.owner(name), key.is_admin, key.digest)
            for name, key in keys.items()
            if key.digest
        }
        for listener in list(self._listeners):
            listener()
