"""API keys, and what their owners have used."""

from collections.abc import Callable, Mapping, Sequence

from shared.models.owner import Account, ApiKey
from shared.store import keys, records
from shared.store.pubsub import Listening, Wake
from shared.store.repository import Repository
from stoker.wire.job import TokenLimit

# For each owner, these fields of its account in one partition, with spaces between them.
_SPENDING_FIELDS = ("spent", "running", "day", "day_tokens")
Spending = Mapping[str, str]


class Owners(Repository):
    async def api_keys(self) -> dict[str, ApiKey]:
        """All API keys by name, including revoked keys."""
        found = await self._connection.run("HGETALL", keys.API_KEYS())
        return {name.decode(): ApiKey.model_validate_json(key) for name, key in found.items()}

    async def add(self, key: ApiKey) -> bool:
        """Add an API key. False if its name belongs to a key that is not revoked."""
        current = await self._connection.run("HGET", keys.API_KEYS(), key.name)
        if current and ApiKey.model_validate_json(current).digest:
            return False
        return await self._replace(current, key)

    async def revoke(self, name: str) -> bool:
        """Revoke an API key. False if no key has that name."""
        return bool(await self._change(name, lambda key: key.model_copy(update={"digest": None})))

    async def update(self, name: str, changes: Mapping[str, object]) -> ApiKey | None:
        """Change some of a key's limits, and keep its secrets. None if no key has that name."""

        def with_limits(key: ApiKey) -> ApiKey:
            return key.model_copy(update={"limits": key.limits.model_copy(update=changes)})

        return await self._change(name, with_limits)

    async def accounts(self, names: Sequence[str]) -> list[Account]:
        found = await self._connection.run_all([("HGETALL", keys.ACCOUNT(name)) for name in names])
        return [Account.model_validate(records.as_text(record)) for record in found]

    async def copy_from(self, originals: Mapping[str, ApiKey]) -> None:
        """Make this partition's keys equal to those of partition 0."""
        copies = await self._connection.run("HGETALL", keys.API_KEYS())
        for name, key in originals.items():
            if (copy := copies.get(name.encode())) != key.model_dump_json().encode():
                await self._replace(copy, key)

    async def spending(self, names: Sequence[str]) -> Spending:
        found = await self._connection.run_all(
            [("HMGET", keys.ACCOUNT(name), *_SPENDING_FIELDS) for name in names]
        )
        texts = (b" ".join(each or b"0" for each in values).decode() for values in found)
        return dict(zip(names, texts, strict=True))

    async def add_spending_elsewhere(self, by_partition: Mapping[int, Spending]) -> None:
        own, owners = self._connection.partition, list(next(iter(by_partition.values())))
        others = {str(number): each for number, each in by_partition.items() if number != own}
        await self._scripts.add_spending_elsewhere(
            by_partition=others, owners=owners, partition_count=len(by_partition)
        )

    def on_change(self, wake: Wake) -> Listening:
        """Call `wake` when an API key may have been added, changed or revoked."""
        return self._pubsub.listen(keys.API_KEYS_CHANNEL(), lambda _: wake())

    async def _replace(self, expected: bytes | None, key: ApiKey) -> bool:
        limits = key.limits.model_dump(include={"weight", *TokenLimit})
        is_replaced = await self._scripts.put_api_key(
            name=key.name,
            expected=expected,
            new=key.model_dump_json(),
            token_limits=records.as_fields(**limits),
        )
        return bool(is_replaced)

    async def _change(self, name: str, change: Callable[[ApiKey], ApiKey]) -> ApiKey | None:
        while current := await self._connection.run("HGET", keys.API_KEYS(), name):
            if await self._replace(current, changed := change(ApiKey.model_validate_json(current))):
                return changed
        return None
