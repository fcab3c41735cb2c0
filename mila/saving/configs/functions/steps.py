"""The steps of a stored function, what they may call, and their notation. See docs/file-format.md."""

import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from mila import registry, tree
from mila.graph import PUBLIC_OPS
from mila.graph.operators import Operators
from mila.registry.recording import RECORDABLE
from mila.saving import limits
from mila.saving.configs import values

ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
)
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
UNARY = ("neg", "abs", "invert")
_LARGEST_NUMBER, _LARGEST_POWER = 2**64, 64


@dataclass(frozen=True)
class Value:
    """A function's arguments are numbered first, and then the results of its steps."""

    number: int


@dataclass(frozen=True)
class StoredStep:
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
        numbers: list[Any] = [abs(x) for x in operands if isinstance(x, Real)]
        arrays = [x for x in operands if isinstance(x, np.ndarray)]
        is_plain = len(numbers) + len(arrays) == len(operands) and len(arrays) <= 1  # Two could broadcast.
        if not is_plain or any(x > _LARGEST_NUMBER for x in numbers):
            raise ValueError(f"A stored function's `{name}` takes tensors or plain numbers, not {operands!r:.80}.")
        if name in ("pow", "lshift") and all(isinstance(x, int) for x in operands) and operands[1] > _LARGEST_POWER:
            raise ValueError(f"A stored function raises a number to the power of {operands[1]}.")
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


def run(steps: Sequence[StoredStep], arguments: Sequence[Any], result: Any) -> Any:
    known = list(arguments)

    def resolved(value: Any) -> Any:
        return mapped(lambda leaf: known[leaf.number] if isinstance(leaf, Value) else leaf, value)

    for step in steps:
        function, args, kwargs = _function_named(step.function), resolved(step.args), resolved(step.kwargs)
        if registry.is_reading_file() and step.function.startswith("ops."):
            limits.check_sizes(inspect.signature(function).bind(*args, **kwargs).arguments)
        known.append(function(*args, **kwargs))
    return resolved(result)


def encode(value: Any) -> Any:
    return values.encode(value, _encode_other)


def _encode_other(value: Any) -> Any:
    if isinstance(value, Value):
        return {"value": value.number}
    if isinstance(value, StoredStep):
        return [value.function, encode(list(value.args)), encode(value.kwargs)]
    if isinstance(value, np.ndarray | Operators):
        return values.inline(value)
    return np.dtype(value).name if isinstance(value, type | np.dtype) else {"object": registry.serialize(value)}


def decode(data: Any) -> Any:
    return values.decode(data, lambda kind, item: Value(item) if kind == "value" else registry.deserialize(item))


def decode_step(data: Any) -> StoredStep:
    name, args, kwargs = data
    _function_named(name)
    return StoredStep(name, decode(args), decode(kwargs))
