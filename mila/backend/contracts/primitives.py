"""The primitives. They take every dtype that makes sense for them, float64 included, and have no `backward`."""

from mila import dtypes
from mila.backend.core import Ints, Spec
from mila.backend.core.contract import contract, like, require
from mila.backend.core.faults import Bounds
from mila.backend.regions import Region


def broadcast_shapes(*shapes: Ints) -> Ints:
    """As NumPy's, but it passes on the lengths that it is given, which may stand for unknown ones."""
    longest: Ints = max(shapes, key=len, default=())
    whole = list(longest)
    for shape in shapes:
        if shape is longest:
            continue
        for axis, length in enumerate(shape, len(whole) - len(shape)):
            if length != 1 and whole[axis] == 1:
                whole[axis] = length
            elif length not in (1, whole[axis]):
                raise ValueError(f"Cannot broadcast shapes {' and '.join(map(str, filter(None, shapes)))} together.")
    return tuple(whole)


@contract()
def region(
    *inputs: Spec, region: Region, outputs: tuple[Spec, ...], continued: tuple[int | None, ...]
) -> tuple[Spec, ...]:
    """Runs a region. `continued` gives for each output the input, if any, that holds what is not stored here."""
    return outputs


@contract()
def reduce(x: Spec, *, kind: str, start: int, stop: int) -> Spec:
    """The `sum`, `prod`, `max`, `min`, `mean` or `variance` over the adjacent axes from `start` up to `stop`."""
    require(kind not in ("max", "min") or x.around(start, stop)[1], f"Cannot take the {kind} of an empty axis of {x}.")
    return Spec(x.shape[:start] + x.shape[stop:], x.dtype)


@contract()
def argmax(x: Spec, *, axis: int) -> Spec:
    """The position of the first largest element, or of the first NaN."""
    require(x.shape[axis], f"Cannot take the argmax of an empty axis of {x}.")
    return Spec(x.shape[:axis] + x.shape[axis + 1 :], "int32")


@contract()
def sum_of_squares(*tensors: Spec) -> Spec:
    """The sum of the squares of all elements of float32 tensors."""
    return Spec((), "float32")


@contract(checks=True)
def check(*tensors: Spec, bounds: tuple[Bounds, ...]) -> Spec:
    """Reports the fault of any one element that lies outside its float32 tensor's bounds. The output means nothing."""
    assert len(tensors) == len(bounds)
    assert all(x.dtype == "float32" for x in tensors)
    return Spec((), "bool")


@contract()
def cumsum(x: Spec, *, axis: int) -> Spec:
    return like(x)


@contract()
def cumprod(x: Spec, *, axis: int) -> Spec:
    """Multiplies strictly in order: a part of a line could overflow where the running product does not."""
    return like(x)


@contract()
def argsort(x: Spec) -> Spec:
    """The stable ascending order along the last axis. NaN sorts last."""
    return like(x, "int32")


@contract(accumulates=("out",))
def matmul(a: Spec, b: Spec, *, transpose_a: bool, transpose_b: bool) -> Spec:
    """(..., M, K) @ (..., K, N), with equal leading axes."""
    rows, depth = reversed(a.shape[-2:]) if transpose_a else a.shape[-2:]
    other_depth, cols = reversed(b.shape[-2:]) if transpose_b else b.shape[-2:]
    require(depth == other_depth, f"Cannot multiply shapes {a.shape} and {b.shape}: {depth} is not {other_depth}.")
    assert a.dtype == b.dtype
    assert a.shape[:-2] == b.shape[:-2]
    return Spec((*a.shape[:-2], rows, cols), a.dtype)


@contract(checks=True)
def gather(x: Spec, indices: Spec, *, axis: int, what: str, advice: str) -> Spec:
    """Picks slices along an axis by int32 indices. One outside the axis is a fault, told with `what` and `advice`."""
    assert indices.dtype == "int32"
    return Spec(x.shape[:axis] + indices.shape + x.shape[axis + 1 :], x.dtype)


@contract(accumulates=("out",))
def scatter_add(updates: Spec, indices: Spec, *, axis: int, length: int, dtype: str) -> Spec:
    """The adjoint of `gather`: sums slices into an axis of `length`, in a fixed order, skipping bad indices."""
    assert updates.shape[axis : axis + indices.ndim] == indices.shape
    return Spec((*updates.shape[:axis], length, *updates.shape[axis + indices.ndim :]), dtype)


@contract(updates=lambda _: [0], checks=True, stops_on_fault=True)
def scatter(x: Spec, updates: Spec, indices: Spec, *, axis: int) -> Spec:
    """`x` with the slices at distinct `indices` replaced."""
    expected = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    require(updates.shape == expected, f"Expected updates of shape {expected}, but got {updates.shape}.")
    assert updates.dtype == x.dtype
    return like(x)


@contract()
def copy(x: Spec) -> Spec:
    return like(x)


@contract()
def reinterpret(x: Spec, *, dtype: str) -> Spec:
    """The same bytes as another dtype. If that has another size, the last axis changes its length."""
    if dtypes.ITEMSIZE[dtype] == x.itemsize:
        return like(x, dtype)
    require(x.ndim, f"Cannot view a scalar of {x.dtype} as {dtype}, which has another size.")
    length, rest = divmod(x.shape[-1] * x.itemsize, dtypes.ITEMSIZE[dtype])
    require(not rest, f"Cannot view {x} as {dtype}: the bytes of its last axis do not divide into such elements.")
    return Spec((*x.shape[:-1], length), dtype)


@contract()
def transpose(x: Spec, *, axes: Ints) -> Spec:
    require(sorted(axes) == list(range(x.ndim)), f"{axes} is no order of the axes of shape {x.shape}.")
    return Spec(tuple(x.shape[axis] for axis in axes), x.dtype)


@contract()
def window(x: Spec, *, starts: Ints, steps: Ints, shape: Ints) -> Spec:
    """A slice with static bounds: `out[i] = x[starts + steps * i]`."""
    return Spec(shape, x.dtype)


@contract()
def pad(x: Spec, *, starts: Ints, steps: Ints, shape: Ints) -> Spec:
    """The adjoint of `window`: zeros of `shape`, with `out[starts + steps * i] = x[i]`."""
    return Spec(shape, x.dtype)


@contract()
def concatenate(*parts: Spec, axis: int) -> Spec:
    others = [part.shape[:axis] + part.shape[axis + 1 :] for part in parts]
    fit = others.count(others[0]) == len(others)
    require(fit, f"Cannot concatenate shapes {[part.shape for part in parts]} along axis {axis}.")
    first = parts[0]
    return Spec((*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :]), first.dtype)


@contract()
def split(x: Spec, *, axis: int, sizes: Ints) -> tuple[Spec, ...]:
    require(sum(sizes) == x.shape[axis], f"Cannot split axis {axis} of shape {x.shape} into sizes {sizes}.")
    return tuple(Spec((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype) for size in sizes)


@contract()
def next_batch(cursor: Spec, order: Spec, *arrays: Spec, rows: int) -> tuple[Spec, ...]:
    """`array[order[cursor : cursor + rows]]` of each array. It also advances the int32 `cursor` in place."""
    assert cursor.dtype == order.dtype == "int32"
    return tuple(Spec((rows, *array.shape[1:]), array.dtype) for array in arrays)


def require_floats(operation: str, first: Spec, *others: Spec | None) -> None:
    found = [spec.dtype for spec in (first, *others) if spec is not None]
    if not dtypes.is_float(first.dtype) or len(set(found)) > 1:
        listed = " and ".join(found)
        raise ValueError(f"{operation} needs inputs of one float dtype, but got {listed}. Cast them with `ops.cast`.")
