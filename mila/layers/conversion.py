"""What a layer is given, as tensors of its dtype."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mila import dtypes, tree
from mila.graph import Tensor, Variable, host_array, primitives, rounding
from mila.graph.operators import Number, Operators
from mila.graph.text import Text, is_text
from mila.layers import tf_data
from mila.layers.symbolic import KerasTensor
from mila.registry import is_own

if TYPE_CHECKING:
    from mila.layers.layer import Layer


def float_dtype_of(layer: Layer) -> str | None:
    """What it casts floats to. One that computes in integers casts none."""
    dtype = layer.compute_dtype
    return dtype if dtypes.is_float(dtype) else None


def converted(
    layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any], float_dtype: str | None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments as the layer's `call` takes them. The first may also come as nested lists of numbers."""
    if not layer._convert_input_args:
        if not (layer.reads_text or is_own(type(layer).call)):  # As for KerasHub's tokenizers, which know only lists.
            args, kwargs = tree.map_structure(_text_as_lists, (args, kwargs))
    elif not all(_is_ready(x, float_dtype) for x in (*args, *kwargs.values())):
        args = (stacked(args[0]), *args[1:]) if args else ()
        args, kwargs = to_tensors((args, kwargs), float_dtype, layer.autocast)
    return args, kwargs


def _text_as_lists(x: object) -> object:
    return x.tolist() if isinstance(x, np.ndarray) and is_text(x) else x


def _is_ready(x: object, float_dtype: str | None) -> bool:
    if isinstance(x, Tensor):
        return x.dtype == float_dtype or not dtypes.is_float(x.dtype)
    return x is None or isinstance(x, bool)


def is_host_data(x: object) -> bool:
    """Whether it is an array, a list or the like, rather than a tensor or something that stands in for one."""
    return not (isinstance(x, Operators | Text) or tf_data.is_stand_in(x))


def stacked(value: Any) -> Any:
    """Nested lists of Python numbers or strings as one array, and anything else as it is."""
    if not isinstance(value, list | tuple) or not (leaves := tree.flatten(value)):
        return value
    if is_text(value) and all(isinstance(leaf, str | bytes) for leaf in leaves):
        return np.asarray(value, object)
    return np.asarray(value) if all(isinstance(leaf, int | float) for leaf in leaves) else value


def to_tensors(structure: Any, float_dtype: str | None, autocast: bool = True) -> Any:
    """Converts arrays and variables, and casts floats. Masks and text stay, and a value passed twice stays one."""
    tensors = {id(leaf): leaf for leaf in tree.flatten(structure)}
    for key, leaf in tensors.items():
        if hasattr(leaf, "__array__") and not isinstance(leaf, KerasTensor | Number | Text):
            x = leaf if isinstance(leaf, Tensor | Variable) else np.asarray(leaf)
            casts = dtypes.is_float(_dtype_name(x)) and (autocast or _dtype_name(x) == float_dtype)
            tensors[key] = x if is_text(x) else to_tensor(x, float_dtype if casts else None)
    return tree.map_structure(lambda leaf: tensors[id(leaf)], structure)


def _dtype_name(x: Any) -> str:
    return str(getattr(x.dtype, "name", x.dtype))


def to_tensor(x: Any, dtype: str | None) -> Tensor:
    """A cast that the user did not write. Ids and float64 layers can still get at the values that it rounds."""
    if isinstance(x, Variable):
        x = x.value
    if not isinstance(x, Tensor):
        return _from_host(x, dtype)
    if dtype is None or dtype == x.dtype:
        return x
    if dtype == "float64":
        return keeping_mask(x, primitives.as_dtype(rounding.exact(x), dtype))
    return keeping_mask(x, rounding.undoable(x, primitives.as_dtype(x, dtype)))


def _from_host(x: Any, dtype: str | None) -> Tensor:
    array = np.asarray(x)
    tensor = Tensor.of(host_array(x, dtype))
    if dtypes.is_float(tensor.dtype) and array.dtype.name in dtypes.NUMPY and array.dtype.name != tensor.dtype:
        tensor.unrounded = partial(Tensor.of, array.copy())
    return tensor


def keeping_mask(original: Tensor, changed: Tensor) -> Tensor:
    """For a cast, or a last axis of size 1 that comes or goes."""
    changed.padding = original.padding
    return changed
