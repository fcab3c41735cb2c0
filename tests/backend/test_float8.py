"""The kernels for 8-bit floats against NumPy and ml_dtypes, between guard bytes."""

from functools import partial
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import ops
from mila.backend.contracts.float8 import E4M3, E5M2, FORMATS
from mila.backend.core.operation import operations_of
from mila.compiler.passes.float8 import loss_and_codes
from mila.graph.float8 import encoding, ledger
from mila.ops import fused
from tests.backend.guards import guarded

KINDS = {E4M3: ml_dtypes.float8_e4m3fn, E5M2: ml_dtypes.float8_e5m2}
TOLERANCE = {"float32": 2e-3, "float16": 3e-3, "bfloat16": 1e-2}
SHAPES = [(1, 16), (37, 48), (128, 128), (2200, 400)]
each_format = pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)


def decoded(codes, format):
    return np.asarray(codes).view(KINDS[format]).astype("float64")


def rounded(x, format, axis):
    """With a scale for each row along `axis`, or one for all."""
    peaks = np.abs(x).max(axis, keepdims=True).astype("float32") * np.float32(2 / format.largest)
    scales = 2.0 ** np.floor(np.log2(np.maximum(peaks, 2.0**-100), dtype="float64"))
    return (x / scales).astype(KINDS[format]).astype("float64") * scales


def of_all_sizes(shape, spread=40):
    rng = np.random.default_rng(0)
    return (rng.standard_normal(shape) * 2.0 ** rng.uniform(-spread, 0, (shape[0], 1))).astype("float32")


@each_format
def test_every_16_bit_pattern_and_its_neighbours_get_the_nearest_code(format, device):
    bits = (np.arange(1 << 16, dtype="int64")[:, None] << 16) + [-1, 0, 1]
    x = bits.astype("uint32").view("float32").ravel()
    codes = encoding.TO_CODES[format](ops.convert_to_tensor(x))
    with np.errstate(invalid="ignore"):
        expected = np.clip(x, -format.largest, format.largest).astype(KINDS[format]).astype("float64")
    assert_array_equal(decoded(codes, format), expected)
    assert_array_equal(encoding.FROM_CODES[format](codes), expected)


@each_format
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_both_layouts(shape, format, run):
    def layouts(x):
        matrix = encoding.Matrix(x, format)
        return matrix.rows()[:2], matrix.columns()[:2], matrix.peak()

    x = of_all_sizes(shape)
    with guarded():
        (codes, scales), (turned, repeated), peak = mila.tree.map_structure(np.array, run(layouts)(ops.array(x)))
    by_row = rounded(x, format, 1)
    assert peak == np.abs(x).max()
    assert_array_equal(decoded(codes, format) * scales[:, None], by_row)
    assert_array_equal(repeated, np.full(shape[1], scales.max()))
    expected = (by_row / scales.max()).astype(KINDS[format]).astype("float64")
    assert_array_equal(decoded(turned, format), np.pad(expected.T, ((0, 0), (0, -shape[0] % 16))))


def product_and_gradients(x, weight, bias, residual, dy, transposed):
    with mila.GradientTape() as tape:
        y = fused.float8_linear(x, weight, bias, transposed=transposed) + residual
        doubled = x + x
    return [y, *tape.gradient([y, doubled], [x, weight, bias], [dy, ops.ones_like(x)])]


def run_product(rows, depth, width, dtype, transposed, run=lambda function: function):
    rng = np.random.default_rng(1)
    shapes = (*rows, depth), (width, depth) if transposed else (depth, width), (width,), *[(*rows, width)] * 2
    inputs = [ops.convert_to_tensor(rng.standard_normal(shape), dtype) for shape in shapes]
    results = run(partial(product_and_gradients, transposed=transposed))(*inputs)
    x, weight, bias, residual, dy = (each.numpy().astype("float64") for each in inputs)
    x8, dy8, weight8 = rounded(x, E4M3, -1), rounded(dy, E5M2, -1), rounded(weight, E4M3, -1)
    forward, backward = weight8, rounded(weight8, E4M3, None)
    forward, backward = (forward.T, backward) if transposed else (backward, forward.T)
    dweight = rounded(x8, E4M3, None).reshape(-1, depth).T @ rounded(dy8, E5M2, None).reshape(-1, width)
    expected = x8 @ forward + bias + residual, dy8 @ backward + 2, dweight.T if transposed else dweight
    return results, [*expected, dy.reshape(-1, width).sum(0)]


def assert_close(results, expected, dtype):
    for got, want in zip(results, expected, strict=True):
        assert_allclose(got.numpy().astype("float64"), want, atol=TOLERANCE[dtype] * max(abs(want).max(), 1), rtol=0)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("rows", "depth", "width"), [((1,), 1, 1), ((3, 7), 50, 33), ((2, 128), 256, 64)], ids=str)
def test_products(rows, depth, width, transposed, dtype, run):
    with guarded():
        assert_close(*run_product(rows, depth, width, dtype, transposed, run), dtype)


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_products_on_a_gpu_that_takes_no_scale_for_each_row(dtype, device):
    cls = operations_of(device).get("float8_product")
    supports = cls and cls.supports

    def without_rows(context, a, b, scales, *others, **settings):
        return not (scales and scales.shape) and supports(context, a, b, scales, *others, **settings)

    with mock.patch.object(cls or mock.Mock(), "supports", without_rows):
        assert_close(*run_product((5, 9), 80, 48, dtype, False, mila.jit), dtype)


def test_a_deep_sum_keeps_the_small_terms_after_a_large_one(device):
    """Tensor cores may lose those of the large one's own run of 128."""
    x, dy = np.full((20_000, 16), 1.0, "float32"), np.full((20_000, 16), 2.0**-8, "float32")
    dy[0] = 64
    inputs = map(ops.array, (x, np.eye(16, dtype="float32"), np.zeros(16, "float32"), x, dy))
    assert_allclose(product_and_gradients(*inputs, transposed=False)[2], x.T @ dy, atol=128 * 2.0**-8)


def run_loss(rows, width, classes, dtype):
    rng = np.random.default_rng(2)
    logits = ops.convert_to_tensor(3 * rng.standard_normal((rows, width)), dtype)
    targets, dlosses = rng.integers(-1, classes, rows, "int32"), of_all_sizes((rows, 1), 20)[:, 0]
    targets[0], targets[-1] = -1, logits.numpy()[-1, :classes].argmax()
    results = loss_and_codes(logits, ops.array(targets), ops.array(dlosses), ignore_class=-1, classes=classes)
    return results, logits.numpy().astype("float64")[:, :classes], targets, dlosses


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("rows", "width", "classes"), [(3, 16, 2), (70, 1008, 1000), (9, 50304, 50257)])
def test_the_loss_gives_its_gradient_as_codes(rows, width, classes, dtype, device):
    with guarded():
        results, logits, targets, dlosses = run_loss(rows, width, classes, dtype)
        codes, scales, peaks, losses = map(np.array, results)
    logs = logits - np.log(np.exp(logits).sum(1, keepdims=True))
    gradient = (np.exp(logs) - (np.arange(classes) == targets[:, None])) * (dlosses * (targets >= 0))[:, None]
    assert_allclose(losses, -logs[np.arange(rows), targets] * (targets >= 0), atol=1e-4)
    assert_allclose(peaks, np.abs(gradient).max(1), rtol=1e-2)
    got = decoded(codes, E5M2)
    assert_allclose(got[:, :classes], gradient / scales[:, None], rtol=0.13, atol=2.0**-16)
    assert not got[:, classes:].any() and (np.abs(got[targets >= 0]).max(1) > E5M2.largest / 4).all()


def accounts_of(lengths):
    histories = [np.arange(length, dtype="float32") / length for length in lengths]
    return [ledger.Account(mila.Variable(3.0), mila.Variable(history), E4M3) for history in histories], histories


def test_a_history_moves_along_as_in_keras(device):
    peaks = [0.0, 700.0, np.inf, np.nan, 0.25]
    accounts, histories = accounts_of([1, 2, 256, 257, 1024])
    with guarded():
        new = ledger.recorded([(account, ops.array(peak)) for account, peak in zip(accounts, peaks, strict=True)])
        for account, history, peak in zip(accounts, histories, peaks, strict=True):
            assert_array_equal(new[account.history], [np.nan_to_num(peak, posinf=0), *np.roll(history, -1)[1:]])
        assert [float(new[account.scale]) for account in accounts] == [3, 2, 2**-8, 2**-8, 2**-8]
