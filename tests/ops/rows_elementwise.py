import math

import numpy as np

from mila import ops
from tests.ops.table import Bad, Call, Case, bools, floats, ints, positive

SPECIAL = np.array([np.nan, -np.inf, -0.5, 0, 1.5, 2.5, np.inf], "float32")
HUGE = np.array([-1e4, -100, 0, 100, 1e4], "float32")
erf = np.vectorize(math.erf, otypes=[float])


def unary(op, reference, *more, of=floats, **options):
    return Case(op, reference, Call(of()), Call(of(3, 67)), Call(of(0, 2)), *more, **options)


def binary(op, reference, *more, of=floats, **options):
    broadcasts = Call(of(2, 1, 5), of(3, 1)), Call(of(67), of(67)), Call(of(3), 1.5), Call(2, of(3))
    return Case(
        op, reference, *broadcasts, Bad(r"\(2, 3\) and \(4,\)|\(4,\) and \(2, 3\)", of(2, 3), of(4)), *more, **options
    )


def inside_unit(*shape):
    return floats(*shape, low=-0.9, high=0.9)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def gelu(x, approximate=True):
    return x / 2 * (1 + (np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)) if approximate else erf(x / 2**0.5)))


def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * np.expm1(x))


INTEGERS = Call(ints(3, 5), ints(5, low=1))
TIES = Call(ints(67, low=0, high=3), ints(67, low=0, high=3))
NANS = Call(SPECIAL, SPECIAL[:, None])

CASES = [
    binary(ops.add, np.add, INTEGERS, Call(bools(9), bools(9)), Call(ints(3), 0.5), Call(floats(3), [1, 2, 3])),
    binary(ops.subtract, np.subtract, INTEGERS, Call(1.0, bools(9))),
    binary(ops.multiply, np.multiply, INTEGERS, Call(bools(9), floats(9)), Call(ints(9, dtype="int8"), 2)),
    binary(ops.divide, np.divide, INTEGERS, NANS, of=positive),
    binary(
        ops.divide_no_nan,
        lambda a, b: np.where(b == 0, 0, np.divide(a, b)),
        Call(floats(9), ints(9, low=0, high=2)),
        of=positive,
    ),
    binary(ops.floor_divide, np.floor_divide, INTEGERS, Call(ints(9), -4), of=positive),
    binary(ops.mod, np.mod, INTEGERS, Call(ints(9), -4), Call(floats(9), -0.75), of=positive),
    binary(
        ops.power, np.power, Call(ints(9), ints(9, low=0, high=4)), Call(floats(9), 3), Call(floats(9), 4), of=positive
    ),
    binary(ops.maximum, np.maximum, INTEGERS, NANS),
    binary(ops.minimum, np.minimum, INTEGERS, NANS),
    binary(ops.arctan2, np.arctan2, INTEGERS),
    binary(ops.logaddexp, np.logaddexp, Call(HUGE, HUGE[:, None]), NANS),
    *(
        binary(getattr(ops, name), getattr(np, name), TIES, NANS)
        for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "isclose")
    ),
    *(
        binary(getattr(ops, name), getattr(np, name), TIES, of=bools)
        for name in ("logical_and", "logical_or", "logical_xor")
    ),
    unary(ops.logical_not, np.logical_not, Call(SPECIAL), of=bools),
    *(
        unary(getattr(ops, name), getattr(np, name), Call(SPECIAL), Call(ints(3)))
        for name in ("isnan", "isinf", "isfinite", "negative", "absolute", "sign", "square")
    ),
    *(
        unary(getattr(ops, name), getattr(np, name), Call(SPECIAL))
        for name in ("floor", "ceil", "exp", "expm1", "sin", "cos", "tanh", "arctan", "sinh", "cosh")
    ),
    *(
        unary(getattr(ops, name), getattr(np, name), Call(SPECIAL), of=positive)
        for name in ("sqrt", "log", "log1p", "log2", "log10", "reciprocal")
    ),
    *(
        unary(getattr(ops, name), getattr(np, name), Call(np.array([-1, 0, 1])), of=inside_unit)
        for name in ("arcsin", "arccos", "tan")
    ),
    unary(ops.rsqrt, lambda x: x**-0.5, Call(ints(3, low=1)), of=positive),
    unary(ops.erf, erf, Call(SPECIAL)),
    unary(ops.round, np.round, Call(SPECIAL), Call(floats(9), 2), Call(ints(9, high=999), -1), Call(ints(3), 1)),
    Case(ops.nan_to_num, np.nan_to_num, Call(floats(3)), Call(ints(3)), Call(SPECIAL, nan=7.0, posinf=8.0, neginf=9.0)),
    Case(ops.clip, np.clip, Call(floats(3, 9), -1, 1), Call(floats(9), None, floats(2, 1)), Call(ints(9), 0, None)),
    Case(
        ops.where,
        np.where,
        Call(bools(3, 1), floats(5), floats(3, 5)),
        Call(ints(9, low=0, high=3), floats(9), 0),
        Call(bools(9), 1, 0),
        Call(bools(9), 1.0, ints(9)),
        Bad("both `x1` and `x2`", bools(3), 1),
    ),
    Case(
        ops.cast,
        lambda x, dtype: x.astype(dtype),
        Call(floats(9), "int32"),
        Call(SPECIAL, "bool"),
        Call(bools(9), "float32"),
        Call(ints(9), "int8"),
        Bad("Unsupported dtype", floats(2), "complex64"),
    ),
    *(
        Case(
            op,
            np.array,
            Call(floats(2, 3)),
            Call([[1, 2], [3, 4]]),
            Call([[floats(), 1], floats(2)]),
            Call(True),
            Bad("Expected numbers", ["a"]),
        )
        for op in (ops.array, ops.convert_to_tensor)
    ),
    unary(ops.copy, np.copy),
    unary(ops.stop_gradient, np.copy, differentiable=False),
    unary(ops.size, np.size),
    unary(ops.relu, lambda x: np.maximum(x, 0), Call(SPECIAL), Call(ints(9))),
    unary(ops.relu6, lambda x: np.clip(x, 0, 6), Call(floats(67, high=9))),
    unary(ops.leaky_relu, lambda x, slope=0.2: np.where(x > 0, x, slope * x), Call(floats(9), 1.5)),
    unary(ops.elu, elu, Call(HUGE), Call(floats(9), 0.5)),
    unary(ops.celu, lambda x, alpha=1: np.where(x > 0, x, alpha * np.expm1(x / alpha)), Call(floats(9), 0.5)),
    unary(ops.selu, lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772), Call(HUGE)),
    unary(ops.gelu, gelu, Call(HUGE), Call(HUGE, False), Call(floats(3, 67), False)),
    unary(ops.sigmoid, sigmoid, Call(HUGE), Call(SPECIAL)),
    unary(ops.log_sigmoid, lambda x: -np.logaddexp(0, -x), Call(HUGE)),
    unary(ops.hard_sigmoid, lambda x: np.clip(x / 6 + 0.5, 0, 1), Call(HUGE)),
    unary(ops.hard_tanh, lambda x: np.clip(x, -1, 1)),
    unary(ops.silu, lambda x: x * sigmoid(x), Call(HUGE)),
    unary(ops.hard_silu, lambda x: x * np.clip(x / 6 + 0.5, 0, 1), Call(HUGE)),
    unary(ops.softplus, lambda x: np.logaddexp(0, x), Call(HUGE), Call(SPECIAL)),
    unary(ops.softsign, lambda x: x / (1 + abs(x)), Call(HUGE)),
    Case(ops.glu, lambda x: x[:, :3] * sigmoid(x[:, 3:]), Call(floats(5, 6)), Bad("2 equal parts", floats(5))),
]
