"""Processes that a command starts, and must not leave behind."""

import asyncio
import ctypes
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import Self

from cli.flags import as_environment
from shared.errors import FatalError
from shared.settings import Settings

POLL = 0.05
_PR_SET_PDEATHSIG = 1
_LIBC = ctypes.CDLL(None)


class Child:
    """Runs in a session of its own, so that Ctrl-C reaches only us and we choose the order."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        log: Path | None = None,
        patience: float = 15,
    ) -> None:
        self.name = name
        self.log = log
        self._patience = patience
        with ExitStack() as files:
            if log:
                log.parent.mkdir(parents=True, exist_ok=True)
            output = files.enter_context(log.open("wb")) if log else None
            self.process = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=_end_with_parent if sys.platform == "linux" else None,
            )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        await self.stop()

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def last_words(self, lines: int) -> list[str]:
        if not self.log:
            return []
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - 16_384))
            said = log.read().decode(errors="replace").splitlines()
        return [line for line in said if line.strip()][-lines:]

    def check(self) -> None:
        """Stop the command if this child has died."""
        if self.running:
            return
        message = f"{self.name} stopped with status {self.process.returncode}."
        if self.log:
            message = "\n  ".join([f"{message} The end of {self.log}:", *self.last_words(15)])
        raise FatalError(message)

    async def exited(self) -> int:
        while self.running:  # noqa: ASYNC110  # A Popen has nothing to await.
            await asyncio.sleep(POLL)
        return self.process.returncode

    async def stop(self) -> None:
        self.process.terminate()
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.exited(), self._patience)
        finally:
            # The whole group, since vLLM has children that can outlive it.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


def stoker(
    command: str, settings: Settings, log: Path | None = None, patience: float = 15
) -> Child:
    """One of our own commands. -P keeps an `api/` in the current folder from shadowing ours."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("STOKER_")
    }
    argv = [sys.executable, "-P", "-m", "cli", command]
    return Child(f"The {command}", argv, inherited | as_environment(settings), log, patience)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
    return port


def _end_with_parent() -> None:
    """Even if we are killed, a GPU's memory must not stay taken."""
    _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
