"""What the bodies of fused ops do along one axis."""

from mila.graph import Tensor, elementwise, primitives


def along(x: Tensor, kind: str, axis: int = -1) -> Tensor:
    return primitives.reduce_axes(x, kind, (axis % x.ndim,), keepdims=True)


def counting(length: int) -> Tensor:
    return elementwise.index(shape=(length,))


def shifted(x: Tensor, axis: int = -1) -> Tensor:
    """`x` less its maximum, which keeps `exp` finite and changes no softmax."""
    return x - primitives.stop_gradient(along(x, "max", axis)) if x.size else x
