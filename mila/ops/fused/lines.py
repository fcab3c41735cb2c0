"""What the bodies of fused ops do along one axis."""

from mila.graph import Tensor, as_shape, elementwise, primitives


def along(x: Tensor, kind: str, axis: int = -1) -> Tensor:
    axis %= x.ndim
    return as_shape(primitives.reduce_axes(x, kind, (axis,)), (*x.shape[:axis], 1, *x.shape[axis + 1 :]))


def counting(length: int) -> Tensor:
    return elementwise.index(shape=(length,))


def shifted(x: Tensor, axis: int = -1) -> Tensor:
    """`x` less its maximum, which keeps `exp` finite and changes no softmax."""
    return x - primitives.stop_gradient(along(x, "max", axis)) if x.size else x
