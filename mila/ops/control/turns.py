"""Traces one turn of a user's loop, whose carries are nests of tensors and None, and makes a node of it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from mila import dtypes, tree
from mila.graph import Tensor, TensorLike, Trace
from mila.graph.control import Loop
from mila.graph.scope import scope
from mila.ops.control.attempts import Functions, NoBody, attempted, makes_nodes, one_value, padding_outside
from mila.ops.operands import tensor


def each(function: Callable[..., Any], *nests: Any) -> Any:
    return tree.map_structure(lambda first, *others: None if first is None else function(first, *others), *nests)


def leaves(nest: Any) -> list[Any]:
    return [leaf for leaf in tree.flatten(nest) if leaf is not None]


def nested(like: Any, values: Sequence[Tensor]) -> Any:
    remaining = iter(values)
    return each(lambda _: next(remaining), like)


class _Turn(NamedTuple):
    loop: Loop
    before: Any
    after: Any
    slices: Any

    @classmethod
    def of(cls, call: Callable[[Loop, Any], tuple[Any, Any]], users: Functions, init: Any) -> "_Turn":
        """`call(loop, carry)` gives the next carry and the slices."""

        def trace_it() -> tuple[Trace, _Turn]:
            before = each(tensor, init)
            loop = Loop(leaves(before))
            for carry, x in zip(loop.carries, leaves(before), strict=True):
                carry.padding = x.padding
            with loop.inside():
                after, slices = each(tensor, call(loop, nested(before, loop.carries)))
            for x in leaves(after):
                padding_outside(x, loop.trace)
            return loop.trace, cls(loop, before, after, slices)

        return attempted(users, trace_it)

    @property
    def keeps_nesting(self) -> bool:
        return tree.outline(self.before) == tree.outline(self.after)

    @property
    def is_settled(self) -> bool:
        """Whether the next turn would start from the same kinds of tensors."""
        before, after = (list(map(_kind, tree.flatten(nest))) for nest in (self.before, self.after))
        return self.keeps_nesting and before == after

    def last(self, carries: Sequence[Tensor]) -> Any:
        for carry, x in zip(carries, leaves(self.after), strict=True):
            carry.padding = x.padding
        return nested(self.after, carries)


def _kind(x: Tensor | None) -> object:
    if x is None:
        return None
    if x.padding is None or x.padding.lost_in:
        return x.shape, x.dtype
    return x.shape, x.dtype, x.padding.declared, *map(id, x.padding.masks)


def as_scan(
    f: Callable[..., Any],
    users: Functions,
    init: Any,
    xs: Any,
    length: int,
    reverse: bool = False,
    vectorized: bool = False,
) -> tuple[Any, Any] | None:
    """The last carry and the stacks, or None if this cannot be a node."""

    def slice_of(loop: Loop, x: Tensor) -> Tensor:
        part = loop.slice_of(x)
        part.padding = x.padding and x[0].padding
        return part

    if not makes_nodes():
        return None
    try:
        turn = _Turn.of(lambda loop, carry: f(carry, each(partial(slice_of, loop), xs)), users, init)
    except NoBody:
        return None
    if not turn.is_settled:
        return None
    carries, stacks = turn.loop.scan(leaves(turn.after), leaves(turn.slices), length, reverse, vectorized)
    return turn.last(carries), nested(turn.slices, stacks)


def as_repeat(
    cond: Callable[..., TensorLike],
    advance: Callable[..., Any],
    users: Functions,
    state: Any,
    going: Tensor,
    most: Tensor | None,
) -> Any:
    """The last state. `going` is what `cond` says of the first."""

    def goes_on(holds: TensorLike, turns: Tensor) -> Tensor:
        going = tensor(one_value(holds), "bool")
        going = going if most is None else going & (turns < most)
        return going if scope.condition is None else going & scope.condition

    def call(_: Loop, carry: Any) -> tuple[Any, None]:
        _going, turns, state = carry
        state = advance(*state)
        return (goes_on(cond(*state), turns + 1), turns + 1, state), None

    turn = _Turn.of(call, users, (goes_on(going, tensor(0)), tensor(0), state))
    if turn.keeps_nesting and not turn.is_settled:
        turn = _Turn.of(call, users, each(_promoted, turn.before, turn.after))
    if not turn.is_settled:
        before, after = (each(lambda x: x.spec, nest[2]) for nest in (turn.before, turn.after))
        raise NoBody from ValueError(f"Its body must keep the shapes and masks that it gets: {before} became {after}.")
    limit = None if most is None or most.trace is not None else int(most)
    _going, _turns, state = turn.last(turn.loop.repeat(leaves(turn.after), limit))
    return state


def _promoted(before: Tensor, after: Tensor | None) -> Tensor:
    return before if after is None else tensor(before, dtypes.promote(before.dtype, after.dtype))
