"""One running vLLM server: starts it, puts it to sleep, wakes it and stops it."""

import asyncio
import logging
import math
import signal
import time
from collections.abc import Sequence
from contextlib import aclosing, suppress

import httpx

from cli.children import Child, free_port
from cli.engines import log_reading
from cli.engines.launch import Launch
from cli.engines.log_file import EngineLog
from cli.engines.log_reading import CauseKind
from cli.engines.start_progress import StartProgress
from worker.engine.client import Engine, EngineDownError
from worker.engine.http import TRANSPORT_ERRORS, Http
from worker.swapping.engines import LoadError

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
REPORT_SECONDS = 15.0
# Sleeping and waking copy the weights between the GPU and RAM, which vLLM does in a few seconds.
SLEEP_TIMEOUTS = httpx.Timeout(60, connect=5)


class StartError(LoadError):
    def __init__(self, message: str, kind: CauseKind) -> None:
        super().__init__(
            message, was_killed=kind is CauseKind.KILLED, is_gpu_busy=kind is CauseKind.GPU_BUSY
        )
        self.may_need_whole_gpu = kind in (
            CauseKind.MEMORY,
            CauseKind.GPU_BUSY,
            CauseKind.SLEEP_MODE,
        )


class SleepError(Exception):
    """The engine did not go to sleep, or did not wake up."""


class EngineProcess:
    def __init__(
        self, launch: Launch, log_file: EngineLog, key: str | None, gpu_locks: Sequence[int] = ()
    ) -> None:
        """Start vLLM, without waiting for the model to load."""
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.model = launch.model
        self._log_file = log_file
        self._key = key
        log.info("Starting vLLM with %s. Its log is %s.", launch.model, log_file.path)
        log_file.mark_start()
        # These come last, so that no argument of the user's can open the engine to the network.
        command = [*launch.command, "--host", "127.0.0.1", "--port", str(port)]
        self.child = Child(
            "vLLM", command, launch.environment, log_file.path, keeps_log=True, pass_fds=gpu_locks
        )

    @property
    def weight_bytes_per_gpu(self) -> int | None:
        return log_reading.weight_bytes_per_gpu(self._log_file.since_start())

    async def until_serving(self, stall_seconds: float = math.inf) -> None:
        """Wait until vLLM lists its models, and log its progress.

        Raises `StartError` if vLLM exits, or makes no progress for `stall_seconds`.
        """
        started = reported = time.monotonic()
        progress = StartProgress(self._log_file, self.child.process.pid, started)
        async with aclosing(Engine(self.url, self._key)) as engine:
            while self.child.running:
                with suppress(EngineDownError):
                    if await engine.models():
                        return
                if (now := time.monotonic()) - reported >= min(REPORT_SECONDS, stall_seconds / 4):
                    reported = now
                    if progress.stalled_seconds(now) > stall_seconds:
                        raise self._stall_error(stall_seconds)
                    line = log_reading.loading_progress(self._log_file.since_start())
                    last = f" Last: {line}" if line else ""
                    log.info("Waiting for vLLM to load, %.0f s so far.%s", now - started, last)
                await asyncio.sleep(POLL_SECONDS)
        cause = log_reading.root_cause(self._log_file.since_start())
        kind = cause.kind if cause else CauseKind.OTHER
        raise StartError(
            f"vLLM could not load {self.model}. {self.why_exited()}",
            CauseKind.KILLED if self.child.process.returncode < 0 else kind,
        )

    def _stall_error(self, seconds: float) -> StartError:
        last_line = log_reading.last_line(self._log_file.since_start())
        return StartError(
            f"vLLM could not load {self.model}. It wrote no log line and no file for "
            f"{seconds:g} s, and was stopped: check the network and the GPU, or raise "
            "--hang-timeout."
            + (f" Its last line was: {last_line}" if last_line else "")
            + f"\nIts log is {self._log_file.path}.",
            CauseKind.OTHER,
        )

    def why_exited(self) -> str:
        text, status = self._log_file.since_start(), self.child.process.returncode
        if status == -signal.SIGKILL:
            cause = "It was killed, as Linux does when the machine's memory runs out."
        elif status > 0 and (found := log_reading.root_cause(text)):
            cause = f"{found.advice} The error was: {found.error}".strip()
        else:
            cause = (
                f"It exited with status {status}. Its last line was: {log_reading.last_line(text)}"
            )
        return f"{cause}\nIts log is {self._log_file.path}."

    async def sleep(self) -> None:
        """Move the weights to RAM, and free the KV cache. Raises `SleepError`."""
        await self._change_state("/sleep?level=1", is_sleeping=True)

    async def wake(self) -> None:
        """Raises `SleepError`."""
        await self._change_state("/wake_up", is_sleeping=False)

    async def _change_state(self, path: str, *, is_sleeping: bool) -> None:
        async with aclosing(Http(self.url, self._key)) as http:
            try:
                reply = await http.fetch("POST", path, None, SLEEP_TIMEOUTS)
                if not reply.is_success:
                    raise SleepError(f"{path} answered {reply.status_code}")
                state = await http.fetch("GET", "/is_sleeping", None, SLEEP_TIMEOUTS)
                if state.json()["is_sleeping"] is not is_sleeping:
                    raise SleepError(f"{path} had no effect")
            except (*TRANSPORT_ERRORS, ValueError, LookupError, TypeError) as error:
                raise SleepError(f"{path} or /is_sleeping did not answer") from error
