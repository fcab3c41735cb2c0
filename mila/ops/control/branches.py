"""`cond` and `switch`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any, NamedTuple, TypeVar

from mila import tree
from mila.graph import Tensor, TensorLike, Trace, public
from mila.graph.control import Branches, Inside
from mila.graph.control.selection import choose, shut_off_unless
from mila.graph.operators import Operators
from mila.graph.padding import Padding
from mila.graph.scope import scope
from mila.ops.arithmetic import clip
from mila.ops.control.attempts import NoBody, attempted, makes_nodes, one_value, padding_outside
from mila.ops.core import shape
from mila.ops.logic import where
from mila.ops.operands import promoted, tensor

T = TypeVar("T")


@public
def cond(pred: TensorLike, true_fn: Callable[[], T], false_fn: Callable[[], T]) -> T:
    """The result of `true_fn()` if `pred` holds, else of `false_fn()`. Only that one's writes and gradients count."""
    holds = one_value(pred)
    if holds.trace is None:
        return true_fn() if holds else false_fn()
    return _one_of(where(tensor(holds, "bool"), 0, 1), [true_fn, false_fn])


@public
def switch(index: int | Operators, branches: Sequence[Callable[..., T]], *operands: object) -> T:
    """The result of `branches[index](*operands)`. An index outside them means the nearest."""
    if not branches:
        raise ValueError("`switch` needs at least one branch.")
    number, last = one_value(index), len(branches) - 1
    if number.trace is None:
        return branches[min(max(int(number), 0), last)](*operands)
    return _one_of(tensor(clip(number, 0, last), "int32"), [partial(branch, *operands) for branch in branches])


def _one_of(index: Tensor, functions: Sequence[Callable[[], T]]) -> T:
    result: T
    if makes_nodes():
        with suppress(NoBody):
            result = _as_node(index, functions)
            return result
    results = [shut_off_unless(index == number, function) for number, function in enumerate(functions)]

    def select(*values: Any) -> Any:
        if not _are_present(values):
            return None
        chosen, *others = values
        for number, value in enumerate(others, 1):
            chosen = where(index == number, value, chosen)
        return chosen

    result = tree.map_structure(select, *results)
    return result


def _are_present(values: Sequence[Any]) -> bool:
    """Whether the branches give values in one place of their results, and not None."""
    shapes = [None if x is None else shape(x) for x in values]
    if any(other != shapes[0] for other in shapes):
        raise ValueError(f"All branches must give one shape, but got {' and '.join(map(str, shapes))}.")
    return shapes[0] is not None


class _Branch(NamedTuple):
    trace: Inside
    result: Any
    paddings: list[Padding | None]
    """One for each leaf of the result."""


def _traced(function: Callable[[], Any]) -> tuple[Trace, _Branch]:
    """Python's numbers stay as they are, to take the dtype of the other branches' results."""
    trace = Inside()
    with trace.active():
        result = tree.map_structure(lambda x: x if isinstance(x, int | float | None) else tensor(x), function())
    paddings = [padding_outside(x, trace) if isinstance(x, Tensor) else None for x in tree.flatten(result)]
    return trace, _Branch(trace, result, paddings)


def _as_node(index: Tensor, functions: Sequence[Callable[[], Any]]) -> Any:
    branches = [attempted([function], partial(_traced, function)) for function in functions]
    results = [branch.result for branch in branches]
    present = tree.flatten(tree.map_structure(lambda *values: _are_present(values), *results))
    rows = [list(compress(tree.flatten(result), present)) for result in results]
    dtypes = [_common_dtype(column) for column in zip(*rows, strict=True)]
    for branch, row in zip(branches, rows, strict=True):
        with branch.trace.active():
            row[:] = map(tensor, row, dtypes)
    chosen = iter(choose(index, Branches([branch.trace for branch in branches]), rows))
    outputs = [next(chosen) if is_present else None for is_present in present]
    for place, y in enumerate(outputs):
        if y is not None:
            y.padding = next(filter(None, (branch.paddings[place] for branch in branches)), None)
    return tree.pack_sequence_as(results[0], outputs)


def _common_dtype(values: Sequence[Any]) -> str:
    assert scope.trace is not None
    return promoted(*(scope.trace.stand_in(x.spec) if isinstance(x, Tensor) else x for x in values))[0].dtype
