"""A stand-in for `vllm serve MODEL`: loads, sleeps and fails as vLLM does on a GPU."""

import argparse
import asyncio
import fcntl
import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

import uvloop
from aiohttp import web

from bench.simulator.machine import EngineEvent, EventKind, SimulatedMachine
from bench.simulator.server import Simulator

_NOT_FOUND = "OSError: {} is not a local folder and is not a valid model identifier"
_GATED = "OSError: You are trying to access a gated repo."
_OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.96 GiB."


class Server:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._machine = SimulatedMachine.of_this_process()
        self._gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
        self._gpu_locks = ExitStack()
        self._record("start")
        if options.model not in self._machine.models:
            _fail(_NOT_FOUND.format(options.model))
        self._model = self._machine.models[options.model]
        names = tuple(options.served_model_name or [options.model])
        self._simulator = Simulator(self._machine.shape, names)

    async def run(self) -> None:
        fault, options = self._model.fault, self._options
        if fault == "gated":
            _fail(_GATED)
        self._take_gpus()
        while (left := self._model.load_seconds - _seconds_since_process_start()) > 0:
            self._show_progress()
            await asyncio.sleep(min(left, 0.2))
        if fault == "out_of_memory" or (
            fault == "needs_whole_gpu" and options.gpu_memory_utilization
        ):
            _fail(_OUT_OF_MEMORY)
        print(f"Model loading took {self._model.weight_gibibytes} GiB memory", flush=True)
        if os.environ.get("VLLM_SERVER_DEV_MODE") == "1":
            self._simulator.extra_routes = [
                web.post("/sleep", self._sleep),
                web.post("/wake_up", self._wake),
                web.get("/is_sleeping", self._is_sleeping),
            ]
        async with self._simulator.serving(options.port):
            self._record("serve")
            await asyncio.Event().wait()

    def _show_progress(self) -> None:
        if self._model.progress == "log":
            print("Loading safetensors checkpoint shards", flush=True)
        elif self._model.progress == "file":
            (self._machine.folder / "download").write_bytes(bytes(1 << 20))

    async def _sleep(self, request: web.Request) -> web.Response:
        if self._model.fault == "no_sleep" or not self._options.enable_sleep_mode:
            raise web.HTTPInternalServerError
        self._simulator.faults.asleep = True
        self._gpu_locks.close()
        self._record("sleep")
        return web.json_response({"status": "sleeping", "level": int(request.query["level"])})

    async def _wake(self, _: web.Request) -> web.Response:
        self._take_gpus()
        if self._model.fault == "no_wake":
            raise web.HTTPInternalServerError
        await asyncio.sleep(self._model.wake_seconds)
        self._simulator.faults.asleep = False
        self._record("wake")
        return web.json_response({"status": "awake", "tags": None})

    async def _is_sleeping(self, _: web.Request) -> web.Response:
        return web.json_response({"is_sleeping": self._simulator.faults.asleep})

    def _take_gpus(self) -> None:
        for gpu in self._gpus.split(","):
            lock = self._gpu_locks.enter_context((self._machine.folder / f"gpu-{gpu}").open("a"))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._record("conflict")

    def _record(self, kind: EventKind) -> None:
        event = EngineEvent(
            kind=kind,
            model=self._options.model,
            gpus=self._gpus,
            pid=os.getpid(),
            url=f"http://127.0.0.1:{self._options.port}",
            at=time.monotonic(),
            arguments=sys.argv[1:],
            environment={
                name: value
                for name, value in os.environ.items()
                if name.startswith(("PATH", "CUDA_", "VLLM_"))
            },
        )
        self._machine.record(event)


def _fail(error: str) -> NoReturn:
    """Exit as vLLM does: the engine logs the real error, and the API server a long traceback."""
    engine, server = "(EngineCore pid=2) ERROR 01-01 00:00:00 [core.py:1]", "(APIServer pid=1)"
    print(f"{engine} Traceback (most recent call last):\n{engine} {error}")
    print(f"{server} Traceback (most recent call last):")
    print(f'{server}   File "vllm/v1/engine/utils.py", line 1, in start\n' * 30, end="")
    sys.exit(f"{server} RuntimeError: Engine core initialization failed. See root cause above.")


def _seconds_since_process_start() -> float:
    """Python's own start counts as part of the time to load."""
    ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("model")
    parser.add_argument("--port", type=int)
    parser.add_argument("--served-model-name", nargs="+")
    parser.add_argument("--gpu-memory-utilization", type=float)
    parser.add_argument("--enable-sleep-mode", action="store_true")
    uvloop.run(Server(parser.parse_known_args()[0]).run())


if __name__ == "__main__":
    main()
