"""Random programs of elementwise work, views and reductions give the same fused as op by op, between guard bytes."""

import numpy as np
import pytest

import mila
from mila import ops
from mila.compiler import passes
from mila.graph import elementwise
from mila.ops.fused.normalization import standardize
from tests.backend.guards import guarded

SHAPES = [(5, 7), (3, 4, 6), (2, 9, 4, 8), (6, 300, 16), (700, 24), (3, 2056), (2, 37, 1001), (40, 64, 40)]
"""With and without whole vectors, rows for one warp and for several, and columns that are summed in parts."""
SHAPES += [(2, 20_000), (15, 20_011), (20_011, 1), (1500, 192), (5, 900, 72)]
"""Rows too long to hold, with and without divisors, and enough points for the launches of large tensors."""


class Writer:
    """Each move makes a tensor from an earlier one. It keeps the size within a factor of two."""

    def __init__(self, seed, x, weights):
        self.rng, self.values, self.weights, self.dtype = np.random.default_rng(seed), [x], weights, x.dtype
        self.size = x.size

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def like(self, x):
        """Another tensor that broadcasts to the shape of `x`."""
        if self.rng.random() < 0.5:
            return self.pick([y for y in self.values if y.shape == x.shape])
        shape = tuple(length if self.rng.random() < 0.5 else 1 for length in x.shape)
        return ops.reshape(self.weights[: np.prod(shape)], shape)

    def axes(self, x):
        chosen = tuple(axis for axis in range(x.ndim) if self.rng.random() < 0.4)
        return self.pick([(x.ndim - 1,), tuple(range(x.ndim - 1)) or (0,), chosen or (0,)])

    def arithmetic(self, x):
        y = self.like(x)
        return self.pick([lambda: x + y, lambda: x * ops.tanh(y), lambda: x - y / 2, lambda: x / (2 + ops.sin(y))])()

    def function(self, x):
        return self.pick([ops.silu, ops.gelu, ops.erf, ops.sigmoid, ops.softsign, ops.negative])(x)

    def noise(self, x):
        draws = elementwise.uniform(ops.array(self.rng.integers(1 << 62), "int64"), elementwise.index(shape=x.shape))
        return ops.where(draws < 0.3, 0, x)

    def reshaping(self, x):
        order = self.rng.permutation(x.ndim)
        return self.pick([lambda: ops.transpose(x, order), lambda: ops.reshape(x, [x.shape[i] for i in order])])()

    def slicing(self, x):
        axis = self.rng.integers(x.ndim)
        if x.shape[axis] % 2:
            return ops.flip(x, axis)
        even, odd = (x[(slice(None),) * axis + (slice(start, None, 2),)] for start in (0, 1))
        a, b = self.pick([ops.split(x, 2, axis), (even, odd)])
        return self.pick([ops.concatenate, ops.stack])([a * ops.cos(b), b - a], axis).reshape(x.shape)

    def joining(self, x):
        axis = self.rng.integers(x.ndim)
        if x.size > self.size:
            return x[(slice(None),) * axis + (slice(x.shape[axis] // 2, None),)]
        return ops.concatenate([ops.tanh(x), x[(slice(None),) * axis + (slice(x.shape[axis] // 3 + 1),)]], axis)

    def broadcasting(self, x):
        return x * self.like(x)

    def reduction(self, x):
        reduce = self.pick([ops.mean, ops.var, ops.logsumexp, lambda *given: ops.stop_gradient(ops.max(*given))])
        self.values.append(result := ops.tanh(reduce(x, self.axes(x), True)))
        return x - result

    def normalization(self, x):
        gamma, beta = (ops.cast(self.like(x), "float32") for _ in range(2))
        return standardize(x, gamma, self.pick([beta, None]), self.axes(x), 0.1, self.pick([True, False]))

    def softmax(self, x):
        return x + ops.softmax(x, int(self.rng.integers(x.ndim)))

    def barrier(self, x):
        return ops.take(x, np.arange(len(x))[::-1], 0)


MAPS = [Writer.arithmetic, Writer.function, Writer.noise, Writer.reshaping, Writer.slicing, Writer.joining]
ALL = [*MAPS, Writer.barrier, Writer.broadcasting, Writer.normalization, Writer.softmax, *[Writer.reduction] * 2]


def results_of(seed, moves, dtype, differentiates):
    rng = np.random.default_rng(seed)
    shape = SHAPES[seed % len(SHAPES)]
    arrays = [rng.standard_normal(size, "float32") for size in (shape, 2 * np.prod(shape))]

    @mila.jit
    def step(x, weights):
        with mila.GradientTape() as tape:
            writer = Writer(seed, ops.cast(x, dtype), ops.cast(weights, dtype))
            for _ in range(8):
                source = writer.pick([writer.values[-1]] * 3 + writer.values)
                writer.values.append(writer.pick(moves)(writer, source))
            outputs = [writer.values[-1], writer.pick(writer.values[1:])]
            targets = [ops.sin(y) for y in outputs]
        return outputs + (tape.gradient(targets, [x, weights], unconnected_gradients="zero") if differentiates else [])

    with guarded():
        first, second = ([y.numpy() for y in step(*arrays)] for _ in range(2))
    assert [y.tobytes() for y in first] == [y.tobytes() for y in second]
    return first


@pytest.mark.parametrize("seed", range(26))
def test_fusing_maps_changes_no_bit(seed, device):
    given = seed, [*MAPS, Writer.barrier], ("bfloat16", "float32", "float16", "float64")[seed % 4], False
    with passes.without("regions"):
        expected = results_of(*given)
    np.testing.assert_equal(*([y.astype("float64") for y in each] for each in (results_of(*given), expected)))


@pytest.mark.parametrize("seed", range(52))
def test_fusing_reductions_and_gradients_changes_only_the_order_of_sums(seed, device):
    given = seed, ALL, "float32", True
    with passes.without("regions"):
        expected = results_of(*given)
    for found, wanted in zip(results_of(*given), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=2e-4 * np.abs(wanted).max(initial=1), equal_nan=False)
