"""Copies the data of a single Redis into partition 0 of a Cluster.

Values hold ids and never key names, and an id of a single Redis names partition 0. So only the
keys' names change. The source is only read.
"""

from collections.abc import AsyncIterator

from shared.errors import FatalError
from shared.store import Store, keys, preflight
from shared.store.connection import Connection
from shared.store.partitions.directory import write_directory
from shared.store.partitions.layout import COPIED, Layout
from shared.store.scripts import Command

KEYS_PER_CALL = 200
# One key can hold a million queued jobs, or an answer of many megabytes.
TIMEOUT_SECONDS = 300.0


async def copy_to_cluster(source: Store, target: Store) -> int:
    """Return how many keys were copied. A copy that was interrupted may be run again."""
    await _check(source, target)
    reader = Connection(source.connection.topology, timeout=TIMEOUT_SECONDS)
    writer = Connection(target.connection.topology, timeout=TIMEOUT_SECONDS)
    try:
        await writer.run("SET", keys.COPYING(), 1)
        await _delete_earlier_copy(writer)
        copied = 0
        for pattern in keys.PATTERNS:
            async for names in _scan(reader, pattern):
                copied += await _copy(reader, writer, names)
        await write_directory(writer, Layout({0: COPIED}))
        await _require_stopped(source)
        await writer.run("DEL", keys.COPYING())
    finally:
        await reader.close()
        await writer.close()
    return copied


async def _check(source: Store, target: Store) -> None:
    await preflight.require(source.connection)
    is_repeat = await target.connection.run("EXISTS", keys.COPYING())
    if source.connection.topology.is_cluster or not target.connection.topology.is_cluster:
        raise FatalError(
            "--redis must be a single Redis or a Sentinel service, and --to a Cluster."
        )
    if not await source.connection.run("EXISTS", keys.FORMAT()):
        raise FatalError(f"--redis: {source.connection.address} has no data of Stoker's.")
    await _require_stopped(source)
    if not is_repeat and await target.connection.run("EXISTS", keys.FORMAT(), keys.PARTITIONS()):
        raise FatalError(
            f"--to: Stoker has already used {target.connection.address}. Name an empty Cluster."
        )


async def _require_stopped(source: Store) -> None:
    """Every API and worker writes this key several times a second, and it expires soon after."""
    if await source.connection.run("EXISTS", keys.REAPER()):
        raise FatalError("Stop every API and worker of --redis, wait three seconds, and try again.")


async def _delete_earlier_copy(writer: Connection) -> None:
    marker = writer.name_of(keys.COPYING()).encode()
    for pattern in keys.PATTERNS:
        async for names in _scan(writer, writer.name_of(pattern)):
            await writer.run_all([("UNLINK", name) for name in names if name != marker])


async def _scan(connection: Connection, pattern: str) -> AsyncIterator[list[bytes]]:
    cursor = None
    while cursor != b"0":
        cursor, names = await connection.run(
            "SCAN", cursor or 0, "MATCH", pattern, "COUNT", KEYS_PER_CALL
        )
        if names:
            yield names


async def _copy(reader: Connection, writer: Connection, names: list[bytes]) -> int:
    found = await reader.run_all(
        [(command, name) for name in names for command in ("PTTL", "DUMP")]
    )
    writes: list[Command] = [
        ("RESTORE", keys.KeyName(name.decode()), max(0, lifetime), value, "REPLACE")
        for name, lifetime, value in zip(names, found[::2], found[1::2], strict=True)
        if value and lifetime  # Otherwise the key has just expired.
    ]
    await writer.run_all(writes)
    return len(writes)
