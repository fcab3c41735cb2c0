import numpy as np

from mila import ops
from tests.ops.table import Bad, Call, Case, bools, floats, ints

X = floats(3, 4, 5)
ALL = slice(None)


def same(name, *calls, **options):
    return Case(getattr(ops, name), getattr(np, name), *calls, **options)


def indices(*shape, length=3):
    return ints(*shape, low=-length, high=length)


def block(starts, shape):
    return tuple(slice(start, None if size == -1 else start + size) for start, size in zip(starts, shape, strict=True))


def replaced(x, key, updates):
    x = x.copy()
    x[key] = updates
    return x


def summed(key, values, shape):
    result = np.zeros(shape, values.dtype)
    np.add.at(result, key, values)
    return result


def one_hot(x, classes, axis=-1):
    return np.moveaxis(x[..., None] == np.arange(classes), -1, axis).astype(float)


KEYS = [
    *(1, -1, (), (0, 1, 2), slice(1, None), slice(2, 1), slice(-99, 99), (ALL, slice(None, None, -2), slice(4, 0, -3))),
    *((..., 2), (None, 1, ..., None), (1, None, slice(1, 3)), [2, 0, 0], [], (ALL, [True, False, True, True])),
    *(indices(), indices(2, 7), (..., indices(7)), (indices(7), indices(2, 1)), (indices(7), ALL, indices(7))),
    *((1, ALL, indices(7)), (ALL, 1, indices(7)), (None, indices(7), None, -1), (slice(1, 3), indices(7), [0])),
]


def scatter_update(x, at, new, reduction=None):
    if reduction is None:
        return replaced(x, tuple(at.T), new)
    result = x.copy()
    {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}[reduction].at(result, tuple(at.T), new)
    return result


CASES = [
    same(
        "reshape",
        Call(X, (-1, 10)),
        Call(X, 60),
        Call(floats(1), ()),
        Call(floats(0, 3), (3, 0)),
        Bad("60 elements", X, (7, -1)),
        Bad("60 elements", X, (7, 2)),
        Bad("integers", X, (None, 5)),
    ),
    same("ravel", Call(X), Call(floats())),
    same("expand_dims", Call(X, -1), Call(X, (0, 2)), Bad("no axis 4", X, 4)),
    same("squeeze", Call(floats(1, 3, 1)), Call(floats(1, 3, 1), -1), Bad("not 1", X, 0)),
    same(
        "transpose",
        Call(X),
        Call(X, (1, -1, 0)),
        Call(floats(67, 35)),
        Call(floats(3, 1, 2), (1, 0, 2)),
        Call(bools(3, 5)),
        Bad("each axis", X, (1, 0)),
    ),
    same("swapaxes", Call(X, 0, -1), Call(X, 1, 1)),
    same("moveaxis", Call(X, 0, -1), Call(X, (0, 1), (2, 0)), Bad("for each source", X, (0, 1), 2)),
    same("broadcast_to", Call(floats(3, 1), (2, 3, 5)), Call(floats(), (0,)), Bad("Cannot broadcast", X, (4, 5))),
    same("tile", Call(X, (2, 1, 3)), Call(X, 2), Call(floats(3), (2, 2)), Call(floats(3), 0), Bad("negative", X, -1)),
    same("flip", Call(X), Call(X, 1), Call(X, (0, -1))),
    same(
        "concatenate",
        Call([X, floats(3, 1, 5), floats(3, 0, 5)], 1),
        Call([floats(2), ints(3)]),
        Call([X, X], None),
        Bad("Cannot concatenate", [X, floats(3, 1, 5)]),
        Bad("one rank", [X, floats(3)]),
        Bad("one or more", []),
    ),
    same("stack", Call([X, X], -1), Call([floats(), 2]), Call([X])),
    same("hstack", Call([X, X]), Call([floats(2), floats(3)])),
    same("vstack", Call([X, X]), Call([floats(3), floats(2, 3)])),
    same("append", Call(X, floats(2)), Call(X, X, 1)),
    same("split", Call(X, 2, 1), Call(X, [1, 4], -1), Call(X, [1, -1, 9], -1), Call(X, 1), Bad("2 equal parts", X, 2)),
    Case(ops.unstack, lambda x, axis=0: list(np.moveaxis(x, axis, 0)), Call(X), Call(X, axis=-1), Bad("num=2", X, 2)),
    same("repeat", Call(X, 2), Call(X, 3, 1), Call(X, [2, 0, 1], 0), Bad("each of 3", X, [1, 2], 0)),
    same("roll", Call(X, 7), Call(X, -1, 1), Call(X, (3, 2), (0, 2))),
    same("diff", Call(X), Call(X, 2, 1)),
    same(
        "pad",
        Call(X, ((0, 0), (1, 2), (3, 0))),
        Call(X, 1, constant_values=-7.5),
        *(Call(floats(3, 4), ((2, 1), (0, 5)), mode) for mode in ("reflect", "symmetric", "edge", "wrap")),
        Bad("at least 0", X, -1),
        Bad("each axis", X, ((1, 1), (1, 1))),
        Bad("only for mode", X, 1, "reflect", 1.0),
    ),
    Case(
        ops.get_item,
        lambda x, key: x[key],
        *(Call(X, key) for key in KEYS),
        Bad("Index 3 is out of range", X, 3),
        Bad("Too many", X, (0, 0, 0, 0)),
        Bad("does not fit", X, bools(2)),
        Bad("whole numbers", X, floats(2)),
        Bad("does not fit", X, [True, False]),
        Bad("-4", X, (np.array([-4]), np.array([0]))),
        Bad("4", X, (np.array([0]), np.array([4]))),
    ),
    same(
        "take",
        Call(X, indices(2, 9), 1),
        Call(X, [59, -60]),
        Call(X, 2, -1),
        Call(X, ints(3, low=0, high=3, dtype="int64"), 0),
        Bad("17", X, np.array([17]), 0),
    ),
    same(
        "take_along_axis",
        Call(X, indices(3, 7, 5), 1),
        Call(X, indices(1, 4, 2), -1),
        Call(X, indices(7), None),
        Bad("rank", X, indices(3), 0),
        Bad("5", X, np.array([[[5]]]), 2),
    ),
    Case(
        ops.slice,
        lambda x, starts, shape: x[block(starts, shape)],
        Call(X, (1, 0, 2), (2, 4, -1)),
        Call(X, np.array([1, 0, 2]), (2, 3, 1)),
        Bad("does not fit", X, (2, 0, 0), (2, 1, 1)),
        Bad("needs 3 starts", X, (0, 0), (1, 1, -1)),
    ),
    Case(
        ops.slice_update,
        lambda x, starts, updates: replaced(x, block(starts, updates.shape), updates),
        Call(X, (1, 0, 2), floats(2, 3, 1)),
        Call(X, (0, np.array(2), 0), floats(3, 1, 5)),
        Call(X, np.array([1, 1, 1]), floats(2, 2, 2)),
        Bad("does not fit", X, (0, 4, 0), floats(3, 1, 5)),
    ),
    Case(
        ops.scatter,
        lambda at, values, shape: summed(tuple(at.T), values, shape),
        Call(indices(19, 2), floats(19, 5), (3, 4, 5)),
    ),
    Case(
        ops.scatter_update,
        scatter_update,
        Call(X, indices(9, 3), floats(9), "add"),
        Call(X, np.array([[0, 1], [2, -1]]), floats(2, 5)),
        *(Call(floats(3, 2), indices(7, 1), floats(7, 2), reduction) for reduction in ("mul", "max", "min")),
        Bad("4 coordinates", X, indices(1, 4), 0),
    ),
    same("diagonal", Call(X), Call(X, 2, 2, 1), Call(X, -1, 0, 2)),
    same("diag", Call(floats(3)), Call(floats(3), -2), Call(floats(3, 5), 1), Bad("a vector or a matrix", X)),
    same("trace", Call(floats(4, 4)), Call(X, 1)),
    same("tril", Call(X), Call(bools(4, 3), -1), Bad("two axes", floats(3))),
    same("triu", Call(X), Call(ints(4, 3), 1)),
    same("zeros", Call((2, 3)), Call(4, "int32"), Call((300, 300)), Bad("negative", (-1, 2))),
    same("ones", Call(()), Call([0, 2], "bool")),
    same("full", Call((2, 3), 1.5), Call((2, 3), floats(3)), keeps_halves=False, differentiable=False),
    same("zeros_like", Call(X), Call(X, "int32")),
    same("ones_like", Call(X), Call(ints(3))),
    same("full_like", Call(X, 2.5), Call(ints(3), 7)),
    same(
        "arange",
        Call(5),
        Call(1, 2, 0.25),
        Call(5, 0, -2),
        Call(3, dtype="float32"),
        Call(0),
        Bad("other than 0", 0, 1, 0),
    ),
    same(
        "linspace",
        Call(0, 1),
        Call(floats(3), 5.0, 7, False, True, axis=1),
        Call(2, 3, 1),
        Call(-3, 4, 4, dtype="int32"),
    ),
    same("eye", Call(3), Call(2, 5, 1, "int32")),
    same("identity", Call(3)),
    same("tri", Call(3), Call(4, 2, -1, "bool")),
    same("meshgrid", Call(floats(2), floats(3), floats(4)), Call(ints(2), ints(3), indexing="ij"), Call(floats(2))),
    Case(
        ops.one_hot,
        one_hot,
        Call(ints(3, 4, low=-1, high=6), 5),
        Call(indices(3, 4), 3, 1),
        Bad("num_classes", ints(2), 0),
    ),
]
