"""NumPy's less common functions. test_edges.py holds the elementwise ones to a relative error too."""

import math
from statistics import NormalDist

import numpy as np

from mila import ops
from tests.ops.rows_elementwise import SPECIAL, inside_unit
from tests.ops.rows_movement import same
from tests.ops.table import Bad, Call, Case, bools, floats, ints, positive

X, MATRIX, VECTOR = floats(2, 4, 6), floats(3, 4), floats(5)
PAIR, WHOLE_PAIR, NANS = Call(floats(2, 1, 5), floats(3, 1)), Call(ints(3, 9), ints(9)), Call(SPECIAL, SPECIAL[:, None])
ZEROS = np.array([0.0, -0.0, -2, 3, -np.inf], "float32")
EXTREMES = np.array([-(2**31), -1, 0, 1, 2**31 - 1], "int32")
FIBONACCI = np.array([1836311903, 1134903170], "int32")
SHIFTS = Call(ints(3, 9), ints(9, low=0)), Call(EXTREMES, np.array([[0], [1], [31], [32], [99]], "int32"))
SHIFTS += Call(ints(9, low=0, high=256, dtype="uint8"), 3), Call(ints(9, dtype="int8"), 8)


def on_bits(name):
    calls = WHOLE_PAIR, Call(bools(9), bools(9)), Call(ints(9, low=0, dtype="uint8"), 5)
    return same(name, *calls, Bad("whole numbers", floats(3), 1))


@np.vectorize
def erfinv(x):
    if abs(x) < 1e-3:
        return math.sqrt(math.pi) / 2 * (x + math.pi / 12 * x**3 + 7 * math.pi**2 / 480 * x**5)
    return math.copysign(NormalDist().inv_cdf((1 - abs(x)) / 2), x) / math.sqrt(2)


@np.vectorize
def gammainc(a, x):
    return math.fsum(math.exp((a + n) * math.log(x) - x - math.lgamma(a + n + 1)) for n in range(200 + 2 * int(x)))


def saturated(x, dtype):
    limits = np.iinfo(dtype) if "int" in dtype else np.finfo(dtype)
    return np.clip(np.nan_to_num(x.astype("float64")), float(limits.min), float(limits.max)).astype(dtype)


def cross(a, b, axisa=-1, axisb=-1, axisc=-1, axis=None):
    if axis is None and a.shape[axisa] == b.shape[axisb] == 2:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    b = np.pad(b, (0, 1)) if b.shape == (2,) else b
    return np.cross(a, b, axisa, axisb, axisc, axis)


REARRANGED = {
    "b c w -> w (b c)": lambda x: x.transpose(2, 0, 1).reshape(6, 8),
    "b c (h w) -> (b w) c h": lambda x: x.reshape(2, 4, 3, 2).transpose(0, 3, 1, 2).reshape(4, 4, 3),
    "b ... -> 1 (...) b ()": lambda x: x.reshape(2, 24).T[None, :, :, None],
}

CASES = [
    *(same(name, Call(MATRIX), Call(ints(5))) for name in ("arcsinh", "cbrt", "deg2rad", "exp2", "fabs", "rad2deg")),
    *(same(name, Call(MATRIX)) for name in ("i0", "sinc", "trunc", "real", "imag", "conjugate", "isreal")),
    same("arccosh", Call(floats(9, low=1.1, high=9))),
    same("arctanh", Call(inside_unit(9))),
    *(same(name, Call(SPECIAL)) for name in ("isneginf", "isposinf")),
    *(same(name, Call(MATRIX), Call(ZEROS)) for name in ("signbit", "angle")),
    Case(ops.erfc, np.vectorize(math.erfc), Call(MATRIX)),
    Case(ops.erfinv, erfinv, Call(inside_unit(9))),
    Case(ops.lgamma, np.vectorize(math.lgamma), Call(floats(9, low=-4, high=14))),
    Case(ops.gammainc, gammainc, Call(positive(3, 1), positive(4))),
    *(same(name, PAIR) for name in ("hypot", "logaddexp2")),
    *(same(name, PAIR, NANS) for name in ("fmax", "fmin", "heaviside")),
    same("copysign", PAIR, Call(ZEROS[:, None], ZEROS)),
    same("fmod", PAIR, Call(ints(19), -4), Call(EXTREMES, 7)),
    same("float_power", Call(positive(5), VECTOR), Call(ints(5, low=1), -2)),
    same("ldexp", Call(MATRIX, ints(4, low=-3, high=4)), Bad("whole numbers", VECTOR, 0.5)),
    Case(ops.nextafter, lambda a, b: np.nextafter(np.float32(a), np.float32(b)), NANS, tolerance=0),
    same("allclose", Call(MATRIX, MATRIX), Call(SPECIAL, SPECIAL, equal_nan=True), Call(SPECIAL, SPECIAL)),
    same("select", Call([bools(3, 4), bools(4)], [MATRIX, floats(4)], 7), Bad("a choice for each", [bools(2)], [])),
    *map(on_bits, ("bitwise_and", "bitwise_or", "bitwise_xor")),
    *(
        Case(op, np.invert, Call(EXTREMES), Call(bools(9)), Call(ints(9, low=0, dtype="uint16")))
        for op in (ops.bitwise_invert, ops.bitwise_not)
    ),
    *(same(name, *SHIFTS, tolerance=0) for name in ("left_shift", "right_shift")),
    *(same(name, SHIFTS[0]) for name in ("bitwise_left_shift", "bitwise_right_shift")),
    same(
        "gcd",
        Call(FIBONACCI[::-1], FIBONACCI),
        Call(ints(9, dtype="int8"), 6),
        Call(EXTREMES, EXTREMES[::-1]),
        tolerance=0,
    ),
    same("lcm", WHOLE_PAIR),
    Case(
        ops.view,
        np.ndarray.view,
        Call(ints(3, 4), "int16"),
        Call(ints(3, 4, dtype="int8"), "int32"),
        Call(ints(low=2**29, high=2**30), "float32"),
        Bad("a scalar", ints(), "int8"),
        Bad("do not divide", ints(3, dtype="int8"), "int16"),
        tolerance=0,
    ),
    Case(
        ops.saturate_cast,
        saturated,
        Call(floats(9, low=-300, high=300), "uint8"),
        Call(EXTREMES, "int8"),
        Call(EXTREMES, "uint32"),
        Call(EXTREMES, "float16"),
        Call(np.array([-np.inf, -3e9, np.nan, -1.5, 2**31, np.inf], "float32"), "int32"),
        Call(np.array([-np.inf, 1e5, 2], "float32"), "float16"),
        tolerance=0,
    ),
    Case(ops.empty, np.zeros, Call((2, 3))),
    Case(ops.empty_like, np.zeros_like, Call(ints(3))),
    same("logspace", Call(0, 3, 4), Call(floats(3), 2.0, 4, False, 2, axis=1)),
    same("geomspace", Call(-1, -81, 5), Call(positive(3), 5.0, 4, False, axis=1), Bad("one sign", 0, 1)),
    same("vander", Call(VECTOR), Call(ints(3), 4, True), Call(VECTOR, 0), Bad("a vector", MATRIX)),
    same("diagflat", Call(floats(2, 2), -1), Call(ints(3), 2)),
    *(same(name, Call(X), Bad("no axis", floats())) for name in ("fliplr", "flipud")),
    same("rot90", Call(X), Call(X, 2), Call(X, -1, (2, 0)), Call(X, 4), Bad("two axes", X, 1, (0, 1, 2))),
    *(
        same(name, Call([VECTOR, VECTOR]), Call([MATRIX, MATRIX]), Call([floats(), ints()]), keeps_halves=False)
        for name in ("column_stack", "dstack")
    ),
    *(same(name, Call(X, 2), Call(X, [1, 2])) for name in ("vsplit", "dsplit")),
    same("hsplit", Call(X, 2), Call(VECTOR, [1, 3])),
    same("array_split", Call(VECTOR, 3), Call(X, 5, 1), Call(X, [2], -1), Bad("at least 1", X, 0)),
    Case(
        ops.rearrange,
        lambda x, pattern, **_: REARRANGED[pattern](x),
        Call(X, "b ... -> 1 (...) b ()"),
        Call(X, "b c w -> w (b c)"),
        Call(X, "b c (h w) -> (b w) c h", h=3),
        Bad("a pattern like", X, "b (c w -> b c w"),
        Bad("a pattern like", X, "b c 5 -> 5 c b"),
        Bad("once on each side", X, "b c w -> b c"),
        Bad("does not fit", X, "b c -> c b"),
        Bad("all but one", X, "b c (h w) -> b c h w"),
        Bad("do not fit", X, "b c (h w) -> b c h w", h=4),
    ),
    same("inner", Call(X, floats(3, 6)), Call(floats(), VECTOR), Bad("Cannot contract", MATRIX, VECTOR)),
    same("vdot", Call(MATRIX, floats(12))),
    same("kron", Call(MATRIX, floats(2, 1, 2)), Call(ints(2), ints(3))),
    Case(
        ops.cross,
        cross,
        Call(floats(4, 2), floats(2)),
        Call(floats(4, 3), floats(3)),
        Call(floats(4, 3), floats(2), axisc=0),
        Call(MATRIX, MATRIX, axis=0),
        Bad("2 or 3 elements", MATRIX, MATRIX),
    ),
]
