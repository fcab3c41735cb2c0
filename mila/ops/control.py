"""Branches and loops. In a traced function a branch runs both sides and selects, and a loop is unrolled."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from mila import tree
from mila.graph import Tensor, TensorLike
from mila.graph.branches import traced_branch
from mila.graph.operators import Operators
from mila.ops.joining import stack, unstack
from mila.ops.logic import where
from mila.ops.operands import integers, tensor
from mila.ops.shapes import reshape

__all__ = ["cond", "fori_loop", "map", "scan", "switch", "vectorized_map", "while_loop"]

T = TypeVar("T")
X = TypeVar("X")
Y = TypeVar("Y")
"""Each stands for a tensor or a nest of them."""


def _decision(pred: TensorLike) -> bool | Tensor:
    """A Python boolean, unless only the program will know."""
    pred = tensor(pred)
    if pred.size != 1:
        raise ValueError(f"A condition must be one value, but got shape {pred.shape}. For many, use `ops.where`.")
    known = pred if pred.trace is None else pred.trace.evaluate(pred)
    return reshape(tensor(pred, "bool"), ()) if known is None else bool(known)


def cond(pred: TensorLike, true_fn: Callable[[], T], false_fn: Callable[[], T]) -> T:
    """The result of `true_fn()` if `pred` holds, else of `false_fn()`. Only that one's writes and gradients count."""
    chosen = _decision(pred)
    if isinstance(chosen, bool):
        return true_fn() if chosen else false_fn()

    def select(a: TensorLike | None, b: TensorLike | None) -> Tensor | None:
        if a is None and b is None:
            return None
        shapes = [None if x is None else tensor(x).shape for x in (a, b)]
        if shapes[0] != shapes[1]:
            raise ValueError(f"Both branches of `cond` must give one shape, but got {shapes[0]} and {shapes[1]}.")
        return where(chosen, a, b)

    selected: T = tree.map_structure(select, traced_branch(true_fn, chosen), traced_branch(false_fn, ~chosen))
    return selected


def switch(index: int | Operators, branches: Sequence[Callable[..., T]], *operands: object) -> T:
    """The result of `branches[index](*operands)`. An index outside them means the nearest."""
    first, *others = branches
    if not others:
        return first(*operands)
    return cond(index <= 0, lambda: first(*operands), lambda: switch(index - 1, others, *operands))


def while_loop(
    cond: Callable[..., TensorLike],
    body: Callable[..., object],
    loop_vars: object,
    maximum_iterations: int | None = None,
) -> Any:
    """Applies `body` to `loop_vars` while `cond` holds. If that depends on a trace's inputs, give a maximum."""
    several = isinstance(loop_vars, list | tuple)

    def advance() -> tuple[Any, ...]:
        result = body(*state)
        return tuple(result) if several and isinstance(result, list | tuple) else (result,)

    def stay() -> tuple[Any, ...]:
        return state

    state = tuple(loop_vars) if isinstance(loop_vars, list | tuple) else (loop_vars,)
    for _ in itertools.count() if maximum_iterations is None else range(maximum_iterations):
        going = _decision(cond(*state))
        if going is False:
            break
        if going is not True and maximum_iterations is None:
            raise ValueError(
                "`while_loop` is unrolled in a traced function, so it needs `maximum_iterations` when its condition "
                "depends on tensors. Pass that, or use `run_eagerly=True`."
            )
        state = _cond(going, advance, stay)
    state = tree.map_structure(tensor, state)
    return state if several else state[0]


_cond = cond


def fori_loop(lower: int, upper: int, body_fun: Callable[[int, T], T], init_val: T) -> T:
    """Applies `body_fun(i, value)` for each `i` from `lower` up to `upper`."""
    for i in range(*integers((lower, upper))):
        init_val = body_fun(i, init_val)
    return init_val


def scan(
    f: Callable[[T, X], tuple[T, Y]],
    init: T,
    xs: X | None = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[T, Y]:
    """Applies `carry, y = f(carry, x)` along the first axis of `xs`. Gives the last carry and the stacked `y`s."""
    columns = [] if xs is None else [unstack(leaf) for leaf in tree.flatten(xs)]
    counts = {len(column) for column in columns} | ({length} if length is not None else set())
    if len(counts) != 1 or 0 in counts:
        raise ValueError(f"`scan` needs `xs` or `length` to give one length of at least 1, but got {sorted(counts)}.")
    steps = range(counts.pop())
    carry, ys = init, {}
    for step in reversed(steps) if reverse else steps:
        x: Any = None if xs is None else tree.pack_sequence_as(xs, [column[step] for column in columns])
        carry, ys[step] = f(carry, x)
    in_order = [ys[step] for step in steps]
    return carry, tree.map_structure(lambda *parts: None if parts[0] is None else stack(parts), *in_order)


def map(f: Callable[[X], Y], xs: X) -> Y:
    """Applies `f` to each slice along the first axis of `xs`, and stacks the results."""
    return scan(lambda _, x: (None, f(x)), None, xs)[1]


def vectorized_map(function: Callable[[X], Y], elements: X) -> Y:
    """The same as `map`."""
    return map(function, elements)
