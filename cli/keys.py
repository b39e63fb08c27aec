"""`stoker keys`. It talks to Redis directly, so creating the first key needs no key."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from datetime import datetime

from cli import local_redis
from cli.terminal import make_table, print_table
from shared.errors import FatalError
from shared.models.owner import NAME_PATTERN, ApiKey, Limits
from shared.settings import KeyLimitSettings, KeysSettings, NewKeySettings
from shared.store import preflight
from shared.store.partitions import Partitions
from stoker.messages import note
from stoker.safe_text import printable, without_secrets


async def create(settings: NewKeySettings, name: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        raise FatalError(
            "NAME: expected up to 64 letters, digits and any of _ . @ -, starting with a letter or "
            "a digit."
        )
    limits = Limits(**settings.given_limits())
    async with _redis(settings) as partitions:
        await _require_known(partitions, limits.allow_model)
        key, record = ApiKey.generate(
            name, settings.admin, limits, await partitions.first.connection.now()
        )
        existing = await partitions.owners.api_keys()
        if not await partitions.owners.add(record):
            raise FatalError(f"There is a key named {name}. To replace it, revoke it first.")
    print(key)
    note("To use the key with `stoker` or the Python client, set STOKER_API_KEY to it.")
    note(f"The key's webhooks are signed with {record.webhook_secret}")
    note("The key and the secret are not shown again.")
    if not existing:
        note(f"This is the first key in {_describe_redis(settings)}. Every request now needs one.")
    if name in existing:
        note(f"It inherits the jobs, files and batches of the revoked key named {name}.")
        if existing[name].limits != limits:
            note(f"The old key's limits are not inherited: {_as_flags(existing[name].limits)}")


async def update(settings: KeyLimitSettings, name: str) -> None:
    if not (changes := settings.given_limits()):
        raise FatalError("Give a limit to change, such as --weight 2. The value none removes one.")
    _require_redis_data(settings)
    async with _redis(settings) as partitions:
        await _require_known(partitions, changes.get("allow_model"))
        if not (
            re.fullmatch(NAME_PATTERN, name)
            and (key := await partitions.owners.update(name, changes))
        ):
            raise FatalError("No key has that name. See `stoker keys list`.")
    print(printable(f"The limits of {name}: {_as_flags(key.limits)}"))


async def revoke(settings: KeysSettings, name: str) -> None:
    _require_redis_data(settings)
    async with _redis(settings) as partitions:
        if not (re.fullmatch(NAME_PATTERN, name) and await partitions.owners.revoke(name)):
            raise FatalError("No key has that name. See `stoker keys list`.")
    print(f"{name} is revoked. Its work keeps running within its limits. An admin can cancel it.")


async def show(settings: KeysSettings) -> None:
    _require_redis_data(settings)
    async with _redis(settings) as partitions:
        keys = sorted((await partitions.owners.api_keys()).values(), key=lambda key: key.name)
        accounts = await partitions.owners.accounts([key.name for key in keys])
    if not keys:
        print(f"There are no keys in {_describe_redis(settings)}.")
        return
    rows = [
        {
            "Name": key.name,
            "Kind": "revoked" if not key.digest else "admin" if key.is_admin else "user",
            "Made": f"{datetime.fromtimestamp(key.created_at):%Y-%m-%d}",
            "Input tokens": f"{account.input_tokens:,}",
            "Output tokens": f"{account.output_tokens:,}",
            "Stored bytes": f"{account.stored:,}",
            "Limits": _as_flags(key.limits),
        }
        for key, account in zip(keys, accounts, strict=True)
    ]
    print_table(make_table(rows))


@asynccontextmanager
async def _redis(settings: KeysSettings) -> AsyncIterator[Partitions]:
    url, data_dir = settings.redis, settings.data_dir
    redis = nullcontext(url) if url else local_redis.running_or_temporary(data_dir)
    async with redis as redis_url, Partitions(redis_url) as partitions:
        await preflight.require(partitions.first.connection)
        yield partitions


async def _require_known(partitions: Partitions, models: Sequence[str] | None) -> None:
    """Reject a mistyped model. As with a job, any name passes until some model is known."""
    known = [card.id for card in await partitions.fleet.models()]
    for model in models or ():
        if known and model not in known:
            raise FatalError(
                f"--allow-model: no worker has served {model!r}. Give the model's own name, and "
                f"not an alias. Known: {', '.join(known)}."
            )


def _require_redis_data(settings: KeysSettings) -> None:
    """Raise if `stoker up` never ran here, instead of starting a new and empty Redis."""
    if not settings.redis and not (settings.data_dir / "redis").exists():
        raise FatalError(
            f"`stoker up` has no Redis in {settings.data_dir}. Set --redis or --data-dir."
        )


def _describe_redis(settings: KeysSettings) -> str:
    if settings.redis:
        return without_secrets(settings.redis)
    return f"the Redis of `stoker up` in {settings.data_dir}"


def _as_flags(limits: Limits) -> str:
    own = limits.model_dump(exclude_none=True)
    models = own.pop("allow_model", ())
    pairs = [*own.items(), *(("allow_model", model) for model in models)]
    return " ".join(f"--{name.replace('_', '-')}={value}" for name, value in pairs) or "-"
