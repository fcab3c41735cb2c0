"""Ctrl-C may come at any point of a layer's first call."""

import inspect
import sys

import numpy as np
import pytest

import mila
from mila import layers

X = np.random.default_rng(0).normal(size=(2, 4, 3)).astype("float32")


class Growing(layers.Layer):
    def __init__(self):
        super().__init__()
        self.gains, self.inner = [], layers.Dense(1, kernel_initializer="ones")

    def build(self, input_shape):
        for _ in range(2):
            self.gains.append(self.add_weight((), mila.initializers.Constant(2.0)))

    def call(self, x):
        for gain in self.gains:
            x = x * gain
        return self.inner(x)


def can_raise(frame):
    """Python swallows what is raised while a generator is closed or an object is freed."""
    return not frame.f_code.co_flags & inspect.CO_GENERATOR and frame.f_code.co_name not in ("remove", "__del__")


@pytest.mark.parametrize("make", [Growing, lambda: mila.Sequential([Growing()])], ids=["layer", "stack"])
def test_ctrl_c_in_a_first_call_leaves_the_layer_usable(make):
    def first_call(layer, interrupted_at):
        calls = 0

        def count(frame, event, argument):
            nonlocal calls
            calls += event == "call" and can_raise(frame)
            if calls == interrupted_at:
                calls += 1
                raise KeyboardInterrupt

        try:  # The exit of a `with` block would be one more call to interrupt.
            sys.setprofile(count)
            layer(X)
        except KeyboardInterrupt:
            pass
        sys.setprofile(None)
        return calls

    make()(X)
    total = first_call(make(), -1)
    for point in range(1, total, max(total // 100, 1)):
        first_call(layer := make(), point)
        np.testing.assert_allclose(layer(X)[..., 0], 4 * X.sum(-1), rtol=1e-5, err_msg=f"At call {point}")
        assert len(layer.weights) == 4
