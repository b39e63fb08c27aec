"""Starts and supervises child processes, and makes sure that none outlives the command."""

import asyncio
import ctypes
import logging
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from itertools import cycle, islice
from pathlib import Path
from typing import NoReturn, Self

from cli.flags import as_environment
from shared.errors import FatalError
from stoker.settings import Settings

log = logging.getLogger(__name__)

POLL = 0.05  # seconds
# The delay before a dead child is restarted, which doubles while the child keeps dying.
MIN_RESTART_SECONDS = 0.5
MAX_RESTART_SECONDS = 30.0
# A bound on the wait for a killed process group. Its zombies stay in it until init reaps them.
GROUP_EXIT_SECONDS = 3.0
# Below the ephemeral ports of Linux and macOS. Cycling keeps a port from being handed out twice
# before the first child has bound it.
_PORTS = cycle(random.sample(range(20_000, 32_768), 1_000))
_PR_SET_PDEATHSIG = 1
_LIBC = ctypes.CDLL(None)


class Child:
    """A child process in its own session, so that Ctrl-C reaches only the parent.

    The parent then stops its children in the right order. `patience` is the seconds between SIGTERM
    and SIGKILL. `log` is emptied first, unless `keeps_log` is set.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        log: Path | None = None,
        patience: float = 15,
        *,
        keeps_log: bool = False,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self.name = name
        self.log = log
        self._command = command
        self._env = env
        self._patience = patience
        self._pass_fds = pass_fds
        if log and not keeps_log:
            log.parent.mkdir(parents=True, exist_ok=True)
            log.write_bytes(b"")
        self.process = self._spawn()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def log_tail(self, lines: int) -> list[str]:
        if not self.log:
            return []
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - 16_384))
            tail = log.read().decode(errors="replace").splitlines()
        return [line for line in tail if line.strip()][-lines:]

    def check(self) -> None:
        """Raise FatalError if the process has exited."""
        if not self.running:
            raise FatalError(self._exit_message())

    async def keep_alive(self) -> NoReturn:
        """Restart the process whenever it exits, with exponential backoff."""
        delay = 0.0
        while True:
            started = time.monotonic()
            await self.exited()
            if time.monotonic() - started > MAX_RESTART_SECONDS:
                delay = 0
            delay = min(max(MIN_RESTART_SECONDS, 2 * delay), MAX_RESTART_SECONDS)
            log.warning("%s\nRestarting it in %g s.", self._exit_message(), delay)
            await self.stop()
            await asyncio.sleep(delay)
            self.restart()

    def restart(self) -> None:
        """Start the process again. Call `stop` first."""
        self.process = self._spawn()

    async def exited(self) -> int:
        while self.running:  # noqa: ASYNC110  # A Popen has nothing to await.
            await asyncio.sleep(POLL)
        return self.process.returncode

    async def stop(self, patience: float | None = None) -> None:
        self.process.terminate()
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    self.exited(), self._patience if patience is None else patience
                )
        finally:
            # Kill the whole process group, since vLLM has children that can outlive it.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    async def until_group_exited(self) -> None:
        """After `stop`, wait for the process's own children, which may still hold a GPU."""
        try:
            with suppress(ProcessLookupError, PermissionError):
                async with asyncio.timeout(GROUP_EXIT_SECONDS):
                    while True:
                        os.killpg(self.process.pid, 0)
                        await asyncio.sleep(POLL)
        except TimeoutError:
            message = "Processes of %s (group %d) remain %g s after SIGKILL, and may hold a GPU."
            log.warning(message, self.name, self.process.pid, GROUP_EXIT_SECONDS)

    def _spawn(self) -> subprocess.Popen[bytes]:
        with self.log.open("ab") if self.log else nullcontext() as output:
            return subprocess.Popen(
                self._command,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=self._pass_fds,
                start_new_session=True,
                preexec_fn=_die_with_parent if sys.platform == "linux" else None,
            )

    def _exit_message(self) -> str:
        message = f"{self.name} stopped with status {self.process.returncode}."
        if not self.log:
            return message
        return "\n  ".join([f"{message} The end of {self.log}:", *self.log_tail(15)])


def stoker(
    command: str,
    settings: Settings,
    log: Path | None = None,
    patience: float = 15,
    arguments: Sequence[str] = (),
    variables: Mapping[str, str] | None = None,
) -> Child:
    """Start a `stoker` command. -P keeps an `api/` in the current folder from shadowing ours."""
    argv = [sys.executable, "-P", "-m", "cli", command, *arguments]
    environment = {**environment_with(settings), **(variables or {})}
    return Child(f"The {command}", argv, environment, log, patience)


def environment_with(settings: Settings) -> dict[str, str]:
    """Return this process's environment, with `settings` in place of its STOKER_* variables."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("STOKER_")}
    return inherited | as_environment(settings)


def free_port() -> int:
    """Find a free port for a child to listen on.

    Binding port 0 would give an ephemeral port, which an outgoing connection can take before the
    child binds it.
    """
    for port in islice(_PORTS, 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise FatalError("There is no free port on 127.0.0.1.")


def _die_with_parent() -> None:
    """Have Linux send SIGTERM when the parent dies, so that even SIGKILL frees the GPU."""
    _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
