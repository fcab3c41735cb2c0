"""Every primitive in every dtype, between guard bytes, from empty tensors to ones that need many blocks and threads."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import dtypes, ops
from mila.graph import elementwise, primitives
from tests.backend.guards import guarded

ALL = list(dtypes.NUMPY)
NUMBERS = [*dtypes.INTEGERS, *dtypes.FLOATS]
ONE_OF_EACH_SIZE = ["bool", "bfloat16", "int32", "float64"]
LARGE = 131_101
ROUNDING = {"bfloat16": 2.0**-8, "float16": 2.0**-11, "float32": 2.0**-24, "float64": 2.0**-53}
SPECIAL = [np.nan, np.inf, -np.inf, 0, 1, -1, 0.5, -2.5, 3, 1e-4, -1e-4, 80, -80, 1e4, -1e4]


@pytest.fixture(autouse=True)
def between_guards(device):
    with guarded(), np.errstate(all="ignore"):
        yield


def sample(shape, dtype, seed=0):
    values = np.random.default_rng(seed).uniform(0 if dtype[0] == "u" else -5, 5, shape)
    return np.asarray(values > 0 if dtype == "bool" else values).astype(dtypes.NUMPY[dtype])


def exact(x):
    return ops.array(x, x.dtype)


def wide(x):
    return x.astype("float64") if dtypes.is_float(x.dtype.name) else x


def check(found, expected, dtype, ulps=0, scale=0):
    """Floats may be off by `ulps` rounding errors of the expected value, or of `scale`."""
    assert (found.shape, found.dtype) == (expected.shape, dtype)
    error = ulps * ROUNDING.get(dtype, 0)
    tiny = ulps * dtypes.PRECISION["float16"][1] * ROUNDING["float16"] if dtype == "float16" else ulps * 1e-38
    assert_allclose(wide(found.numpy()), wide(expected.astype(dtypes.NUMPY[dtype])), error, error * scale + tiny)


def each(names, kinds):
    return [(name, dtype) for name in names.split() for dtype in kinds]


def reference(name):
    return np.vectorize(getattr(math, name), otypes=[float]) if name in ("erf", "erfc") else getattr(np, name)


@pytest.mark.parametrize(
    ("name", "dtype"),
    each("exp expm1 log log1p sqrt tanh erf erfc sin cos floor ceil round", dtypes.FLOATS)
    + each("negative absolute", NUMBERS),
)
def test_functions_of_one_operand(name, dtype):
    special = [np.array(SPECIAL).astype(dtypes.NUMPY[dtype])] if dtypes.is_float(dtype) else []
    for x in (sample(0, dtype), sample(4099, dtype), *special):
        ulps = 2 if dtype in dtypes.HALVES else 8
        check(getattr(elementwise, name)(exact(x)), reference(name)(wide(x)), dtype, ulps, name in ("sin", "cos"))


@pytest.mark.parametrize(
    ("name", "dtype"),
    each("add subtract multiply floor_divide mod power maximum minimum", NUMBERS)
    + each("divide arctan2", dtypes.FLOATS)
    + each("equal not_equal less less_equal", ALL)
    + each("bitwise_and bitwise_or bitwise_xor left_shift right_shift", dtypes.INTEGERS)
    + each("logical_and logical_or", ["bool"]),
)
def test_functions_of_two_operands(name, dtype):
    a, b = sample((67, 1), dtype), sample(35, dtype, 1)
    pairs = [(a, np.abs(b) if name in ("power", "left_shift", "right_shift") else b)]
    if dtypes.is_float(dtype):
        special = np.array(SPECIAL).astype(a.dtype)
        pairs.append((special[:, None], special[3:9] if name in ("floor_divide", "mod") else special))
    for a, b in pairs:
        expected = reference(name)(wide(a), wide(b))
        check(getattr(elementwise, name)(exact(a), exact(b)), expected, "bool" if expected.dtype == bool else dtype, 4)


@pytest.mark.parametrize("target", ALL)
@pytest.mark.parametrize("dtype", ALL)
def test_cast(dtype, target):
    x = np.abs(sample(259, dtype)) if target[0] == "u" else sample(259, dtype)
    check(elementwise.cast(exact(x), dtype=target), wide(x), target)


def test_64_bit_integers_are_exact():
    x = np.array([2**62 + 1, -(2**53) - 1])
    check(elementwise.add(exact(x), exact(x // 4)) % 1_000_003, (x + x // 4) % 1_000_003, "int64")


@pytest.mark.parametrize("dtype", ALL)
@pytest.mark.parametrize(
    "shapes",
    [
        [(LARGE,), (LARGE,), ()],
        [(131, 1), (1009,), (131, 1009)],
        [(3, 1, 5, 1, 7), (2, 1, 9, 1), (5, 9, 7)],
        [(0, 3), (3,), ()],
    ],
    ids=str,
)
def test_where_broadcasts(shapes, dtype):
    chosen, a, b = sample(shapes[0], "bool"), sample(shapes[1], dtype, 1), sample(shapes[2], dtype, 2)
    check(elementwise.where(exact(chosen), exact(a), exact(b)), np.where(chosen, a, b), dtype)


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_a_chain_rounds_each_step_as_eager_ops_do(dtype):
    def formula(x, row):
        y = ops.tanh(x * row + 0.1)
        return y, y > x, ops.cast(y * 9, "int8") + ops.cast(x < 0, "int64")

    inputs = exact(sample((131, 1009), dtype)), exact(sample(1009, dtype, 1))
    for found, expected in zip(mila.jit(formula)(*inputs), formula(*inputs), strict=True):
        check(found, expected.numpy(), expected.dtype)


def test_random_bits_are_the_same_on_every_device():
    def scrambled(counter):
        z = counter * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ z >> 30) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ z >> 27) * np.uint64(0x94D049BB133111EB)
        return z ^ z >> 31

    counters = np.arange(-9, 9) * (2**58 + 1)
    check(elementwise.scramble(exact(counters)), scrambled(counters.view("uint64")).view("int64"), "int64")
    check(elementwise.index(shape=(7, LARGE)), np.arange(7 * LARGE).reshape(7, -1), "int32")

    def draw():
        return elementwise.uniform(exact(counters[0]), elementwise.index(shape=(LARGE,))).numpy()

    with mila.device("cpu"):
        expected = draw()
    assert_array_equal(draw(), expected)


LONG_AXES = [(1, LARGE, 1), (37, 20_011, 1), (3, 20_011, 2), (2, 20_011, 12)]
AROUND_AN_AXIS = [*LONG_AXES, (1009, 131, 1), (1, 131, 1009), (20_011, 2, 3), (1, 1, 1), (0, 3, 2)]


def along(x, kind, axis):
    if kind in ("cumsum", "cumprod", "argmax"):
        return getattr(primitives, kind)(x, axis=axis)
    return primitives.reduce(x, kind=kind, start=axis, stop=axis + 1)


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("kind", ["sum", "prod", "max", "min", "argmax", "cumsum", "cumprod"])
def test_reductions(kind, dtype):
    for shape in AROUND_AN_AXIS + [(2, 0, 3)] * (kind in ("sum", "prod", "cumsum", "cumprod")):
        x = sample(shape, dtype)
        x = np.where(x > 0, 1, -1).astype(x.dtype) if kind in ("prod", "cumprod") else x
        found = along(exact(x), kind, 1)
        ulps = 0 if kind not in ("sum", "cumsum") else 2 if dtype in dtypes.HALVES else 16 + shape[1] ** 0.5
        scale = 2 if dtype in dtypes.HALVES else 3 * shape[1] ** 0.5
        check(found, getattr(np, kind)(wide(x), 1), "int32" if kind == "argmax" else dtype, ulps, scale)


@pytest.mark.parametrize("shape", AROUND_AN_AXIS[:-1])
def test_moments(shape):
    x = sample(shape, "float32") + 100
    check(along(exact(x), "mean", 1), wide(x).mean(1), "float32", 16)
    assert_allclose(along(exact(x), "variance", 1), wide(x).var(1), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
@pytest.mark.parametrize("kind", ["sum", "max", "min", "argmax"])
@pytest.mark.parametrize("axis", [0, 1])
def test_reductions_keep_nan_and_infinities(axis, kind, dtype):
    x = np.zeros((4, 70_001), dtypes.NUMPY[dtype])
    x[0, [5, 60_000]], x[1, -1], x[2], x[3, 40_000] = np.nan, np.inf, -np.inf, np.nan
    x = x if axis else x.T
    found = along(exact(x), kind, axis)
    check(found, getattr(np, kind)(wide(x), axis), "int32" if kind == "argmax" else dtype)


def test_sum_of_squares():
    parts = [sample(shape, "float32") for shape in (LARGE, (), 0, (3, 67))]
    check(
        primitives.sum_of_squares(*map(exact, parts)), np.array(sum((wide(x) ** 2).sum() for x in parts)), "float32", 16
    )


@pytest.mark.parametrize("dtype", NUMBERS)
def test_argsort(dtype):
    for shape in [(LARGE,), (1009, 35), (3, 2053), (2, 1), (2, 0)]:
        x = sample(shape, dtype)
        if dtypes.is_float(dtype) and x.size > 99:
            x.flat[3:99:6] = [*SPECIAL, -0.0][::-1]
            x.flat[0] = np.nan
        check(primitives.argsort(exact(x)), np.argsort(wide(x), kind="stable"), "int32")


@pytest.mark.parametrize("dtype", [*dtypes.FLOATS, "int32", "int64"])
@pytest.mark.parametrize("flips", [(False, False), (False, True), (True, False), (True, True)], ids=str)
def test_matmul(flips, dtype):
    for *batch, rows, depth, columns in [
        (131, 523, 67),
        (2, 3, 7, 35, 19),
        (1, 1, 1),
        (64, 32, 64),
        (3, 0, 2),
        (0, 2, 3, 4),
    ]:
        a, b = sample((*batch, rows, depth), dtype), sample((*batch, depth, columns), dtype, 1)
        stored = (exact(x.mT if flip else x) for x, flip in zip((a, b), flips, strict=True))
        found = primitives.matmul(*stored, transpose_a=flips[0], transpose_b=flips[1])
        check(found, wide(a) @ wide(b), dtype, *((2, 1) if dtype in dtypes.HALVES else (32, 8 * depth**0.5)))


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize("shape", [(35, 67, 61), (LARGE, 2, 1), (3, 0, 2)], ids=str)
def test_movement(shape, dtype):
    x = sample(shape, dtype)
    check(primitives.copy(exact(x)), x, dtype)
    for axes in [(0, 2, 1), (1, 0, 2), (2, 1, 0), (1, 2, 0)]:
        check(primitives.transpose(exact(x), axes=axes), x.transpose(axes), dtype)
    key, padded = np.s_[1::2, :, ::-1], np.zeros_like(x)
    padded[key] = x[key]
    check(exact(x)[key], x[key], dtype)
    check(primitives.pad(exact(x[key]), starts=(1, 0, shape[2] - 1), steps=(2, 1, -1), shape=shape), padded, dtype)
    for axis, length in enumerate(shape):
        parts = np.split(x, [length // 3, length // 3], axis)
        check(primitives.concatenate(*map(exact, parts), axis=axis), x, dtype)
        found = primitives.split(exact(x), axis=axis, sizes=tuple(part.shape[axis] for part in parts))
        for got, wanted in zip(found, parts, strict=True):
            check(got, wanted, dtype)


TABLES = [
    ((1, 1009, 131), (7, 149)),
    ((131, 67, 1), (1009,)),
    ((1, 5, 1), (LARGE,)),
    ((2, 3, 4), ()),
    ((2, 3, 4), (0,)),
]


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize(("shape", "picks"), TABLES, ids=str)
def test_gather_and_scatter(shape, picks, dtype):
    rng, x = np.random.default_rng(0), sample(shape, dtype)
    indices = rng.integers(shape[1], size=picks, dtype="int32")
    check(primitives.gather(exact(x), exact(indices), axis=1, what="ids", advice=""), x[:, indices], dtype)
    distinct = rng.permutation(np.unique(indices))
    expected = x.copy()
    expected[:, distinct] = updates = sample(x[:, distinct].shape, dtype, 1)
    check(primitives.scatter(exact(x), exact(updates), exact(distinct), axis=1), expected, dtype)


@pytest.mark.parametrize("dtype", [*dtypes.FLOATS, "int32", "int64"])
@pytest.mark.parametrize(("shape", "picks"), TABLES, ids=str)
def test_scatter_add_sums_repeats_and_skips_bad_indices(shape, picks, dtype):
    indices = np.random.default_rng(0).integers(-1, shape[1] + 1, size=picks, dtype="int32")
    updates, expected = sample((shape[0], *picks, shape[2]), dtype), np.zeros((shape[0], shape[1] + 1, shape[2]))
    np.add.at(expected, (slice(None), indices), wide(updates))
    summed = dtypes.accumulator(dtype)
    found = primitives.scatter_add(exact(updates), exact(indices), axis=1, length=shape[1], dtype=summed)
    check(found, expected[:, :-1], summed, 128, 3 + (indices.size / shape[1]) ** 0.5)


@pytest.mark.parametrize("index", [-1, 3, 2**31 - 1])
def test_a_bad_index_is_named(index):
    x, indices = ops.zeros((3, 2)), ops.array([0, index])
    with pytest.raises(ValueError, match=rf"ids.*{index}.*Look again"):
        primitives.gather(x, indices, axis=0, what="ids", advice="Look again.")
    with pytest.raises(ValueError, match=str(index)):
        primitives.scatter(x, ops.ones((2, 2)), indices, axis=0)
