import os
import runpy
import subprocess
import sys
from unittest import mock

import llvmlite.binding as llvm

from mila.backend.cpu.codegen import native


def test_apple_silicon_gets_the_tile_of_32_registers(monkeypatch):
    monkeypatch.delenv("MILA_LANES", raising=False)
    monkeypatch.setattr("numba.config.CPU_FEATURES", None)
    as_on_a_mac = {"get_process_triple": lambda: "arm64-apple-darwin24.5.0", "get_host_cpu_features": llvm.FeatureMap}
    with mock.patch.multiple(llvm, **as_on_a_mac):
        found = runpy.run_path(native.__file__)
    assert (found["LANES"], found["REGISTERS"]) == (8, 32)


def test_kernels_compile_although_numba_is_switched_off_for_the_user(tmp_path):
    program = (
        "import mila, numba; print(mila.ops.cumsum([1, 2]).tolist(), numba.extending.is_jitted(numba.njit(lambda: 0)))"
    )
    settings = {"NUMBA_DISABLE_JIT": "1", "MILA_CACHE_DIR": str(tmp_path), "MILA_DEVICE": "cpu"}
    done = subprocess.run([sys.executable, "-c", program], env=os.environ | settings, capture_output=True, text=True)
    assert done.stdout == "[1, 3] False\n", done.stderr
