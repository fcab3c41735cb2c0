"""Whatever ops are run, a mask that a tensor still has is true of it."""

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mila import ops
from mila.ops import masking


def on_axis(function):
    return lambda x, axis: function(x, axis % x.ndim)


def square(x, axis):
    return ops.tri(x.shape[axis]).T + ops.tri(x.shape[axis]) / 2


STEPS = {
    "tanh": lambda x, _: ops.tanh(x) + ops.sigmoid(x),
    "swap": on_axis(lambda x, axis: ops.swapaxes(x, axis, -1)),
    "fold": lambda x, _: ops.reshape(x, (-1, x.shape[-1])),
    "regroup": lambda x, axis: ops.reshape(x, (*x.shape[::-1],) if axis else (3, 3, -1) if x.size % 9 == 0 else -1),
    "expand": on_axis(lambda x, axis: ops.repeat(ops.expand_dims(x, axis), 3, axis) if x.ndim < 4 else x),
    "flip": on_axis(ops.flip),
    "roll": on_axis(lambda x, axis: ops.roll(x, 1, axis)),
    "softmax": on_axis(ops.softmax),
    "cumsum": on_axis(ops.cumsum),
    "sort": on_axis(ops.sort),
    "sum": on_axis(lambda x, axis: ops.sum(x, axis, keepdims=x.ndim == 1)),
    "centre": on_axis(lambda x, axis: x - ops.mean(x, axis, keepdims=True)),
    "join": on_axis(lambda x, axis: ops.concatenate([x, -x], axis)),
    "take": on_axis(lambda x, axis: ops.take(x, np.arange(x.shape[axis])[::-1], axis)),
    "product": on_axis(lambda x, axis: ops.tensordot(x, square(x, axis), [[axis], [0]])),
    "pairs": lambda x, _: x @ ops.swapaxes(x, -1, -2) if x.ndim > 1 else x,
    "mirror": on_axis(lambda x, axis: x + ops.swapaxes(x, axis, 0) if x.shape[axis] == len(x) else x),
    "convolve": lambda x, size: ops.conv(x, ops.ones((size + 1, x.shape[-1], 3)), padding="same") if x.ndim == 3 else x,
}
KEPT = np.tri(3, dtype=bool)[::-1]
"""All axes are equally long, so that no shape can tell them apart."""


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.lists(st.tuples(st.sampled_from(sorted(STEPS)), st.integers(0, 2)), min_size=1, max_size=4))
@example([("swap", 1), ("softmax", 1), ("swap", 1)])
def test_padding_never_reaches_a_step_that_a_mask_calls_real(program):
    def run(seed):
        values, noise = (np.random.default_rng(each).normal(size=(3, 3, 3)) for each in (0, seed))
        x = ops.convert_to_tensor(np.where(KEPT[..., None], values, noise))
        x._keras_mask = ops.convert_to_tensor(KEPT)
        for name, axis in program:
            x = STEPS[name](x, axis)
        return x

    a, b = run(1), run(2)
    if a._keras_mask is not None:
        np.testing.assert_allclose(a.numpy()[KEPT], b.numpy()[KEPT], atol=1e-6)
    elif a.ndim > 2 and a.shape[:2] == KEPT.shape:
        assert masking.is_lost(a)
