"""How many threads the CPU's kernels, and a dataset's workers, get."""

import os

from mila.backend.core import ranks


def usable_cores() -> int:
    """`MILA_THREADS`, or this rank's part of the cores that it may run on, within a container's quota."""
    import joblib

    chosen = os.environ.get("MILA_THREADS", "")
    if chosen and not (chosen.isdecimal() and 1 <= int(chosen) <= 1024):
        raise ValueError(f"MILA_THREADS must be a number from 1 to 1024, but is {chosen!r}.")
    return int(chosen) if chosen else max(1, int(joblib.cpu_count()) // ranks.on_same_cores)
