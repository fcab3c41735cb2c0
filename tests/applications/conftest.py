import numpy as np
import pytest

import mila


@pytest.fixture
def undrawn(monkeypatch):
    """For a test of a large model's shapes: all weights start as zeros, which cost nothing."""
    monkeypatch.setattr(mila.initializers.Initializer, "__call__", lambda _, shape, dtype=None: np.zeros(shape, dtype))
