"""Checks that a machine can run the GPU build of vLLM, before gigabytes of it are installed."""

import os
import platform
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path

from cli.engines.gpus import Gpu
from cli.engines.install import GPU_BUILD, Environment
from shared.errors import FatalError

# The wheel on PyPI is built for CUDA 13, which needs this driver and this compute capability.
MIN_DRIVER = 580
MIN_COMPUTE_CAPABILITY = 7.5
MIN_GLIBC = (2, 28)
NEWEST_PYTHON = (3, 14)
# An estimate for the packages, their downloads and the precompiled kernels.
INSTALL_BYTES = 20 << 30

_ALTERNATIVES = (
    "Or install a vLLM that fits this machine and put `vllm` on the PATH, or name a running one "
    "with --engine. To try Stoker on the CPU, set CUDA_VISIBLE_DEVICES=-1."
)


def check_gpu_requirements(gpus: Sequence[Gpu]) -> None:
    """Raise `FatalError` with every problem at once, and the remedy for each."""
    if problems := list(dict.fromkeys([*_gpu_problems(gpus), *_system_problems()])):
        lines = [f"This machine cannot run {GPU_BUILD}:", *(f"- {each}" for each in problems)]
        raise FatalError("\n".join([*lines, _ALTERNATIVES]))


def _gpu_problems(gpus: Sequence[Gpu]) -> Iterator[str]:
    # With CUDA's forward compatibility package, a data centre GPU may have an older driver.
    has_compatibility = os.getenv("VLLM_ENABLE_CUDA_COMPATIBILITY", "").lower() in ("1", "true")
    for gpu in gpus:
        if gpu.compute_capability and gpu.compute_capability < MIN_COMPUTE_CAPABILITY:
            yield (
                f"GPU {gpu.id} ({gpu.name}) has compute capability {gpu.compute_capability}, and "
                f"{MIN_COMPUTE_CAPABILITY} is needed, as in a T4 or an RTX 20. Use a newer GPU."
            )
        driver = gpu.driver_version
        if driver and _numbers(driver) < (MIN_DRIVER,) and not has_compatibility:
            yield f"NVIDIA's driver is {driver}, and CUDA 13 needs {MIN_DRIVER}. Upgrade it."


def _system_problems() -> Iterator[str]:
    python = "python{}.{}".format(*sys.version_info)
    if sys.version_info[:2] > NEWEST_PYTHON:
        newest = "python{}.{}".format(*NEWEST_PYTHON)
        yield f"It does not support {python}. Install Stoker with {newest} or older."
    library, version = platform.libc_ver()
    if library == "glibc" and _numbers(version) < MIN_GLIBC:
        yield f"glibc is {version}, and {'.'.join(map(str, MIN_GLIBC))} is needed. Upgrade Linux."
    # Triton and PyTorch compile C and C++ when a model starts.
    missing = [
        package
        for package, is_present in {
            "gcc": os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"),
            "g++": os.environ.get("CXX") or shutil.which("g++"),
            f"{python}-dev": Path(sysconfig.get_path("include"), "Python.h").exists(),
        }.items()
        if not is_present
    ]
    if missing:
        remedy = f"sudo apt-get install {' '.join(missing)}"
        yield f"It needs a compiler and Python's headers. Run `{remedy}`."
    environment = Environment(GPU_BUILD)
    existing = next(each for each in environment.folder.parents if each.exists())
    if not environment.is_complete and (free := shutil.disk_usage(existing).free) < INSTALL_BYTES:
        yield (
            f"It takes about {INSTALL_BYTES >> 30} GB, and {existing} has {free >> 30} GB free. "
            "Free some space, or set XDG_CACHE_HOME to a folder on a larger disk."
        )


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))
