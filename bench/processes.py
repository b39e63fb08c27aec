"""What a process holds and has used, as Linux tells it."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from cli.children import Child

MEGABYTES = "{:,.0f} MB"


def megabytes(child: Child) -> float:
    return _memory(child, "VmRSS")


def peak_megabytes(child: Child) -> float:
    return _memory(child, "VmHWM")


def cpu_seconds(child: Child) -> float:
    user, system = _entry(child, "stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


class CpuMeter:
    def __init__(self, parts: Mapping[str, Child]) -> None:
        self._began = time.monotonic()
        self._before = {name: (part, cpu_seconds(part)) for name, part in parts.items()}

    def cores(self) -> dict[str, float]:
        seconds = time.monotonic() - self._began
        return {
            name: (cpu_seconds(part) - used) / seconds
            for name, (part, used) in self._before.items()
        }


def sockets(child: Child) -> int:
    count = 0
    for descriptor in _entry(child, "fd").iterdir():
        with suppress(FileNotFoundError):
            count += descriptor.readlink().name.startswith("socket:")
    return count


def _memory(child: Child, field: str) -> float:
    """None is told of a process that has just ended."""
    found = re.search(rf"{field}:\s*(\d+) kB", _entry(child, "status").read_text())
    return int(found[1]) * 1_024 / 1e6 if found else 0


def _entry(child: Child, name: str) -> Path:
    return Path("/proc", str(child.process.pid), name)
