"""How many threads the CPU's kernels get."""

import math
import os
from pathlib import Path

from mila.backend.core import ranks

_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def usable_cores() -> int:
    """`MILA_THREADS`, or this rank's part of the cores that it may run on."""
    chosen = os.environ.get("MILA_THREADS", "")
    if chosen and not (chosen.isdecimal() and 1 <= int(chosen) <= 1024):
        raise ValueError(f"MILA_THREADS must be a number from 1 to 1024, but is {chosen!r}.")
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(chosen or min(allowed or 1, _quota()) // ranks.on_same_cores or 1)


def _quota() -> float:
    """A container with a limit on its time sees all of the machine's cores."""
    try:
        allowance, period = _QUOTA.read_text().split()
        return math.ceil(int(allowance) / int(period))
    except (OSError, ValueError):
        return math.inf
