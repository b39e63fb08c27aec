"""A simulated machine with NVIDIA GPUs: stand-ins for `nvidia-smi` and `vllm`, in one folder.

The stand-ins are bench/simulator/nvidia_smi.py and bench/simulator/vllm_serve.py.
"""

import os
import secrets
import shlex
import sys
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field

from bench.simulator.scheduler import Shape

FOLDER_VARIABLE = "SIMULATED_MACHINE"


class SimulatedModel(BaseModel):
    load_seconds: float = 0.0  # from the start of the process
    wake_seconds: float = 0.0
    weight_gibibytes: float = 1.0
    # `needs_whole_gpu` runs out of memory only under a --gpu-memory-utilization.
    fault: Literal["gated", "out_of_memory", "needs_whole_gpu", "no_sleep", "no_wake"] | None = None
    # Where the engine shows progress while it loads: in its log, or in a growing download.
    progress: Literal["log", "file"] | None = None


# `conflict` means that the engine woke up on a GPU where another was awake.
EventKind = Literal["start", "serve", "sleep", "wake", "conflict"]


class EngineEvent(BaseModel):
    kind: EventKind
    model: str
    gpus: str
    pid: int
    url: str
    at: float  # by time.monotonic()
    arguments: list[str]
    environment: dict[str, str]  # only PATH, and the variables of CUDA and vLLM


class SimulatedMachine(BaseModel):
    folder: Path
    models: dict[str, SimulatedModel]  # Any other model is not found.
    shape: Shape = Shape()
    gpu_count: int = 1
    gpu_mebibytes: int = 81_559
    compute_capability: str = "9.0"
    driver_version: str = "580.95.05"
    serial_number: str = Field(default_factory=lambda: secrets.token_hex(4))  # in the GPUs' UUIDs

    @classmethod
    def of_this_process(cls) -> Self:
        return cls.model_validate_json(
            Path(os.environ[FOLDER_VARIABLE], "machine.json").read_text()
        )

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that put a process on this machine."""
        path = os.pathsep.join([str(self.folder), *os.get_exec_path()])
        return {"PATH": path, FOLDER_VARIABLE: str(self.folder)}

    def install(self) -> Self:
        """Write the stand-ins. Call this again after a change, which affects later starts."""
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "machine.new").write_text(self.model_dump_json())
        (self.folder / "machine.new").replace(self.folder / "machine.json")
        checkout, python = (
            shlex.quote(str(each)) for each in (Path(__file__).parents[2], sys.executable)
        )
        for program, module in {"nvidia-smi": "nvidia_smi", "vllm": "vllm_serve"}.items():
            if not (script := self.folder / program).exists():
                command = f'PYTHONPATH={checkout} exec {python} -m bench.simulator.{module} "$@"'
                script.write_text(f"#!/bin/sh\n{command}\n")
                script.chmod(0o755)
        return self

    def record(self, event: EngineEvent) -> None:
        with (self.folder / "events.jsonl").open("a") as events:
            events.write(event.model_dump_json() + "\n")

    def events(self, *kinds: EventKind) -> list[EngineEvent]:
        (path := self.folder / "events.jsonl").touch()
        events = map(EngineEvent.model_validate_json, path.read_text().split("\n")[:-1])
        return [event for event in events if event.kind in kinds]
