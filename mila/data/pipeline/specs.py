"""The shapes and dtypes of elements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mila import dtypes, tree
from mila.data.pipeline.elements import as_leaf, leaves_up_to, shape_and_dtype
from mila.data.pipeline.stacking import padded_lengths


@dataclass(frozen=True, init=False)
class TensorSpec:
    """The shape and dtype of one part of an element. None stands for a length, or a whole shape, that varies."""

    shape: tuple[int | None, ...] | None
    dtype: str

    def __init__(self, shape: Sequence[int | None] | None, dtype: Any = "float32", name: str | None = None) -> None:
        has_rank = getattr(shape, "rank", 0) is not None  # A `TensorShape` may have none.
        object.__setattr__(self, "shape", tuple(shape) if shape is not None and has_rank else None)
        is_string = getattr(dtype, "name", dtype) in ("string", "str", "object", str, bytes, object)
        object.__setattr__(self, "dtype", "string" if is_string else np.dtype(_numpy(dtype)).name)


def _numpy(dtype: Any) -> Any:
    name = getattr(dtype, "name", dtype)
    return dtypes.NUMPY.get(name, name)


@dataclass(frozen=True)
class DatasetSpec:
    """A part that is a dataset itself, as a window is."""

    element_spec: Any


def spec_of(element: Any) -> Any:
    def of_leaf(leaf: Any) -> Any:
        if hasattr(type(leaf), "element_spec"):
            return DatasetSpec(leaf.element_spec)
        return None if leaf is None else TensorSpec(*shape_and_dtype(leaf))

    return tree.map_structure(of_leaf, element)


def reshaped(specs: Any, change: Callable[[tuple[int | None, ...]], Sequence[int | None]]) -> Any:
    def of_leaf(spec: Any) -> Any:
        return replace(spec, shape=change(spec.shape)) if getattr(spec, "shape", None) is not None else spec

    return tree.map_structure(of_leaf, specs)


def of_rows(specs: Any) -> Any:
    return reshaped(specs, lambda shape: shape[1:])


def first_length(specs: Any) -> int | None:
    lengths = (spec.shape[0] for spec in tree.flatten(specs) if getattr(spec, "shape", None))
    return next((length for length in lengths if length is not None), None)


def padded(specs: Any, shapes: Any) -> Any:
    def of_leaf(spec: TensorSpec, shape: Any) -> TensorSpec:
        return spec if shape is None else replace(spec, shape=padded_lengths(shape))

    leaves = map(of_leaf, tree.flatten(specs), leaves_up_to(specs, shapes, "`padded_shapes`"))
    return tree.pack_sequence_as(specs, leaves)


def common(specs: Sequence[Any]) -> Any:
    """What holds for all of these."""

    def of_leaves(first: Any, *others: Any) -> Any:
        if not isinstance(first, TensorSpec):
            return first
        shapes: list[Any] = [spec.shape for spec in (first, *others)]
        if None in shapes or len(set(map(len, shapes))) > 1:
            return replace(first, shape=None)
        by_axis = map(set, zip(*shapes, strict=True))
        return replace(first, shape=tuple(lengths.pop() if len(lengths) == 1 else None for lengths in by_axis))

    return tree.map_structure(of_leaves, *specs)


def following(output: Any, given: Any, given_specs: Any) -> Any:
    """The spec of a function's output. An axis varies if one of its place and length varies in the input."""
    pairs = zip(tree.flatten(spec_of(given)), tree.flatten(given_specs), strict=True)
    shapes = [(own.shape, spec.shape) for own, spec in pairs if isinstance(spec, TensorSpec)]
    varying = {(axis, n) for own, shape in shapes for axis, n in enumerate(own) if shape is None or shape[axis] is None}

    def opened(shape: tuple[int | None, ...]) -> list[int | None]:
        return [None if (axis, n) in varying else n for axis, n in enumerate(shape)]

    return reshaped(spec_of(output), opened)


def signature(specs: Any, types: Any, shapes: Any) -> Any:
    """What `from_generator` was told of its elements in either of two ways, or None."""
    if specs is not None:
        return tree.map_structure(lambda x: None if x is None else TensorSpec(x.shape, x.dtype), specs)
    if types is None:
        return None
    kinds = tree.flatten(types)
    each = [None] * len(kinds) if shapes is None else leaves_up_to(types, shapes, "`output_shapes`")
    return tree.pack_sequence_as(types, map(TensorSpec, each, kinds))


def conformed(value: Any, signature: Any) -> Any:
    """What a generator gave, as an element of this signature."""
    leaves = map(_conformed, leaves_up_to(signature, value, "the generator's element"), tree.flatten(signature))
    return tree.pack_sequence_as(signature, leaves)


def _conformed(value: Any, spec: TensorSpec | None) -> Any:
    if spec is None:
        return None
    given = np.asarray(as_leaf(value), object) if spec.dtype == "string" else np.asarray(value)
    with np.errstate(invalid="ignore"):
        array = given.copy() if spec.dtype == "string" else given.astype(_numpy(spec.dtype))
    if array.dtype.kind in "iu" and not np.array_equal(array, given):
        raise ValueError(
            f"The generator gave {given[array != given][0]}, which the {spec.dtype} of its signature cannot hold."
        )
    if spec.shape is not None:
        sizes = zip(spec.shape, array.shape, strict=False)
        if array.ndim != len(spec.shape) or any(wanted not in (None, size) for wanted, size in sizes):
            raise ValueError(f"The generator gave shape {array.shape}, but its signature has {spec.shape}.")
    return array[()]
