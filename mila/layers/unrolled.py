"""Loops over symbolic tensors as Python's own, for a function that has to be called once for each turn."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mila.ops.control.loops import unrolled_scan


def _switch(index: int, branches: Sequence[Callable[..., Any]], *operands: object) -> Any:
    return branches[min(max(int(index), 0), len(branches) - 1)](*operands)


def _while_loop(
    cond: Callable[..., Any], body: Callable[..., Any], loop_vars: Any, maximum_iterations: int | None = None
) -> Any:
    several = isinstance(loop_vars, list | tuple)
    state = tuple(loop_vars) if several else (loop_vars,)
    turns = 0
    while turns != maximum_iterations and np.asarray(cond(*state)):  # Unlike `bool`, no stand-in guesses at this.
        result = body(*state)
        turns += 1
        state = tuple(result) if several and isinstance(result, list | tuple) else (result,)
    return state if several else state[0]


def _fori_loop(lower: int, upper: int, body_fun: Callable[..., Any], init_val: Any) -> Any:
    for i in range(lower, upper):
        init_val = body_fun(i, init_val)
    return init_val


def _scan(
    f: Callable[..., Any], init: Any, xs: Any = None, length: int | None = None, reverse: bool = False, unroll: int = 1
) -> Any:
    return unrolled_scan(f, init, xs, length, reverse)


def _map(f: Callable[..., Any], xs: Any) -> Any:
    return _scan(lambda _, x: (None, f(x)), None, xs)[1]


UNROLLED: dict[str, Callable[..., Any]] = {
    "switch": _switch,
    "while_loop": _while_loop,
    "fori_loop": _fori_loop,
    "scan": _scan,
    "map": _map,
    "vectorized_map": lambda function, elements: _map(function, elements),
}
"""Each raises if Python cannot know the count or the index."""
