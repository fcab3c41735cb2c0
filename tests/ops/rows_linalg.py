import numpy as np

from mila import ops
from tests.ops.table import Bad, Call, Case, Random, floats, ints

SINGULAR = np.arange(1, 10, dtype="float32").reshape(3, 3)
SQUARES = Call(floats(1, 1)), Call(floats(2, 3, 4, 4)), Call(ints(3, 3)), Call(floats(0, 2, 2))
MISFITS = Bad("square matrices", floats(2, 3)), Bad("square matrices", floats(3))
SHAPES = floats(5, 3), floats(2, 3, 5), floats(3, 3)


class Dominant(Random):
    """A matrix that is well conditioned, as are its triangles, and whose symmetric part is positive definite."""

    def draw(self, rng):
        return super().draw(rng) + (2 * self.shape[-1] + 1) * np.eye(self.shape[-1], dtype="float32")


def dominant(*shape):
    return Dominant(shape, -2, 2, "float32")


def symmetric(x):
    return (x + x.swapaxes(-1, -2)) / 2


def triangle(x, lower):
    return np.tril(x) if lower else np.triu(x)


def by_columns(function):
    def solved(a, b, **settings):
        return function(a, b[..., None], **settings)[..., 0] if b.ndim == a.ndim - 1 else function(a, b, **settings)

    return solved


def cholesky(x, upper=False):
    return np.linalg.cholesky(symmetric(x), upper=upper)


def cholesky_inverse(x, upper=False):
    factor = np.triu(x).swapaxes(-1, -2) if upper else np.tril(x)
    return np.linalg.inv(factor @ factor.swapaxes(-1, -2))


def lu_factor(x):
    if x.ndim > 2:
        return [np.stack(parts) for parts in zip(*map(lu_factor, x), strict=True)]
    lu, pivots = x.copy(), []
    for k in range(min(x.shape)):
        pivots.append(k + abs(lu[k:, k]).argmax())
        lu[[k, pivots[-1]]] = lu[[pivots[-1], k]]
        lu[k + 1 :, k] /= lu[k, k] or 1
        lu[k + 1 :, k + 1 :] -= np.outer(lu[k + 1 :, k], lu[k, k + 1 :])
    return lu, np.array(pivots)


def case(op, reference, *calls, **settings):
    return Case(op, reference, *calls, **{"tolerance": 2e-5, "keeps_halves": False} | settings)


SYSTEMS = (
    Call(dominant(4, 4), floats(4, 3)),
    Call(dominant(2, 4, 4), floats(2, 4)),
    Call(dominant(4, 4), floats(3, 4, 2)),
    Call(dominant(2, 1, 4, 4), floats(4)),
    Bad("singular", SINGULAR * np.float32([1, 1, 0]), floats(3)),
    Bad("a row of `b`", floats(4, 4), floats(3, 4)),
)

CASES = [
    case(ops.det, np.linalg.det, *SQUARES, *MISFITS),
    case(ops.slogdet, lambda x: tuple(np.linalg.slogdet(x)), *SQUARES, *MISFITS),
    case(ops.logdet, lambda x: np.linalg.slogdet(x)[1], *SQUARES, *MISFITS),
    case(ops.inv, np.linalg.inv, *SQUARES, *MISFITS, Bad("singular", SINGULAR), Bad("singular", 0 * SINGULAR)),
    case(ops.solve, by_columns(np.linalg.solve), *SYSTEMS, Bad("singular", SINGULAR, floats(3))),
    case(
        ops.solve_triangular,
        by_columns(lambda a, b, lower=False: np.linalg.solve(triangle(a, lower), b)),
        *SYSTEMS,
        Call(dominant(2, 67, 67), floats(2, 67, 2), lower=True),
    ),
    case(ops.cholesky, cholesky, Call(dominant(2, 4, 4)), Call(dominant(3, 3), upper=True), Bad("definite", SINGULAR)),
    case(ops.cholesky_inverse, cholesky_inverse, Call(dominant(2, 4, 4)), Call(dominant(3, 3), upper=True)),
    case(
        ops.matrix_power,
        np.linalg.matrix_power,
        *(Call(floats(2, 3, 3), n) for n in (0, 1, 5, -2)),
        Call(ints(3, 3), 2),
        Bad("an integer", floats(3, 3), 0.5),
        ulps=16,
    ),
    case(ops.lu_factor, lu_factor, *map(Call, SHAPES), Call(np.triu(SINGULAR, 1)), Bad("matrices", floats(3))),
    case(
        ops.qr,
        lambda x, mode="reduced": tuple(np.linalg.qr(x, mode)),
        *map(Call, SHAPES),
        Call(floats(3, 5), "complete"),
        Call(SINGULAR[:, :2], "complete"),
        Bad("'reduced' or 'complete'", floats(3, 3), "r"),
    ),
    case(ops.eigh, lambda x: tuple(np.linalg.eigh(symmetric(x))), Call(floats(2, 4, 4)), *MISFITS, ulps=16),
    case(
        ops.svd,
        np.linalg.svd,
        *(Call(x, full_matrices=False) for x in SHAPES),
        *(Call(x, compute_uv=False) for x in SHAPES),
        Call(SINGULAR[:2]),
        Bad("matrices", floats(3)),
    ),
    case(
        ops.matrix_rank,
        np.linalg.matrix_rank,
        Call(floats(2, 3, 5)),
        Call(SINGULAR),
        Call(SINGULAR, 2.0),
        Bad("holds nan", np.nan * SINGULAR),
    ),
    case(
        ops.pinv,
        lambda x, rcond=1e-6: np.linalg.pinv(x, rcond),
        *map(Call, SHAPES),
        Call(SINGULAR),
        Call(SINGULAR, 0.1),
    ),
    case(
        ops.lstsq,
        by_columns(lambda a, b, rcond=1e-6: np.linalg.pinv(a, rcond) @ b),
        Call(floats(5, 3), floats(5)),
        Call(floats(3, 5), floats(3, 2)),
        Call(floats(2, 3, 5), floats(2, 3, 4)),
        Call(SINGULAR, floats(3), rcond=0.1),
        Bad("a row of `b`", floats(5, 3), floats(3)),
    ),
]
