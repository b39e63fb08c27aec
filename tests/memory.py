"""How much memory a process under test has used."""

import re
from pathlib import Path


def peak_memory(child):
    """The most bytes that it has had resident."""
    status = Path(f"/proc/{child.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024
