"""The kernels on other vector widths and thread counts, each in a process of its own."""

import os
import subprocess
import sys

import pytest

from mila.backend.cpu.codegen.native import LANES

BASELINE = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
MACHINES = {
    "128-bit vectors, as in NEON and baseline x86-64": {"MILA_THREADS": "1", **BASELINE},
    "512-bit vectors and five threads": {"MILA_LANES": "32", "MILA_THREADS": "5"},
}
if LANES != 16:
    MACHINES["256-bit vectors"] = {"MILA_LANES": "16"}


@pytest.mark.parametrize("machine", MACHINES)
def test_kernels_match_their_bodies(machine, request):
    folder = request.path.parents[2]
    tests = [folder / "test_fused.py", folder / "test_structured.py", folder / "test_rounding.py"]
    tests += [folder / "test_decoding.py", folder / "test_quantized.py"]
    chosen = "cpu and (float32 or adamw or conversions or overflow)"
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", "-k", chosen, *tests]
    environment = os.environ | MACHINES[machine] | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:]
