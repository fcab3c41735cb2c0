"""`scan`, `while_loop`, and the loops that are made of those."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

from mila import checks
from mila.graph import Tensor, TensorLike, elementwise, public
from mila.graph.operators import Symbolic
from mila.ops.control import branches
from mila.ops.control.attempts import Functions, NoBody, makes_nodes, one_value
from mila.ops.control.counter import Counter
from mila.ops.control.turns import as_repeat, as_scan, each, leaves, nested
from mila.ops.joining import concatenate, stack, unstack
from mila.ops.operands import integers, tensor

T = TypeVar("T")
X = TypeVar("X")
Y = TypeVar("Y")
"""Each stands for a tensor or a nest of them."""


@public
def scan(
    f: Callable[[T, X], tuple[T, Y]],
    init: T,
    xs: X | None = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[T, Y]:
    """Applies `carry, y = f(carry, x)` along the first axis of `xs`. Gives the last carry and the stacked `y`s."""
    if not isinstance(unroll, bool):
        checks.integer("scan", "unroll", unroll)
    return _scan(f, [f], init, xs, length, reverse)


def _scan(
    f: Callable[..., Any], users: Functions, init: Any, xs: Any, length: Any, reverse: bool, vectorized: bool = False
) -> tuple[Any, Any]:
    xs = each(tensor, xs)
    counts = [x.shape[0] if x.ndim else 0 for x in leaves(xs)]
    if length is not None:
        counts += integers(length)
    if not counts or counts[0] < 1 or any(count != counts[0] for count in counts):
        raise ValueError(f"`scan` needs `xs` or `length` to give one length of at least 1, but got {counts}.")
    length = counts[0]
    if result := as_scan(f, users, init, xs, length, reverse, vectorized):
        return result
    if not makes_nodes() or length == 1:
        return unrolled_scan(f, init, xs, length, reverse)

    # A carry that starts as a number, or without a mask, has its final kind after one turn.
    head, tail = (slice(-1, None), slice(-1)) if reverse else (slice(1), slice(1, None))
    carry, first = unrolled_scan(f, init, each(lambda x: x[head], xs), 1, reverse)
    rest = each(lambda x: x[tail], xs)
    as_node = as_scan(f, users, carry, rest, length - 1, reverse, vectorized)
    carry, others = as_node or unrolled_scan(f, carry, rest, length - 1, reverse)
    return carry, each(lambda a, b: concatenate([b, a] if reverse else [a, b]), first, others)


def unrolled_scan(
    f: Callable[..., Any], carry: Any, xs: Any, length: int | None, reverse: bool = False
) -> tuple[Any, Any]:
    """Calls `f` for each turn, on tensors or on symbols."""
    columns, ys = [unstack(x, length) for x in leaves(xs)], {}
    (count,) = {len(column) for column in columns} or {length or 0}
    for turn in reversed(range(count)) if reverse else range(count):
        carry, ys[turn] = f(carry, nested(xs, [column[turn] for column in columns]))
    return carry, each(lambda *parts: stack(parts), *(ys[turn] for turn in range(count)))


def _map(f: Callable[[X], Y], xs: X, vectorized: bool) -> Y:
    _, ys = _scan(lambda _, x: (None, f(x)), [f], init=None, xs=xs, length=None, reverse=False, vectorized=vectorized)
    return cast(Y, ys)


@public
def map(f: Callable[[X], Y], xs: X) -> Y:
    """Applies `f` to each slice along the first axis of `xs`, and stacks the results."""
    return _map(f, xs, vectorized=False)


@public
def vectorized_map(function: Callable[[X], Y], elements: X) -> Y:
    """`map`, for which a traced function does as much as it can for all slices at once, whatever memory that takes."""
    return _map(function, elements, vectorized=True)


@public
def fori_loop(lower: int | Tensor, upper: int | Tensor, body_fun: Callable[[Any, T], T], init_val: T) -> T:
    """Applies `body_fun(i, value)` for each `i` from `lower` up to `upper`."""
    if any(not isinstance(bound, int) and one_value(bound).trace is not None for bound in (lower, upper)):
        first = one_value(lower), init_val
        _, init_val = while_loop(lambda i, _: i < upper, lambda i, value: (i + 1, body_fun(i, value)), first)
        return init_val
    start, stop = integers((lower, upper))

    def turn(value: T, index: Tensor) -> tuple[T, None]:
        return body_fun(Counter(index, max(abs(int(start)), abs(int(stop)))), value), None

    for done in range(stop - start):
        if done < 2 and makes_nodes():  # As in `_scan`, the carry may need one turn to settle.
            count = stop - start - done
            indices = elementwise.index(shape=(count,)) + (start + done)
            if result := as_scan(turn, [body_fun], init_val, indices, count):
                return cast(T, result[0])
        init_val = body_fun(start + done, init_val)
    return init_val


@public
def while_loop(
    cond: Callable[..., TensorLike],
    body: Callable[..., object],
    loop_vars: object,
    maximum_iterations: int | Tensor | None = None,
) -> Any:
    """Applies `body` to `loop_vars` while `cond` holds. A traced gradient needs `maximum_iterations`."""
    several = isinstance(loop_vars, list | tuple)
    state = tuple(loop_vars) if isinstance(loop_vars, list | tuple) else (loop_vars,)

    def advance(*state: Any) -> tuple[Any, ...]:
        result = body(*state)
        return tuple(result) if several and isinstance(result, list | tuple) else (result,)

    most = None if maximum_iterations is None else one_value(maximum_iterations)
    if isinstance(holds := cond(*state), Symbolic):
        return holds.record_op("while_loop", (cond, body, loop_vars, maximum_iterations), {})
    going, refusal = one_value(holds), None
    try:
        if makes_nodes() and (going.trace is not None or going):
            state = as_repeat(cond, advance, [cond, body], state, going, most)
            return state if several else state[0]
    except NoBody as error:
        refusal = error.__cause__
    for turn in itertools.count() if most is None else range(int(most)):
        going = one_value(cond(*state)) if turn else going
        if going.trace is None and not going:
            break
        if going.trace is not None and most is None:
            raise ValueError(
                f"`while_loop` must be unrolled here, and then needs `maximum_iterations`. {refusal or ''}".strip()
            ) from refusal
        state = branches.cond(going, partial(advance, *state), partial(tuple, state))
        if any(isinstance(x, Symbolic) for x in leaves(state)):
            left = None if most is None else int(most) - turn - 1
            return while_loop(cond, body, state if several else state[0], left)
    state = each(tensor, state)
    return state if several else state[0]
