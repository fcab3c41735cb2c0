"""The arguments of a layer's `call`: their conversion, and the shapes and masks that other methods get from them."""

import inspect
from collections.abc import Callable, Container
from functools import lru_cache, partial
from typing import Any

import numpy as np

from mila import dtypes, tree
from mila.graph import primitives, rounding
from mila.graph.arrays import host_array
from mila.graph.padding import Padding
from mila.graph.tensor import Tensor
from mila.graph.variable import Variable
from mila.layers.symbolic import KerasTensor, known_shape
from mila.ops.masking import declared_mask, with_padding


def named_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameters after the first, but for `*args` and `**kwargs`."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


parameters_of = lru_cache(maxsize=1024)(named_parameters)
"""Those of an unbound method."""


class Arguments:
    """What one call passes to `method`, which can be read and set by parameter name."""

    def __init__(self, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.parameters = parameters_of(method)
        self.args, self.kwargs = list(args), dict(kwargs)
        self._positional = [name for name, p in self.parameters.items() if p.kind is not p.KEYWORD_ONLY][: len(args)]

    @property
    def named(self) -> dict[str, Any]:
        by_keyword = {name: self.kwargs[name] for name in (*self.parameters, *self.kwargs) if name in self.kwargs}
        return dict(zip(self._positional, self.args, strict=False)) | by_keyword

    @property
    def first(self) -> Any:
        return self.args[0] if self.args else next(iter(self.named.values()), None)

    def fill(self, name: str, value: Any) -> None:
        """Passes `value`, if there is such a parameter and the caller left it out or passed None."""
        if name in self.parameters and value is not None and self.named.get(name) is None:
            if name in self._positional:
                self.args[self._positional.index(name)] = value
            else:
                self.kwargs[name] = value

    def settle_training(self, inherited: Any) -> Any:
        """The caller's `training`, else the enclosing layer's, else the default. It is passed if `call` takes it."""
        parameter = self.parameters.get("training")
        training = self.named.get("training") if parameter else self.kwargs.pop("training", None)
        training = inherited if training is None else training
        if training is None and parameter and not _is_required(parameter):
            training = parameter.default
        self.fill("training", training)
        return training

    def shapes(self, asked: Container[str] = ()) -> dict[str, Any]:
        """The shapes of the first argument and of other tensors, under the keys `<name>_shape`. Masks only if asked."""
        (first, inputs), *others = self.named.items() or [("input", self.first)]
        others = [(name, x) for name, x in others if not name.endswith("mask") or f"{name}_shape" in asked]
        tensors = [(name, x) for name, x in others if _holds_tensors(x)]
        return {f"{name}_shape": shapes_of(x) for name, x in [(first, inputs), *tensors]}


def _holds_tensors(structure: Any) -> bool:
    return any(isinstance(leaf, Tensor | KerasTensor) for leaf in tree.flatten(structure))


def masks_of(structure: Any) -> Any:
    return tree.map_structure(lambda x: x._keras_mask if isinstance(x, Tensor) else None, structure)


def shapes_of(structure: Any) -> Any:
    return tree.map_structure(lambda x: known_shape(x) if hasattr(x, "shape") else None, structure)


def map_shapes(function: Callable[[tuple[Any, ...]], Any], shapes: Any) -> Any:
    """Like `tree.map_structure`, where the leaves are whole shapes, be they tuples or lists."""
    if isinstance(shapes, dict):
        return {key: map_shapes(function, item) for key, item in shapes.items()}
    if not tree.is_nested(shapes):
        return shapes
    if any(map(tree.is_nested, shapes)):
        return (list if isinstance(shapes, list) else tuple)(map_shapes(function, item) for item in shapes)
    return function(tuple(shapes))


def call_with_shapes(method: Any, shapes: dict[str, Any]) -> Any:
    """Calls `build` or `compute_output_shape` with the shapes that it names. Its first parameter may have any name."""
    parameters = parameters_of(method.__func__)
    first, *others = parameters or [""]
    named = {name: shapes.get(name) for name in others if name in shapes or _is_required(parameters[name])}
    return method(shapes.get(first, next(iter(shapes.values()))), **named)


def _is_required(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty


def stacked(value: Any) -> Any:
    """Nested lists of Python numbers as one array, and anything else as it is."""
    leaves = tree.flatten(value) if isinstance(value, list | tuple) else []
    return np.asarray(value) if leaves and all(isinstance(leaf, int | float) for leaf in leaves) else value


def to_tensors(structure: Any, float_dtype: str | None, autocast: bool = True) -> Any:
    """Converts arrays and variables, and casts floats. Masks stay on, and a value passed twice is still one value."""
    converted = {id(leaf): leaf for leaf in tree.flatten(structure)}
    for key, leaf in converted.items():
        if hasattr(leaf, "__array__") and not isinstance(leaf, KerasTensor):
            x = leaf if isinstance(leaf, Tensor | Variable) else np.asarray(leaf)
            casts = dtypes.is_float(_dtype_name(x)) and (autocast or _dtype_name(x) == float_dtype)
            converted[key] = to_tensor(x, float_dtype if casts else None)
    return tree.map_structure(lambda leaf: converted[id(leaf)], structure)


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


def with_mask(x: Any, mask: Any) -> Any:
    """An alias of `x` that declares this mask."""
    if not isinstance(x, Tensor) or declared_mask(x) is mask:
        return x
    return with_padding(x, None if mask is None else Padding.of(x, to_tensor(mask, None)))
