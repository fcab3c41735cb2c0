import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import GradientTape, Variable, ops


@pytest.mark.parametrize(
    ("dtype", "other", "expected"),
    [
        ("bfloat16", 0.5, "bfloat16"),
        ("float16", np.sqrt(2.0), "float16"),
        ("float16", np.ones(1, "int32"), "float16"),
        ("float16", ops.ones(1, "bfloat16"), "float32"),
        ("float32", np.ones(1), "float32"),
        ("float64", 0.1, "float64"),
        ("bool", 2, "int32"),
        ("bool", 0.5, "float32"),
        ("uint8", 2, "uint8"),
        ("uint8", -1, "int32"),
        ("int32", 2**40, "int64"),
        ("int64", 0.5, "float32"),
    ],
)
def test_promotion(dtype, other, expected, device):
    x = ops.ones(1, dtype)
    assert (x * other).dtype == (other * x).dtype == expected
    assert_array_equal(x * other, ops.cast(other, expected))


def test_floatx_is_the_default_float():
    mila.config.set_floatx("float64")
    assert {ops.array([0.1]).dtype, ops.zeros(1).dtype, (ops.arange(2) / 3).dtype} == {"float64"}


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "lt", "ge", "eq"])
@pytest.mark.parametrize("wrap", [ops.array, Variable])
def test_operators_work_with_an_array_on_either_side(name, wrap):
    a, b, apply = np.array([1.5, 2, 7]), np.array([2, 2, 0.5]), getattr(operator, name)
    for found in (apply(wrap(a), b), apply(a, wrap(b))):
        assert ops.is_tensor(found)
        assert_allclose(found, apply(a, b), rtol=1e-6)


def test_shapes_are_python_integers_in_a_trace():
    found = mila.jit(lambda x: (ops.shape(x), ops.ndim(x), ops.dtype(x)))(np.ones((2, 3)))
    assert found == ((2, 3), 2, "float32")


def test_shapes_may_be_given_as_tensors():
    assert ops.reshape(ops.zeros(ops.array([2, 3])), (ops.array(3), np.int64(-1))).shape == (3, 2)
    assert ops.max_pool(ops.zeros((1, 4, 6, 1)), ops.array(2)).shape == (1, 2, 3, 1)


def test_a_scalar_tensor_serves_as_a_python_number():
    assert round(ops.array(1.26), 1) == 1.3
    assert np.arange(5)[ops.array([1])].shape == (1,)
    assert "abc"[ops.argmax([0, 5, 1])] == "b"
    assert_array_equal(ops.arange(5)[ops.array(3) :], [3, 4])


def test_eager_masks_pick_elements(device):
    x = ops.array([[1, -2], [-3, 4]])
    assert_array_equal(x[x > 0], [1, 4])
    assert_array_equal(ops.where(x > 0), [[0, 1], [0, 1]])


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (ops.sigmoid, [0, 0.25, 0]),
        (ops.softplus, [0, 0.5, 1]),
        (ops.log_sigmoid, [1, 0.5, 0]),
        (ops.silu, [0, 0.5, 1]),
        (ops.elu, [0, 1, 1]),
        (ops.relu, [0, 0, 1]),
        (ops.gelu, [0, 0.5, 1]),
        (ops.tanh, [0, 1, 0]),
        (ops.logsumexp, [0, 0, 1]),
        (ops.log_softmax, [1, 1, -2]),
        (lambda x: ops.divide_no_nan(1e4, x), [-1e-4, 0, -1e-4]),
        (lambda x: ops.binary_crossentropy([1, 1, 0], x, from_logits=True), [-1, -0.5, 1]),
        (lambda x: ops.binary_crossentropy([1, 1, 0], ops.cast(ops.sigmoid(x), "float16")), [-1, -0.5, 1]),
        (lambda x: ops.categorical_crossentropy([1, 0, 0], ops.cast(ops.softmax(x), "float16")), [-1, 0, 1]),
    ],
)
def test_gradients_at_the_extremes(op, expected, run):
    def slopes(x):
        with GradientTape() as tape:
            y = op(x)
        return tape.gradient(y, x)

    assert_allclose(run(slopes)(ops.array([-1e4, 0, 1e4])), expected, atol=1e-6)
