"""From the arguments that users pass to the tensors, dtypes, shapes and axes that primitives take."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import NDArray

from mila import config, dtypes, tree
from mila.backend.core import Ints
from mila.graph import Tensor, TensorLike, Variable, elementwise, host_array, primitives, rounding
from mila.graph.operators import Number
from mila.graph.tensor import NoValueError

ShapeLike: TypeAlias = SupportsIndex | Iterable[SupportsIndex]
"""An integer, or a sequence or array of them."""
Axes: TypeAlias = int | Sequence[int] | None

LARGEST_HALF = 65504
"""Of float16."""


def tensor(x: TensorLike, dtype: dtypes.DTypeLike = None) -> Tensor:
    if isinstance(x, Tensor):
        dtype = x.dtype if dtype is None else dtypes.standardize(dtype)
        if x.unrounded and dtypes.is_integer(dtype):  # A layer's automatic cast must not round ids.
            x = rounding.exact(x)
        return primitives.as_dtype(x, dtype)
    if isinstance(x, Variable):
        return x.value if dtype is None else tensor(x.operand(), dtype)
    if isinstance(x, Number):
        return tensor(x.exact, x.dtype if dtype is None else dtype)
    if isinstance(x, list | tuple) and any(isinstance(leaf, Tensor | Variable | Number) for leaf in tree.flatten(x)):
        items = promoted(*x) if dtype is None else [tensor(item, dtype) for item in x]
        return primitives.concatenate(*(primitives.as_shape(item, (1, *item.shape)) for item in items), axis=0)
    with np.errstate(over="ignore"):
        return Tensor.of(host_array(x, dtype))


def promoted(*values: TensorLike, floating: bool = False) -> list[Tensor]:
    """Tensors of one dtype, which is a float if `floating`. A Python number takes the others' dtype if it can."""
    kinds = {x.dtype if isinstance(x, Tensor) else "" for x in values if not _is_ordinary_number(x)}
    if len(kinds) == 1 and dtypes.is_float(kind := kinds.pop()):  # By far the most common, and needs no checks.
        return [x if isinstance(x, Tensor) else elementwise.scalar(x, kind) for x in values]  # type: ignore[arg-type]
    if any(isinstance(x, Number) for x in values):
        examples = promoted(*(x.example if isinstance(x, Number) else x for x in values), floating=floating)
        return [tensor(x, y.dtype) if isinstance(x, Number) else y for x, y in zip(values, examples, strict=True)]
    operands = [x if isinstance(x, int | float) else tensor(x) for x in values]
    dtype = dtypes.promote("bool", *(x.dtype for x in operands if isinstance(x, Tensor)))
    if not dtypes.is_float(dtype):
        if floating or any(isinstance(x, float) for x in operands):
            dtype = config.floatx()
        else:
            dtype = _holding(dtype, [x for x in operands if type(x) is int])
    is_wide = dtype == "float64"  # Then arrays must not pass through `floatx` on their way.
    return [tensor(x, dtype) for x in (values if is_wide else operands)]


def _is_ordinary_number(x: object) -> bool:
    """Whether it is a Python number that no float overflows on."""
    return (type(x) is float or type(x) is int) and -LARGEST_HALF <= x <= LARGEST_HALF


def _holding(dtype: str, integers: list[int]) -> str:
    """`dtype`, or a wider one if these do not fit in it."""
    for value in integers:
        if dtype == "bool" or not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
            dtype = dtypes.promote(dtype, "int32" if -(2**31) <= value < 2**31 else "int64")
    return dtype


def floats(x: TensorLike) -> Tensor:
    """A tensor of its own float dtype, or else of `floatx`."""
    return promoted(x, floating=True)[0]


def whole(*values: TensorLike) -> list[Tensor]:
    """`promoted`, for an op on integers. Floats must hold whole numbers, as for ids."""
    operands = [x if isinstance(x, int | Number) else tensor(x) for x in values]
    unfloated = (primitives.as_ids(x) if isinstance(x, Tensor) and dtypes.is_float(x.dtype) else x for x in operands)
    return promoted(*unfloated)


def numeric(x: Tensor) -> Tensor:
    """Booleans as int32, for an op that counts with them."""
    return tensor(x, "int32") if x.dtype == "bool" else x


def known(name: str, x: Tensor, remedy: str) -> NDArray[Any]:
    """The values that decide the shape of an op's result."""
    try:
        return x.numpy()
    except NoValueError:
        raise TypeError(
            f"The shape that `{name}` gives depends on values, which a traced function or a symbolic tensor does not "
            f"have. {remedy}."
        ) from None


def widened(x: Tensor) -> Tensor:
    """In float32 if it has 16 bits, for a formula that should be rounded only once."""
    return primitives.as_dtype(x, dtypes.accumulator(x.dtype))


def dtype_or_floatx(dtype: dtypes.DTypeLike) -> str:
    return config.floatx() if dtype is None else dtypes.standardize(dtype)


def has_items(value: object) -> TypeGuard[Iterable[Any]]:
    """An array or a tensor without axes claims to be iterable, but is one number."""
    return isinstance(value, Iterable) and getattr(value, "shape", None) != ()


def integers(values: ShapeLike) -> Ints:
    """Sizes, axes or offsets as Python integers."""
    items: tuple[Any, ...] = tuple(values) if has_items(values) else (values,)
    if any(item is None for item in items):
        raise TypeError(f"Expected integers, but got {values!r}. In a new shape, write -1 for a size that is unknown.")
    try:
        # `operator.index` would strip a stand-in size of what it knows.
        return tuple(
            item if isinstance(item, int) and type(item) is not bool else operator.index(item) for item in items
        )
    except TypeError as error:
        raise TypeError(f"Expected integers that are known now, but got {values!r}. {error}") from None


def lengths(shape: ShapeLike) -> Ints:
    result = integers(shape)
    if any(length < 0 for length in result):
        raise ValueError(f"A shape cannot have a negative length, but got {result}.")
    return result


def one_axis(axis: int, ndim: int) -> int:
    if not -ndim <= operator.index(axis) < ndim:
        raise ValueError(f"A tensor of rank {ndim} has no axis {axis}. Use an axis in [{-ndim}, {ndim}).")
    return operator.index(axis) % ndim


def many_axes(axis: Axes, ndim: int) -> Ints:
    """Distinct axes, counted from 0. None means all."""
    axes = tuple(range(ndim)) if axis is None else tuple(one_axis(each, ndim) for each in integers(axis))
    if len(set(axes)) != len(axes):
        raise ValueError(f"Each axis may be named once, but got axis={axis}.")
    return axes


def with_rank(shape: Ints, ndim: int) -> Ints:
    """With as many leading ones as broadcasting to `ndim` axes would add."""
    return (1,) * (ndim - len(shape)) + shape


def along(x: TensorLike, axis: int | None) -> tuple[Tensor, int]:
    """A tensor and one of its axes. None means the only axis of the flattened tensor."""
    x = tensor(x)
    if axis is None:
        return primitives.as_shape(x, (x.size,)), 0
    axes = many_axes(axis, x.ndim)
    if len(axes) != 1:
        raise ValueError(f"Expected one axis, but got axis={axis}.")
    return x, axes[0]
