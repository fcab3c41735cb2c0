"""`cond` and `switch`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any, TypeVar

from mila import tree
from mila.graph import Tensor, TensorLike, Trace, public
from mila.graph.control import Branches, Inside
from mila.graph.control.selection import choose, shut_off_unless
from mila.graph.operators import Operators
from mila.graph.scope import scope
from mila.ops.arithmetic import clip
from mila.ops.control.attempts import NoBody, attempted, makes_nodes, one_value, padding_outside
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
        return reduce(
            lambda rest, number: where(index == number, values[number], rest), range(1, len(values)), values[0]
        )

    result = tree.map_structure(select, *results)
    return result


def _are_present(values: Sequence[Any]) -> bool:
    shapes = [None if x is None else x.shape if isinstance(x, Tensor) else tensor(x).shape for x in values]
    if any(shape != shapes[0] for shape in shapes):
        raise ValueError(f"All branches must give one shape, but got {' and '.join(map(str, shapes))}.")
    return shapes[0] is not None


def _as_node(index: Tensor, functions: Sequence[Callable[[], Any]]) -> Any:
    traces, results, paddings = [], [], []
    for function in functions:

        def trace_it(function: Callable[[], Any] = function) -> tuple[Trace, tuple[Inside, Any, list[Any]]]:
            trace = Inside()
            with trace.active():
                result = tree.map_structure(
                    lambda x: x if x is None or isinstance(x, int | float) else tensor(x), function()
                )
            found = [padding_outside(x, trace) if isinstance(x, Tensor) else None for x in tree.flatten(result)]
            return trace, (trace, result, found)

        trace, result, found = attempted([function], trace_it)
        traces.append(trace)
        results.append(result)
        paddings.append(found)

    present = tree.flatten(tree.map_structure(lambda *values: _are_present(values), *results))
    columns = [
        column for column, has in zip(zip(*map(tree.flatten, results), strict=True), present, strict=True) if has
    ]
    kinds = [_common_dtype(column) for column in columns]
    rows = []
    for number, trace in enumerate(traces):
        with trace.active():
            rows.append([tensor(column[number], dtype) for column, dtype in zip(columns, kinds, strict=True)])
    chosen = iter(choose(index, Branches(traces), rows))
    outputs = [next(chosen) if has else None for has in present]
    for y, column in zip(outputs, zip(*paddings, strict=True), strict=True):
        if y is not None:
            y.padding = next(filter(None, column), None)
    return tree.pack_sequence_as(results[0], outputs)


def _common_dtype(values: Sequence[Any]) -> str:
    assert scope.trace is not None
    return promoted(*(scope.trace.stand_in(x.spec) if isinstance(x, Tensor) else x for x in values))[0].dtype
