import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import mila
from mila import layers


def python(program, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "MILA_DEVICE"}
    environment |= {"PYTHONPATH": os.pathsep.join(sys.path), **variables}
    return subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)


def test_importing_loads_no_kernels_and_no_framework():
    heavy = "{'sklearn', 'numba', 'cupy', 'torch', 'jax', 'tensorflow', 'keras'}"
    assert python(f"import sys, mila; print({heavy} & set(sys.modules))").stdout == "set()\n"


def test_the_environment_gives_the_first_policy():
    assert python("import mila; print(mila.get_device())", MILA_DEVICE="cpu").stdout == "cpu\n"
    assert "Unknown device 'tpu'" in python("import mila; mila.get_device()", MILA_DEVICE="tpu").stderr


def test_missing_cuda_says_what_to_install():
    hidden = "import sys; sys.modules['cupy'] = None; import mila; "
    assert '".[cuda12]"' in python(hidden + "mila.set_device('cuda')").stderr
    automatic = python(
        hidden + "mila.backend.policy.sees_nvidia_gpu = lambda: True; print(mila.get_device(), mila.get_device())"
    )
    assert automatic.stdout == "cpu cpu\n"
    assert automatic.stderr.count("mila will run on the CPU") == 1


def test_a_gpu_that_is_not_there_is_an_error():
    with pytest.raises(RuntimeError, match="cuda:99"):
        mila.set_device("cuda:99")


def test_an_override_holds_for_its_own_thread(device):
    with ThreadPoolExecutor(1) as pool:
        default = pool.submit(mila.get_device).result()
        with mila.device("cpu"):
            assert (mila.get_device(), pool.submit(mila.get_device).result()) == ("cpu", default)
    assert mila.get_device().startswith(device)


def test_built_layers_stay_on_their_device_and_files_move(device, tmp_path):
    model, x = mila.Sequential([mila.Input((3,)), layers.Dense(2)]), np.ones((1, 3), "float32")
    model.save(tmp_path / "model.h5")
    with mila.device("cpu"):
        assert [operation.name for operation in model.layers[0].operations] == [f"{device}.linear"]
        assert model(x).context.device == device
        moved = mila.models.load_model(tmp_path / "model.h5")
        assert moved(x).context.device == "cpu"
        np.testing.assert_allclose(moved.predict(x), model.predict(x), atol=1e-6)


def test_with_a_gpu_a_broken_backend_fails_the_tests_and_does_not_skip_them(tmp_path):
    (tmp_path / ("nvidia-smi.exe" if sys.platform == "win32" else "nvidia-smi")).touch(0o755)
    (tmp_path / "cupy.py").write_text("raise ImportError('broken')")
    modules = os.pathsep.join([str(tmp_path), *sys.path])
    broken = {"PATH": str(tmp_path), "PYTHONPATH": modules, "CUDA_VISIBLE_DEVICES": "0"}
    broken["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    case = "tests/graph/test_faults.py::test_the_tensor_that_is_not_finite_is_named[cuda]"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", case]
    done = subprocess.run(command, env=os.environ | broken, cwd=Path(__file__).parents[2], capture_output=True)
    assert done.returncode == 1
    assert b"Cannot use cuda:0" in done.stdout
