"""The steps of a stored function, what they may call, and their notation. docs/saving.md defines it."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from mila import registry, tree
from mila.graph.operators import PUBLIC_OPS, Operators
from mila.graph.tensor import Tensor
from mila.recording import RECORDABLE

ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or")
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
UNARY = ("neg", "abs", "invert")
_LARGEST_NUMBER, _LARGEST_POWER = 2**64, 64


@dataclass(frozen=True)
class Value:
    """A function's arguments are numbered first, and then the results of its steps."""

    number: int


@dataclass(frozen=True)
class Step:
    function: str
    args: Sequence[Any]
    kwargs: dict[str, Any]


class UnexpectedError(Exception):
    """The arguments are not those of this case."""


def _expect(found: Any, expected: Any) -> None:
    if found != expected:
        raise UnexpectedError(f"{found!r:.60} in place of {expected!r:.60}")


def outline(value: Any) -> str:
    """How an argument nests, and which of its leaves are None, True or False."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {outline(value[key])}" for key in sorted(value)) + "}"
    if tree.is_nested(value):
        return f"[{', '.join(map(outline, value))}]"
    return str(value) if value is None or isinstance(value, bool) else "*"


def _python_operator(name: str) -> Callable[..., Any]:
    """For tensors, and for sizes. A file must not have Python build a huge number or sequence."""
    function = getattr(operator, f"__{name}__")

    def apply(*operands: Any) -> Any:
        if name in COMPARISONS or any(isinstance(x, Operators) for x in operands):
            return function(*operands)
        numbers = [abs(x) for x in operands if isinstance(x, Real)]
        arrays = [x for x in operands if isinstance(x, np.ndarray)]
        if len(numbers) + len(arrays[:1]) < len(operands) or any(x > _LARGEST_NUMBER for x in numbers):
            raise ValueError(f"A stored function's `{name}` takes tensors or plain numbers, not {operands!r:.80}.")
        if name == "pow" and all(isinstance(x, int) for x in operands) and operands[1] > _LARGEST_POWER:
            raise ValueError(f"A stored function raises a size to the power of {operands[1]}.")
        return function(*operands)

    return apply


_PYTHON: dict[str, Callable[..., Any]] = {
    **{name: _python_operator(name) for name in (*ARITHMETIC, *COMPARISONS, *UNARY)},
    "getitem": operator.getitem,
    "len": len,
    "bool": bool,
    "outline": outline,
    "shape": lambda x: tuple(x.shape),
    "dtype": lambda x: x.dtype,
    "expect": _expect,
}


def _function_named(name: str) -> Callable[..., Any]:
    family, _, member = name.partition(".")
    found = {"python": _PYTHON, "ops": PUBLIC_OPS}.get(family, {}).get(member) or RECORDABLE.get(name)
    if found is None:
        raise ValueError(f"A stored function calls {name!r:.60}, which mila does not have.")
    return found


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """`tree.map_structure`, which also looks into slices."""

    def on_leaf(leaf: Any) -> Any:
        if isinstance(leaf, slice):
            return slice(*map(function, (leaf.start, leaf.stop, leaf.step)))
        return function(leaf)

    return tree.map_structure(on_leaf, value)


def run(steps: Sequence[Step], arguments: Sequence[Any], result: Any) -> Any:
    values = list(arguments)

    def resolved(value: Any) -> Any:
        return mapped(lambda leaf: values[leaf.number] if isinstance(leaf, Value) else leaf, value)

    for step in steps:
        values.append(_function_named(step.function)(*resolved(step.args), **resolved(step.kwargs)))
    return resolved(result)


def encode(value: Any) -> Any:
    """As JSON, in which each object has one key, its kind."""
    if isinstance(value, Value):
        return {"value": value.number}
    if isinstance(value, Step):
        return [value.function, encode(list(value.args)), encode(value.kwargs)]
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": encode(list(value))}
    if isinstance(value, dict):
        return {"dict": [encode(list(pair)) for pair in value.items()]}
    if isinstance(value, slice):
        return {"slice": encode([value.start, value.stop, value.step])}
    if isinstance(value, np.generic | np.ndarray | Operators):
        array = np.asarray(value)
        kind = "tensor" if isinstance(value, Operators) else "array" if isinstance(value, np.ndarray) else "scalar"
        return {kind: [array.dtype.name, list(array.shape), array.ravel().tolist()]}
    if isinstance(value, type | np.dtype):
        return np.dtype(value).name
    return value if isinstance(value, bool | int | float | str | None) else {"object": registry.serialize(value)}


def decode(data: Any) -> Any:
    match data:
        case list():
            return [decode(item) for item in data]
        case {"value": int(number)}:
            return Value(number)
        case {"tuple": list(items)}:
            return tuple(decode(items))
        case {"dict": list(pairs)}:
            return dict(decode(pairs))
        case {"slice": list(bounds)}:
            return slice(*decode(bounds))
        case {"array": [str(dtype), shape, values]} if np.dtype(dtype).kind not in "OSU":
            return np.array(values, dtype).reshape(shape)
        case {"scalar": description}:
            return decode({"array": description})[()]
        case {"tensor": description}:
            return Tensor.of(decode({"array": description}))
        case {"object": config}:
            return registry.deserialize(config)
        case dict():
            raise ValueError(f"A stored function holds {data!r:.60}, which is not a value.")
    return data


def decode_step(data: Any) -> Step:
    name, args, kwargs = data
    _function_named(name)
    return Step(name, decode(args), decode(kwargs))
