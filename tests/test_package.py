import subprocess
import sys

HEAVY = {"cupy", "h5py", "llvmlite", "matplotlib", "numba", "pandas", "PIL", "tqdm"}


def test_importing_loads_no_library_that_can_wait():
    script = "import sys, mila; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "mila.saving" in loaded and HEAVY.isdisjoint(loaded)
