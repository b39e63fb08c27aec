"""How much memory the processes that Stoker starts may use."""

import os
import resource
from contextlib import suppress
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")


def available_bytes() -> int:
    """The machine's memory, or the limit of a container, a service or `ulimit -v` if lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(address_space)
    for path in _cgroup_limit_files():
        with suppress(OSError, ValueError):  # The file may be missing, or say `max`.
            limits.append(int(path.read_text()))
    return min(limits)


def _cgroup_limit_files() -> list[Path]:
    """Of this process's cgroup and those above it in cgroup v2, and of a container in v1."""
    own = Path()
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip())
    in_v2 = [_CGROUPS / group / "memory.max" for group in (own, *own.parents)]
    return [*in_v2, _CGROUPS / "memory" / "memory.limit_in_bytes"]
