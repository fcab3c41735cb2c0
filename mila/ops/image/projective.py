"""3×3 matrices that map the plane. They are multiplied by elements, since a GPU's product would round to TF32."""

from mila.graph import Tensor
from mila.ops import reductions
from mila.ops.creation import ones_like
from mila.ops.indexing import take
from mila.ops.joining import concatenate
from mila.ops.operands import tensor
from mila.ops.shapes import reshape, swapaxes


def _product(a: Tensor, b: Tensor) -> Tensor:
    return reductions.sum(a[..., None] * b[..., None, :, :], axis=-2)


def _adjugate(matrix: Tensor) -> Tensor:
    """The inverse but for a factor, which does not change the map."""
    one, two = [1, 2, 0], [2, 0, 1]
    upper, lower = take(matrix, one, -2), take(matrix, two, -2)
    return swapaxes(take(upper, one, -1) * take(lower, two, -1) - take(upper, two, -1) * take(lower, one, -1), -1, -2)


def _homogeneous(points: Tensor) -> Tensor:
    """(..., N, 2) -> (..., 3, N)."""
    return swapaxes(concatenate([points, ones_like(points[..., :1])], axis=-1), -1, -2)


def _matrix(transform: Tensor) -> Tensor:
    return reshape(concatenate([transform, ones_like(transform[..., :1])], axis=-1), (*transform.shape[:-1], 3, 3))


def _transform(matrix: Tensor) -> Tensor:
    entries = reshape(matrix, (-1, 9))
    return tensor(entries[:, :8] / entries[:, 8:], "float32")


def between(points: Tensor, targets: Tensor) -> Tensor:
    """The transforms, (B, 8), that take four points, (B, 4, 2), to four targets."""

    def from_basis(corners: Tensor) -> Tensor:
        columns = _homogeneous(tensor(corners, "float64"))
        three, fourth = columns[..., :3], columns[..., 3:]
        return three * swapaxes(_product(_adjugate(three), fourth), -1, -2)

    return _transform(_product(from_basis(targets), _adjugate(from_basis(points))))


def mapped(transform: Tensor, points: Tensor) -> Tensor:
    """Where transforms, (..., 8), take points, (..., N, 2)."""
    return _projected(_matrix(transform), points)


def unmapped(transform: Tensor, points: Tensor) -> Tensor:
    """The inverse of `mapped`."""
    return _projected(_adjugate(_matrix(transform)), points)


def _projected(matrix: Tensor, points: Tensor) -> Tensor:
    columns = _product(matrix, _homogeneous(points))
    return swapaxes(columns[..., :2, :] / columns[..., 2:, :], -1, -2)
