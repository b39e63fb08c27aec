"""Finds or installs vLLM, and builds the command that starts it with a model."""

import logging
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cli.engines import install
from cli.engines.gpus import Gpu, environment_for
from cli.engines.models import ModelSpec
from cli.engines.requirements import check_gpu_requirements

log = logging.getLogger(__name__)

# Needs no Hugging Face token, follows instructions well, and fits in 8 GB.
GPU_MODEL = "Qwen/Qwen2.5-1.5B-Instruct"
CPU_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_USUAL_ARGUMENTS = (
    # vLLM then reports each request's cache hits, which a job and its log line show.
    "--enable-prompt-tokens-details",
    # Otherwise the log gets a line for every read of the metrics.
    "--uvicorn-log-level=warning",
)
_CPU_ENVIRONMENT = {
    "VLLM_CPU_KVCACHE_SPACE": "2",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    # Keeps the model in the engine's own process, which saves a third of the time to start.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    # Otherwise the first request compiles the sampler, which takes 30 s and needs a C++ compiler.
    "TORCH_COMPILE_DISABLE": "1",
}


@dataclass(frozen=True, slots=True)
class Launch:
    """How to start vLLM with one model. The command lacks the host and the port."""

    model: str
    command: Sequence[str]
    environment: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Vllm:
    """An installation of vLLM."""

    program: Path  # `vllm`, or the Python of the CPU build
    is_cpu_build: bool = False

    def launch(self, model: ModelSpec, gpus: Sequence[Gpu] = ()) -> Launch:
        command, defaults = [str(self.program), "serve", model.name], {}
        if self.is_cpu_build:
            command, defaults = self._cpu_command(model), _CPU_ENVIRONMENT | _cpu_threads()
        environment = {
            "VLLM_NO_USAGE_STATS": "1",
            **defaults,
            **os.environ,
            **environment_for(gpus),
        }
        if model.has_flag("--host", "--port"):
            log.warning(
                "vLLM's --host and --port are ignored for %s: only its worker calls the engine. To "
                "choose where the API listens, give those flags before the `--`.",
                model.name,
            )
        environment.pop("VLLM_API_KEY", None)  # Only Stoker's worker calls this server.
        if not self.is_cpu_build:
            # vLLM compiles kernels with `ninja`, which is installed beside it.
            programs = self.program.resolve().parent
            environment["PATH"] = os.pathsep.join([str(programs), *os.get_exec_path()])
        return Launch(model.name, [*command, *_USUAL_ARGUMENTS, *model.arguments], environment)

    def _cpu_command(self, model: ModelSpec) -> list[str]:
        # This build's `vllm` command fails because the package is named `vllm-cpu`.
        command = [str(self.program), "-P", "-m", "vllm.entrypoints.launchers.api_server.entry"]
        command += ["--model", model.name, "--enforce-eager"]
        defaults = {
            "--max-num-seqs": "32",
            "--max-model-len": "2048" if model.name == CPU_MODEL else "auto",
            # Emulated bfloat16 is about five times slower than float32.
            "--dtype": "bfloat16" if _has_native_bfloat16() else "float32",
        }
        for flag, value in defaults.items():
            if not model.has_flag(flag):
                command += [flag, value]
        return command


def find_vllm(gpus: Sequence[Gpu]) -> Vllm:
    """The machine's own vLLM, or else one that Stoker installs for these GPUs or for the CPU."""
    if program := _installed_vllm():
        return Vllm(Path(program))
    if gpus:
        check_gpu_requirements(gpus)
        return Vllm(install.gpu_build().with_name("vllm"))
    return Vllm(install.cpu_build(), is_cpu_build=True)


def default_model(gpus: Sequence[Gpu]) -> str:
    has_amd_gpu_and_vllm = Path("/dev/kfd").exists() and _installed_vllm()
    return GPU_MODEL if gpus or has_amd_gpu_and_vllm else CPU_MODEL


def _installed_vllm() -> str | None:
    search_path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    return shutil.which("vllm", path=search_path)


def _cpu_threads() -> dict[str, str]:
    """Leave a core free: OpenMP threads wait for the slowest, so all stall if one shares a core."""
    return {"OMP_NUM_THREADS": str(max(1, len(os.sched_getaffinity(0)) - 1))}


def _has_native_bfloat16() -> bool:
    return bool(re.search(r"\b(avx512_|amx_)?bf16\b", Path("/proc/cpuinfo").read_text()))
