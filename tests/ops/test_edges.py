"""Composite ops at tiny, huge and special values, and where their gradients have a corner."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import dtypes, ops
from tests.ops.rows_numpy import erfinv, gammainc

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
wide_floats = pytest.mark.parametrize("dtype", ["float32", "float64"])


def everywhere(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.tiny * 8, 1e-30, 1e-9, 0.049, 0.3, 0.999, 1, 1.001, 2.5, 19.9, 20.1, 85, 3e9, limits.max, np.inf]
    return np.array([*sizes, *np.negative(sizes), np.nan], dtype)


def check(op, reference, *arrays, roundings=8, absolute=0.0):
    dtype = arrays[0].dtype
    expected = reference(*(x.astype("float64") for x in arrays)).astype(dtype)
    found = op(*(ops.array(x, x.dtype) for x in arrays))
    assert found.dtype == dtype
    limits = np.finfo(dtype)
    assert_allclose(found, expected, rtol=roundings * limits.eps, atol=absolute * limits.eps + limits.tiny)


@wide_floats
@pytest.mark.parametrize("name", ["arccosh", "arcsinh", "arctanh", "cbrt", "deg2rad", "exp2", "trunc"])
def test_functions_of_one_operand(name, dtype, device):
    check(getattr(ops, name), getattr(np, name), everywhere(dtype))


@wide_floats
@pytest.mark.parametrize("name", ["copysign", "fmod", "hypot", "logaddexp2"])
def test_functions_of_two_operands(name, dtype, device):
    x = everywhere(dtype)
    check(getattr(ops, name), getattr(np, name), x[:, None], x, absolute=name == "logaddexp2")


@wide_floats
def test_special_functions(dtype, device):
    x, below_one = everywhere(dtype), np.nextafter(np.ones(1, dtype), 0)
    modest = x[abs(x) < 100]
    check(ops.erfc, np.vectorize(math.erfc), np.append(x, x.dtype.type(9)))
    check(ops.erfinv, erfinv, np.append(x[abs(x) < 1], below_one), roundings=16)
    check(ops.i0, np.i0, modest, roundings=16)
    check(ops.sinc, np.sinc, modest, absolute=2)
    check(ops.lgamma, np.vectorize(math.lgamma), x[(x % 1 > 0) | ((x > 0) & (x < 1e10))], absolute=32)


def test_special_functions_at_their_poles_and_zeros(device):
    assert_array_equal(ops.erfinv([-1, 0, 1, 1.5, np.nan]), [-np.inf, 0, np.inf, np.nan, np.nan])
    assert_array_equal(ops.lgamma([1, 2, 0, -3, np.inf, np.nan]), [0, 0, np.inf, np.inf, np.inf, np.nan])
    assert_array_equal(ops.i0([0, -np.inf, 99, np.nan]), [1, np.inf, np.inf, np.nan])
    assert_array_equal(ops.sinc([0, 3, -3e38]), [1, 0, 0])
    a, x = np.array([(2, 0), (2, np.inf), (0, 1), (np.inf, 1), (-1, 1), (1, -1), (np.nan, 1), (1, np.nan)]).T
    assert_array_equal(ops.gammainc(a, x), [0, 1, 1, 0, np.nan, np.nan, np.nan, np.nan])


def test_gammainc_of_small_and_large_shapes(device):
    a, x = np.array([(1e-8, 1e-3), (0.5, 1e-20), (3, 30), (3, 70), (40, 2), (300, 310), (1.2e5, 1.203e5)], "float32").T
    check(ops.gammainc, gammainc, a, x)


@wide_floats
def test_ldexp_spans_the_whole_range(dtype, device):
    x, exponents = (
        everywhere(dtype),
        np.array([[-(2**31)], [-2000], [-200], [0], [1], [200], [2000], [2**31 - 1]], "int32"),
    )
    assert_allclose(ops.ldexp(ops.array(x, dtype), exponents), np.ldexp(x, exponents), 0, np.finfo(dtype).tiny)


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_nextafter(dtype, device):
    x = everywhere("float32").astype(dtypes.NUMPY[dtype])
    found = ops.nextafter(ops.array(x[:, None], dtype), ops.array(x, dtype))
    assert_array_equal(found.numpy().astype("float64"), np.nextafter(x[:, None], x).astype("float64"))


def test_saturate_cast_reads_64_bits_whole(device):
    assert ops.saturate_cast(np.array([2**40, -(2**40), 7]), "int16").tolist() == [32767, -32768, 7]
    assert ops.saturate_cast(np.array([1e300, -1e300, 2.0**60]), "int64").tolist() == [2**63 - 1, -(2**63), 2**60]


IDS = np.array([0, 0, 1, 0])


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (ops.cumprod, [2, 0, 3, 0, 5], [1, 8, 0, 0, 0]),
        (lambda x: ops.cumprod(x)[-1], [1e-30, 1e-30, 2], [2e-30, 2e-30, 0]),
        (lambda x: ops.grad(lambda x: ops.cumprod(x)[-1])(x)[0], [2, 0, 3], [0, 3, 0]),
        (lambda x: ops.segment_prod(x, IDS, 3), [2, 0, 3, 4], [0, 8, 1, 0]),
        (lambda x: ops.segment_max(x, IDS, 2), [3, 3, -1, 3], [1 / 3, 1 / 3, 1, 1 / 3]),
        (lambda x: ops.cdist(x[:, None], x[:, None]), [1, 1, 4], [-2, -2, 4]),
        (lambda x: ops.hypot(x, x), [0, 1e-30, -1e30], [0, 2**0.5, -(2**0.5)]),
        (ops.arcsinh, [0, -1e30], [1, 1e-30]),
        (ops.sinc, [0, 1e-4], [0, -(math.pi**2) / 3e4]),
        (ops.i0, [0], [0]),
        (ops.erfinv, [0], [math.pi**0.5 / 2]),
        (ops.lgamma, [1, 2], [-np.euler_gamma, 1 - np.euler_gamma]),
        (ops.nanvar, [1, np.nan, 3], [-1, 0, 1]),
        (ops.nanmedian, [1, np.nan, 3], [0.5, 0, 0.5]),
        (lambda x: ops.fmax(x, 2), [1, np.nan, 3], [0, 0, 1]),
    ],
)
def test_gradients(function, x, expected, run):
    assert_allclose(run(ops.grad(function))(ops.array(x, "float32")), expected, rtol=1e-5, atol=1e-37)


def test_statistics_of_no_numbers(device):
    x = np.array([[np.nan, np.nan], [np.nan, -np.inf]], "float32")
    for op in (ops.nanmax, ops.nanmin, ops.nanmean, ops.nanmedian):
        assert_array_equal(op(x, axis=1), [np.nan, -np.inf])
    assert ops.nanargmax(x, 1).tolist() == [-1, 1]
    assert_array_equal(ops.median(x[:, :0], 1), [np.nan, np.nan])


def test_segments_keep_their_infinities_to_themselves(device):
    assert_array_equal(ops.segment_prod([np.inf, 2, 0, 3], IDS), [np.inf, 0])
    assert_array_equal(ops.segment_min([np.nan, 2, 0, 3], IDS), [np.nan, 0])


@pytest.mark.parametrize("name", ["nonzero", "where", "unique", "bincount"])
def test_a_shape_that_depends_on_values_is_only_for_eager_calls(name, device):
    x, op = np.array([3, 0, 1, 3], "int32"), getattr(ops, name)
    assert_array_equal(op(x), getattr(np, name)(x))
    for call in (lambda: mila.jit(op)(ops.array(x)), lambda: op(mila.Input((), dtype="int32"))):
        with pytest.raises(TypeError, match=f"`{name}` gives depends on values"):
            call()


def test_a_traced_bincount_drops_no_id(device):
    with pytest.raises(ValueError, match="below `minlength`, but got 3"):
        mila.jit(lambda x: ops.bincount(x, minlength=3))(ops.array([0, 3])).numpy()


def test_an_eager_cdist_sums_its_parts(device, monkeypatch):
    monkeypatch.setattr(ops.statistics.pairs, "_MOST_DIFFERENCES", 20)
    x = np.random.default_rng(0).normal(size=(3, 5)).astype("float32") + 1e3
    assert_allclose(ops.cdist(x, x), np.linalg.norm(x[:, None] - x, axis=-1), rtol=1e-6)


def test_a_long_float64_correlation_sums_its_parts(device):
    x = np.random.default_rng(0).normal(size=200)
    found = ops.correlate(ops.array(x, "float64"), ops.array(x[:131], "float64"), "same")
    assert_allclose(found, np.correlate(x, x[:131], "same"), atol=1e-12)
