"""Products with a matrix of codes, and lookups in one: kernels against NumPy, between guard bytes."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import ops
from mila.backend.contracts.quantized import Coding
from mila.ops import fused
from mila.quantizers import panels
from tests.backend.guards import guarded

TOLERANCE = {"float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
CODINGS = [
    Coding(1, 1, 8, 0),
    Coding(300, 45, 8, 0),
    Coding(1030, 130, 8, 0),
    Coding(64, 64, 4, 32),
    Coding(549, 97, 4, 32),
    Coding(1000, 33, 4, 96),
    Coding(1100, 40, 4, 512),
    Coding(70, 200, 4, 128),
    Coding(333, 7, 4, 0),
    Coding(70, 45, 4, 10),
]
ROWS = [(1,), (3,), (2, 4), (13,), (211,)]


def coded(coding, codes=None):
    """The op's three parameters, and the matrix that they stand for."""
    rng, shape = np.random.default_rng(0), (coding.columns, coding.groups)
    codes = rng.integers(0, 1 << coding.bits, (coding.columns, coding.depth), "uint8") if codes is None else codes
    scales, zeros = rng.uniform(0.5, 1.5, shape).astype("float32"), rng.integers(0, 1 << coding.bits, shape, "uint8")
    if coding.group:
        scales, groups = scales / 16, np.arange(coding.depth) // coding.group
        weights = (codes.astype("float64") - zeros[:, groups]) * scales[:, groups]
    else:
        scales *= coding.middle
        weights = (codes.astype("float64") - coding.middle) / scales
    parts = panels.packed(codes, coding), panels.in_panels(scales, 1), panels.in_panels(zeros) if coding.group else None
    return [x if x is None else ops.convert_to_tensor(x) for x in parts], weights.T


def product_and_gradients(coding, x, bias, residual, dy, parts):
    with mila.GradientTape() as tape:
        y = fused.scaled_linear(x, *parts, bias, coding=coding) + residual
        doubled = x + x
    return [y, *tape.gradient([y, doubled], [x, bias], [dy, ops.ones_like(x)])]


def run_product(coding, rows, dtype, compiled=False):
    rng, (parts, weights) = np.random.default_rng(1), coded(coding)
    shapes = (*rows, coding.depth), (coding.columns,), (*rows, coding.columns), (*rows, coding.columns)
    inputs = [ops.convert_to_tensor(rng.standard_normal(shape), dtype) for shape in shapes]
    function = partial(product_and_gradients, coding)
    results = (mila.jit(function) if compiled else function)(*inputs, parts)
    x, bias, residual, dy = (each.numpy().astype("float64") for each in inputs)
    return results, [x @ weights + bias + residual, dy @ weights.T + 2, dy.reshape(-1, coding.columns).sum(0)]


def look_up(coding, ids, dtype):
    parts, weights = coded(coding)
    ids = ops.convert_to_tensor(ids, "int32")
    return fused.scaled_columns(ids, *parts, coding=coding, dtype=dtype, what="ids", advice=""), weights.T


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("rows", ROWS, ids=str)
@pytest.mark.parametrize("coding", CODINGS, ids=str)
@pytest.mark.usefixtures("without_tf32")
def test_products(coding, rows, dtype, device):
    for compiled in (False, True):
        with guarded():
            results, expected = run_product(coding, rows, dtype, compiled)
            results = [x.numpy().astype("float64") for x in results]
        for got, want in zip(results, expected, strict=True):
            assert_allclose(got, want, atol=TOLERANCE[dtype] * max(abs(want).max(), 1), rtol=0)


@pytest.mark.parametrize("rows", [1, 30])
@pytest.mark.parametrize("code", [0, 255])
@pytest.mark.usefixtures("without_tf32")
def test_the_largest_sums_do_not_overflow(code, rows, device):
    coding = Coding(4096, 32, 8, 0)
    parts, weights = coded(coding, np.full((32, 4096), code, "uint8"))
    x = np.full((rows, 4096), -3e30, "float32")
    assert_allclose(fused.scaled_linear(ops.array(x), *parts, None, coding=coding).numpy(), x @ weights, rtol=1e-4)


@pytest.mark.parametrize("rows", [3, 30])
@pytest.mark.parametrize("value", [np.nan, np.inf, 0, 1e-42, 1e20])
def test_rows_keep_to_themselves(value, rows, device):
    coding = CODINGS[4]
    (parts, _), x = coded(coding), np.random.default_rng(0).standard_normal((rows, coding.depth), "float32")
    expected = fused.scaled_linear(ops.array(x), *parts, None, coding=coding).numpy()
    x[1], x[1, 40] = 0, value
    found = fused.scaled_linear(ops.array(x), *parts, None, coding=coding).numpy()
    assert_array_equal(found[[0, 2]], expected[[0, 2]])
    assert (np.isfinite(found[1]) == np.isfinite(value)).all()


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("coding", CODINGS, ids=str)
def test_lookups(coding, dtype, device):
    ids = np.random.default_rng(0).integers(coding.columns, size=(3, 11))
    with guarded():
        found, table = look_up(coding, ids, dtype)
        assert_allclose(found.numpy().astype("float64"), table[ids], rtol=TOLERANCE[dtype] / 4)


@pytest.mark.parametrize("wrong", [-1, 45])
def test_an_id_without_a_column_raises(wrong, device):
    with pytest.raises(ValueError, match=rf"\[0, 45\), but got {wrong}"):
        look_up(CODINGS[1], [3, wrong], "float32")[0].numpy()


@pytest.mark.parametrize("coding", CODINGS, ids=str)
def test_panels_hold_their_codes(coding):
    codes = np.random.default_rng(0).integers(0, 1 << coding.bits, (coding.columns, coding.depth), "uint8")
    assert_array_equal(panels.unpacked(panels.packed(codes, coding), coding), codes)
