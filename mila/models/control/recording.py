"""What each of the ops does when it is given symbolic tensors. They keep the ops' signatures.

The layer takes and gives flat lists without None, since a file could not hold every kind of nest.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mila import tree
from mila.compiler.reads import Recorder
from mila.layers import KerasTensor, Lambda
from mila.layers.shapes import shapes_of
from mila.layers.unrolled import UNROLLED
from mila.models.control.functions import Ends, Functions, symbols_like
from mila.ops.control.counter import Counter
from mila.ops.control.turns import each, leaves, nested
from mila.ops.operands import one_axis


def _cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    functions = Functions("cond")
    result, (if_true, if_false) = _branches(functions, [true_fn, false_fn])
    return nested(result, functions.record({"true_fn": if_true, "false_fn": if_false}, pred=pred))


def _switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: object) -> Any:
    if not isinstance(index, KerasTensor):
        return UNROLLED["switch"](index, branches, *operands)
    functions = Functions("switch")
    result, ends = _branches(functions, [partial(branch, *operands) for branch in branches])
    return nested(result, functions.record({"branches": ends}, index=index))


def _branches(functions: Functions, branches: Sequence[Callable[[], Any]]) -> tuple[Any, list[Ends]]:
    results = [functions.run(branch) for branch in branches]
    if any(_form(result) != _form(results[0]) for result in results):
        shapes = " and ".join(str(shapes_of(result)) for result in results)
        raise ValueError(f"The branches of `{functions.op}` must give results that nest alike, but got {shapes}.")
    return results[0], [Ends((), leaves(result)) for result in results]


def _while_loop(
    cond: Callable[..., Any], body: Callable[..., Any], loop_vars: Any, maximum_iterations: Any = None
) -> Any:
    functions, several = Functions("while_loop"), isinstance(loop_vars, list | tuple)
    state = symbols_like(tuple(loop_vars) if several else (loop_vars,))
    going, result = functions.run(cond, *state), functions.run(body, *state)
    new = _carried(functions, state, result if several and isinstance(result, list | tuple) else (result,))
    ends = {"cond": Ends(state, going), "body": Ends(state, new)}
    last = nested(state, functions.record(ends, loop_vars=leaves(loop_vars), maximum_iterations=maximum_iterations))
    return last if several else last[0]


def _fori_loop(lower: Any, upper: Any, body_fun: Callable[..., Any], init_val: Any) -> Any:
    functions = Functions("fori_loop")
    index, value = symbols_like(0), symbols_like(init_val)
    is_known = isinstance(lower, int) and isinstance(upper, int)
    result = functions.run(body_fun, Counter(index, max(abs(lower), abs(upper))) if is_known else index, value)
    ends = Ends((index, value), _carried(functions, value, result))
    return nested(result, functions.record({"body_fun": ends}, lower=lower, upper=upper, init_val=leaves(init_val)))


def _scan(
    f: Callable[..., Any], init: Any, xs: Any = None, length: int | None = None, reverse: bool = False, unroll: int = 1
) -> Any:
    functions = Functions("scan")
    carry, x = symbols_like(init), symbols_like(xs, without_axes=1)
    new, y = functions.run(f, carry, x)
    ends = Ends((carry, x), [_carried(functions, carry, new), leaves(y)])
    settings = {"length": length, "reverse": reverse, "unroll": unroll}
    results = functions.record({"f": ends}, init=leaves(init), xs=leaves(xs), **settings)
    return nested((new, y), leaves(results))


def _associative_scan(f: Callable[..., Any], elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    def some_slices(x: Any) -> KerasTensor:
        shape = list(x.shape)
        shape[one_axis(axis, x.ndim)] = None
        return KerasTensor(shape, x.dtype)

    functions, slices = Functions("associative_scan"), each(some_slices, symbols_like(elems))
    pair = symbols_like(slices), symbols_like(slices)
    ends = Ends(pair, leaves(functions.run(f, *pair)))
    return nested(elems, functions.record({"f": ends}, elems=leaves(elems), reverse=reverse, axis=axis))


def _map(f: Callable[..., Any], xs: Any) -> Any:
    functions, x = Functions("map"), symbols_like(xs, without_axes=1)
    y = functions.run(f, x)
    return nested(y, functions.record({"f": Ends(x, leaves(y))}, xs=leaves(xs)))


def _vectorized_map(function: Callable[..., Any], elements: Any) -> Any:
    functions, x = Functions("vectorized_map"), symbols_like(elements, without_axes=1)
    y = functions.run(function, x)
    return nested(y, functions.record({"function": Ends(x, leaves(y))}, elements=leaves(elements)))


def _carried(functions: Functions, before: Any, after: Any) -> list[KerasTensor]:
    """The function has run for the first turn's shapes only, so they must hold for every turn."""
    pairs = zip(leaves(before), leaves(after), strict=True)
    sizes = (pair for old, new in pairs for pair in zip(old.shape, new.shape, strict=True))
    if _form(before) != _form(after) or any(old not in (None, new) for old, new in sizes):
        raise ValueError(
            f"The function of `{functions.op}` must keep the shapes that it carries, but turns {shapes_of(before)} "
            f"into {shapes_of(after)}. Start from values of the final shapes, as from `ops.zeros_like`."
        )
    return leaves(after)


def _form(structure: Any) -> object:
    return tree.outline(structure), [None if x is None else x.ndim for x in tree.flatten(structure)]


def _or_unrolled(op: str, record: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """One run on symbols may not do for all turns, as when a function picks a layer by the index or from a queue."""
    recorder = Recorder()
    recorder.record(lambda: None, *filter(callable, (*args, *kwargs.values())))
    try:
        result = None if recorder.iterators else record(*args, **kwargs)  # A run would use them up. `moved` names them.
        if names := recorder.changed() + recorder.moved():
            raise ValueError(f"{names[0]} changes from turn to turn of `{op}`. Make it one of the carries.")
        return result
    except Exception as error:
        recorder.undo()
        try:
            return UNROLLED[op](*args, **kwargs)
        except Exception:
            raise error  # noqa: B904


def _whole(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """One `Lambda` for the call of a function that cannot run on symbols. It takes them in their own dtypes."""
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    names = [name for name, x in given.items() if isinstance(x, KerasTensor)]
    settings = {name: x for name, x in given.items() if name not in names}
    layer = Lambda(lambda xs: function(**dict(zip(names, xs, strict=True)), **settings), autocast=False)
    return layer([given[name] for name in names])


RECORDERS: dict[str, Callable[..., Any]] = {
    "whole": _whole,
    "cond": _cond,
    "switch": _switch,
    "while_loop": partial(_or_unrolled, "while_loop", _while_loop),
    "fori_loop": partial(_or_unrolled, "fori_loop", _fori_loop),
    "scan": partial(_or_unrolled, "scan", _scan),
    "associative_scan": _associative_scan,
    "map": partial(_or_unrolled, "map", _map),
    "vectorized_map": partial(_or_unrolled, "vectorized_map", _vectorized_map),
}
