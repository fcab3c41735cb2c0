import gc
import signal

import pytest

import mila
from mila.backend.policy import sees_nvidia_gpu

# A shell makes its background jobs ignore Ctrl-C, and the tests of that would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Runs the test on each device.

    Only a machine without a GPU skips CUDA. With one, a backend that cannot start fails.
    """
    if request.param == "cuda" and not sees_nvidia_gpu():
        pytest.skip("This machine shows no NVIDIA GPU")
    with mila.device(request.param):
        yield request.param


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Keeps the collector from going through all collected tests and compiled kernels, again and again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def fresh_settings():
    mila.config.clear_session(free_memory=False)
    mila.config.set_floatx("float32")
    mila.config.set_image_data_format("channels_last")
    mila.config.set_tf32(True)
    mila.config.set_epsilon(1e-7)
    mila.config.enable_interactive_logging()


@pytest.fixture
def without_tf32():
    """For a test that compares large float32 products to their last bits."""
    mila.config.set_tf32(False)


@pytest.fixture(params=["eager", "jit"])
def run(request, device):
    """Wraps a function so that it runs op by op, or as a program."""
    return mila.jit if request.param == "jit" else lambda function: function
