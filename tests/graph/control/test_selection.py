import numpy as np
import pytest

import mila
from mila import ops


def slopes(function, order=1):
    weight = mila.Variable(2.0)

    def derivatives(x, order=order):
        with mila.GradientTape() as tape:
            y = function(x, weight) if order == 1 else derivatives(x, order - 1)[0]
        return tape.gradient(y, [x, weight], unconnected_gradients="zero")

    return derivatives


def nested(x, w):
    return ops.cond(x > 0, lambda: ops.cond(x > 1, lambda: w * ops.sqrt(x - 1), lambda: ops.log(x)), lambda: w * x * x)


def halving(x, w):
    return ops.while_loop(lambda y: y > 1, lambda y: w * ops.sqrt(y - 1) / 2, x, maximum_iterations=4)


def with_own_tape(x, w):
    def inner():
        with mila.GradientTape() as tape:
            y = w * ops.sqrt(x)
        return tape.gradient(y, x)

    return ops.cond(x > 0, inner, lambda: x * w)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("function", [nested, halving, with_own_tape])
def test_gradients_through_branches_are_the_eager_ones(device, function, order):
    derivatives = slopes(function, order)
    compiled = mila.jit(derivatives)
    for value in (-1.0, 0.0, 0.5, 3.0):
        x = ops.array(value, "float32")
        expected = [float(slope) for slope in derivatives(x)]
        assert np.isfinite(expected).all()
        assert [float(slope) for slope in compiled(x)] == pytest.approx(expected, rel=1e-5)
