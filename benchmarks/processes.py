"""A process's memory on Linux, and the command that starts several."""

import re
import shutil
import sys
from pathlib import Path


def resident_mb(peak: bool = False) -> float:
    field = "VmHWM" if peak else "VmRSS"
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def launcher(ranks: int) -> list[str]:
    """What precedes a command to run it on so many ranks. With 0 it runs as a plain process."""
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    return [mpiexec, "-n", str(ranks)] if ranks else []
