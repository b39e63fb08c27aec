"""The Redis that `stoker up` starts."""

import asyncio
import fcntl
import secrets
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from cli import machine_memory
from cli.children import POLL, Child, free_port
from cli.data_dir import writable_folder
from shared.errors import FatalError, UnavailableError
from shared.store import Store

# Redis can use twice its limit while it rewrites its AOF, and vLLM and the API need the rest.
MEMORY_SHARE = 1 / 4

_CONFIG = """\
bind 127.0.0.1
port {port}
requirepass {password}
dir "{folder}"
appendonly yes
appendfsync everysec
save ""
maxmemory {max_memory}
maxmemory-policy noeviction
"""


class _InUseError(FatalError):
    """Another process has locked the data folder."""


@asynccontextmanager
async def running_or_temporary(data_dir: Path) -> AsyncIterator[str]:
    """Yield the URL of `stoker up`'s Redis, starting it for the block if it is not running."""
    async with AsyncExitStack() as stack:
        try:
            _, url = await stack.enter_async_context(local_redis(data_dir))
        except _InUseError:
            url = (data_dir / "redis" / "url").read_text().strip()
        yield url


@asynccontextmanager
async def local_redis(
    data_dir: Path, max_memory: int | None = None
) -> AsyncIterator[tuple[Child, str]]:
    """Start Redis, and yield the process and its URL once it has loaded its data."""
    max_memory = max_memory or int(MEMORY_SHARE * machine_memory.available_bytes())
    folder = writable_folder(data_dir, "redis", mode=0o700)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"Another `stoker up` is using {data_dir}. Stop it, or set --data-dir."
            raise _InUseError(message) from None
        # The password keeps the machine's other users away from the prompts.
        port, password = free_port(), secrets.token_hex(16)
        url = f"redis://:{password}@127.0.0.1:{port}"
        escaped = "".join(f"\\x{byte:02x}" for byte in bytes(folder))
        config = folder / "redis.conf"
        config.write_text(
            _CONFIG.format(port=port, password=password, folder=escaped, max_memory=max_memory)
        )
        (folder / "url").write_text(url + "\n")
        command = [redis_server(), str(config)]
        async with Child("Redis", command, log=data_dir / "logs" / "redis.log") as server:
            await until_loaded(server, url)
            yield server, url


def redis_server() -> str:
    if program := shutil.which("redis-server") or shutil.which("valkey-server"):
        return program
    raise FatalError(
        "Redis is not installed. Run `sudo apt-get install redis-server`, or set --redis."
    )


async def until_loaded(server: Child, url: str) -> None:
    async with Store(url) as store:
        while True:
            server.check()
            with suppress(UnavailableError):
                return await store.connection.ping()
            await asyncio.sleep(POLL)
