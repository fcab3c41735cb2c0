import numpy as np

from mila import ops
from tests.ops.rows_movement import same
from tests.ops.rows_reductions import NO_AXIS, near_one
from tests.ops.table import Bad, Call, Case, bools, floats, ints

X, MATRIX = floats(3, 4, 5), floats(3, 7)
GAPS = np.array([[1, np.nan, 3, -2], [2, 5, 5, 0], [np.nan, -1, np.nan, 4]], "float32")
UNBOUNDED = np.array([[-np.inf, 1, 2, np.inf, np.inf], [np.nan, -np.inf, -np.inf, np.nan, -np.inf]], "float32")
EDGES = np.array([-1, 0, 0, 0.5, 1, 3], "float32")
METHODS = "lower", "higher", "nearest", "midpoint"


def reduction(name, *more, **options):
    return same(name, Call(MATRIX), Call(X, (0, -1), keepdims=True), Call(GAPS, 1), NO_AXIS, *more, **options)


def segments(op, combine, start):
    def reference(x, ids, count):
        result = np.full((count, *x.shape[1:]), start(x.dtype), x.dtype)
        combine.at(result, ids[(ids >= 0) & (ids < count)], x[(ids >= 0) & (ids < count)])
        return result

    calls = Call(ints(6), ints(6, low=-1, high=5), 4), Call(near_one(11, 3), np.arange(11) % 4, 4)
    return Case(op, reference, *calls, Call(ints(0, 2), ints(0), 2), Bad("one id for each row", X, ints(2), 2))


def unique(x, size, fill_value=0, axis=None, **wanted):
    """For a `size` that is at least the number of distinct values."""
    values, index, inverse, counts = np.unique(x, True, True, True, axis, equal_nan=False)
    spare = size - len(counts)
    widths = [(0, spare * (i == (axis or 0))) for i in range(values.ndim)]
    values = np.pad(values, widths, constant_values=fill_value)
    others = np.pad(index, (0, spare), constant_values=index[0]), inverse, np.pad(counts, (0, spare))
    return (values, *others) if wanted else values


def bincount(x, weights=None, minlength=0):
    if x.ndim == 1:
        return np.bincount(x, weights, minlength)
    return np.stack([np.bincount(row, weights, minlength) for row in x])


ALL_OF = {"return_index": True, "return_inverse": True, "return_counts": True}

CASES = [
    *map(reduction, ("nansum", "nanprod", "nanmean", "nanvar", "nanstd", "nanmax", "nanmin", "nanmedian")),
    reduction("median", Call(ints(6))),
    reduction("ptp", Bad("cannot hold", np.array([-100, 100], "int8"))),
    same("cumprod", Call(near_one(2, 19), -1), Call(X, 1), Call(ints(2, 3)), Call(bools(5)), Call(floats(0, 2), 0)),
    *(same(name, Call(MATRIX, 1), Call(GAPS)) for name in ("nancumsum", "nancumprod")),
    *(same(name, Call(MATRIX), Call(GAPS, 0, keepdims=True), Call(ints(9))) for name in ("nanargmax", "nanargmin")),
    same(
        "quantile",
        Call(MATRIX, 0.3),
        Call(X, [0, 0.45, 1], (2, 0), keepdims=True),
        Call(MATRIX, floats(2, low=0, high=1), 1),
        *(Call(MATRIX, [0.25, 0.7], -1, method=method) for method in METHODS),
        Call(UNBOUNDED, 0.5, 1, method="lower"),
        Bad("from 0 to 1, but got 1.5", MATRIX, 1.5),
        Bad("from 0 to 1", MATRIX, floats(2, low=2, high=3)),
        Bad("`method`", MATRIX, 0.5, method="mean"),
    ),
    same("percentile", Call(MATRIX, [10, 95], 1), Call(GAPS, 40, 0), Bad("from 0 to 100", MATRIX, 101)),
    same("nanquantile", Call(MATRIX, 0.3), Call(GAPS, [0.2, 1], 1)),
    same("nanpercentile", Call(MATRIX, 30), Call(GAPS, 60, 0, method="nearest")),
    *(same(name, Call(ints(9)), Call(MATRIX), Bad("a row of observations", X)) for name in ("cov", "corrcoef")),
    same(
        "correlate",
        *(Call(floats(a), floats(b), mode) for mode in ("same", "valid", "full") for a, b in ((7, 4), (4, 7))),
        Bad("two vectors", MATRIX, floats(2)),
    ),
    Case(
        ops.cdist,
        lambda x, y: np.linalg.norm(x[..., None, :] - y[..., None, :, :], axis=-1),
        Call(X, floats(2, 5)),
        Bad("needs shapes", X, MATRIX),
    ),
    same("trapezoid", Call(MATRIX, dx=0.5), Call(X, floats(4), axis=1), Call(MATRIX, MATRIX, axis=0)),
    same(
        "searchsorted",
        Call(EDGES, MATRIX),
        Call(EDGES, EDGES, "right"),
        *(Call(np.sort(UNBOUNDED.ravel()), UNBOUNDED, side) for side in ("left", "right")),
        Call(EDGES[:0], floats(2)),
        Bad("a vector", MATRIX, 1),
    ),
    same("digitize", Call(MATRIX, EDGES), Call(EDGES, EDGES[::-1]), Bad("in order", MATRIX, GAPS[1])),
    same("isin", Call(ints(3, 9), ints(2, 4)), Call(GAPS, GAPS[0], invert=True), Call(ints(3), ints(0))),
    Case(ops.argpartition, lambda x, kth: np.argsort(x), Call(floats(9, 2), 1), Bad("`kth`", MATRIX, 7)),
    same("unravel_index", Call(ints(2, 5, low=0, high=24), (2, 3, 4)), Bad("out of range", ints(2, low=6), (2, 3))),
    Case(
        ops.bincount,
        bincount,
        Call(ints(9, low=0, high=5), floats(9), 6),
        Call(ints(2, 9, low=0, high=5), minlength=5),
        Bad("at least 0", ints(9, high=0), minlength=3),
    ),
    same(
        "histogram",
        Call(EDGES, 4),
        Call(floats(29), 5, (-1, 1)),
        Call(EDGES[1:3], 2),
        Bad("finite range", GAPS[0]),
        Bad("a vector", MATRIX),
    ),
    Case(
        ops.unique,
        unique,
        Call(GAPS, size=12, fill_value=-9, **ALL_OF),
        Call(floats(5), size=5),
        Call(ints(2, 9, low=0, high=2), axis=1, size=5, **ALL_OF),
    ),
    segments(ops.segment_sum, np.add, lambda _: 0),
    segments(ops.segment_prod, np.multiply, lambda _: 1),
    segments(ops.segment_max, np.maximum, lambda dtype: -np.inf if dtype.kind == "f" else -(2**31)),
    segments(ops.segment_min, np.minimum, lambda dtype: np.inf if dtype.kind == "f" else 2**31 - 1),
]
