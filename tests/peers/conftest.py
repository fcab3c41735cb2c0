import importlib
import os

import pytest


@pytest.fixture(scope="session")
def keras():
    """Real Keras, on JAX and the CPU."""
    os.environ.update(KERAS_BACKEND="jax", JAX_PLATFORMS="cpu")
    return importlib.import_module("keras")
