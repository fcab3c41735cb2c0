"""Values at the edges of dtypes and axes, where an op must be right or raise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import ops


def gradient_of(function):
    def gradient(x, *others):
        with mila.GradientTape() as tape:
            tape.watch(x)
            y = function(x, *others)
            total = ops.sum(y * ops.reshape(ops.arange(1, y.size + 1), y.shape))
        return tape.gradient(total, x)

    return gradient


@pytest.mark.parametrize(("dtype", "outside"), [("int32", -1), ("uint8", 2), ("int64", 2**32), ("float32", -1)])
def test_ids_outside_are_skipped_both_ways(dtype, outside, run):
    ids, data = ops.array([0, 1, 1, outside], dtype), ops.ones(4)
    assert_array_equal(run(ops.segment_sum)(data, ids, 2), [1, 2])
    assert_array_equal(run(gradient_of(ops.segment_sum))(data, ids, 2), [1, 2, 2, 0])
    assert_array_equal(run(ops.one_hot)(ids, 2), [[1, 0], [0, 1], [0, 1], [0, 0]])


def test_the_last_update_of_a_place_counts_and_alone_gets_a_gradient(run):
    def updated(updates, indices):
        return ops.scatter_update(ops.zeros(4), indices, updates)

    updates, indices = ops.array([5.0, 6, 7, 8, 9]), ops.array([[2], [0], [-2], [3], [0]])
    assert_array_equal(run(updated)(updates, indices), [9, 0, 7, 8])
    assert_array_equal(run(gradient_of(updated))(updates, indices), [0, 0, 3, 4, 1])


@pytest.mark.parametrize(("dtype", "most"), [("float16", 14), ("bfloat16", 126), ("float32", 126)])
def test_the_logarithm_of_a_power_of_two_is_whole(dtype, most, device):
    exponents = np.arange(-most, most + 1)
    assert ops.log2(ops.array(2.0**exponents, dtype)).tolist() == exponents.tolist()


def test_a_block_from_a_negative_start_reaches_to_the_end(run):
    assert_array_equal(run(lambda x: ops.slice(x, [-2], [-1]))(ops.arange(5)), [3, 4])


def test_a_traced_block_counts_from_the_end_as_a_whole(device):
    block = mila.jit(lambda start: ops.slice(ops.arange(5), [start], [2]))
    assert_array_equal(block(ops.array(-2)), [3, 4])
    for start in (ops.array(-1), ops.array(-6), ops.array(2**32, "int64"), ops.array(0.5)):
        with pytest.raises(ValueError, match="but got"):
            block(start).numpy()


@pytest.mark.parametrize(
    ("function", "values", "dtype", "message"),
    [
        (ops.sum, [2**30, 2**30], "int32", "`sum` gives .* int32 cannot hold"),
        (ops.prod, [2**32, 2**32], "int64", "`prod` gives .* int64 cannot hold"),
        (lambda x: ops.prod(x, dtype="int8"), [16, 16], "int32", "`prod` gives 256"),
        (ops.cumsum, [200, 56], "uint8", "`cumsum` gives 256"),
        (lambda x: x @ x, [200, 1], "int16", "`matmul` gives 40001"),
        (lambda x: ops.einsum("i->", x), [100, 100], "int8", "`einsum` gives 200"),
        (lambda x: ops.segment_sum(x, [0, 0], 1), [200, 100], "uint8", "`segment_sum` gives 300"),
        (lambda x: ops.pad(x[None], [(1, 1), (0, 0)], constant_values=(3, 4)), [1, 2], "int32", "not a pair"),
        (lambda x: 2**x, [1, -1], "int32", "power of -1"),
        (lambda x: ops.one_hot(x, 2), [0, 0.5], "float32", "whole numbers"),
        (lambda x: ops.segment_sum(x, x, 2), [0, 0.5], "float32", "whole numbers"),
        (lambda x: ops.dot_product_attention(*[ops.ones((1, 2, 1, 4))] * 3, mask=x), [0, -1e9], "float32", "`bias`"),
    ],
)
def test_what_cannot_be_right_raises(function, values, dtype, message, run):
    with pytest.raises(ValueError, match=message):
        run(function)(ops.array(values, dtype)).numpy()


@pytest.mark.parametrize(
    ("function", "values", "dtype", "expected"),
    [
        (ops.sum, [2**30, 2**30 - 1], "int32", 2**31 - 1),
        (ops.cumsum, [200, 55], "uint8", [200, 255]),
        (ops.mean, [2**30 + 1, -(2**30)], "int32", 0.5),
        (ops.std, [1_700_000_001, 1_700_000_003], "int64", 1),
        (lambda x: (-1) ** x, [-1, -2], "int32", [-1, 1]),
        (lambda x: x * -1e9, [0, 1], "float16", [0, -np.inf]),
        (lambda x: x / 100_000, [50_000], "float16", [0.5]),
        (lambda x: 1e-8 * x, [50_000], "float16", [5e-4]),
        (lambda x: ops.round(x, 1), [2.0**127, 1.5], "float32", [2.0**127, 1.5]),
        (lambda x: ops.round(x, 50), [0, 1.25], "float32", [0, 1.25]),
        (ops.cosh, [11.5], "float16", [np.cosh(11.5)]),
        (ops.sinh, [-11.5], "float16", [np.sinh(-11.5)]),
        (gradient_of(ops.norm), [0, 0], "float32", [0, 0]),
        (gradient_of(lambda x: ops.norm(x, 3)), [0, 0], "float32", [0, 0]),
        (gradient_of(ops.std), [3, 3], "float32", [0, 0]),
    ],
)
def test_what_fits_in_the_result_is_not_lost_on_the_way(function, values, dtype, expected, run):
    assert_allclose(run(function)(ops.array(values, dtype)), expected, rtol=1e-3 if dtype == "float16" else 0)


def test_attention_without_features_weighs_all_keys_alike(run):
    empty, values = np.zeros((1, 4, 1, 0), "float32"), np.arange(4, dtype="float32").reshape(1, 4, 1, 1)
    assert run(ops.dot_product_attention)(empty, empty, values).numpy().ravel().tolist() == [1.5] * 4


def test_a_float16_variance_stays_finite(device):
    _, variances = ops.moments(np.array([[-1000, 1000], [-2, 2]], "float16"), axes=[1])
    assert (variances.dtype, variances.numpy().tolist()) == ("float16", [65504, 4])
