import functools

import pytest

import mila


@functools.cache
def why_no_cuda():
    try:
        mila.backend.get_context("cuda")
    except RuntimeError as error:
        return str(error)
    return None


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Runs the test on each device, with float32 products at full precision."""
    if request.param == "cuda" and why_no_cuda():
        pytest.skip("CUDA is not usable here")
    with mila.device(request.param):
        yield request.param


@pytest.fixture(autouse=True)
def fresh_settings():
    mila.config.clear_session(free_memory=False)
    mila.config.set_floatx("float32")
    mila.config.set_tf32(False)


@pytest.fixture(params=["eager", "jit"])
def run(request, device):
    """Wraps a function so that it runs op by op, or as a program."""
    return mila.jit if request.param == "jit" else lambda function: function
