"""Tries a user's function as the body of a node. Where it cannot be one, the caller unrolls it instead."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from mila import dtypes, tree
from mila.compiler.reads import Recorder, fingerprint
from mila.graph import Tensor, TensorLike, Trace, as_shape
from mila.graph.padding import Padding
from mila.graph.scope import scope
from mila.graph.trace import UnrollingNeeded
from mila.ops.operands import tensor

T = TypeVar("T")
Functions: TypeAlias = Sequence[Callable[..., Any]]


class NoBody(Exception):
    """The function needs values in Python, changes a shape, or fails. Its cause says which."""


def makes_nodes() -> bool:
    return scope.trace is not None and not scope.trace.unrolls


def one_value(x: TensorLike) -> Tensor:
    """As a scalar, which has a value unless only the program will know that."""
    x = tensor(x)
    if x.size != 1:
        raise ValueError(f"A condition must be one value, but got shape {x.shape}. For many, use `ops.where`.")
    known = x if x.trace is None else x.trace.evaluate(x)
    return as_shape(x, ()) if known is None else Tensor.of(known.numpy().reshape(()))


def attempted(functions: Functions, trace_it: Callable[[], tuple[Trace, T]]) -> T:
    """The result of `trace_it`, which calls the user's functions in a new trace.

    A function that changes what it reads in Python may do something else in any turn, so it cannot be traced once. By
    then it has made its change, and only tracing all again can unroll it. That would repeat a change to what outlives
    the trace, such as a count of calls. There it is enough that a second call does the same.
    """
    recorder = Recorder()

    def unless_iterating() -> tuple[Trace, T]:
        if recorder.iterators:  # Leave them whole for the unrolled turns.
            raise NoBody from ValueError(f"It takes from the iterator {recorder.iterators[0]}.")
        return trace_it()

    try:
        trace, result = recorder.record(unless_iterating, *functions)
        is_steady = not recorder.moved()
        if is_steady and recorder.changed():
            is_steady = _fingerprint(trace, result) == _fingerprint(*trace_it())
        if is_steady:
            _require_fixed_weights(trace)
            return result
    except (NoBody, UnrollingNeeded):
        raise
    except Exception as error:
        if not recorder.moved() and not recorder.changed():
            raise NoBody from error
    name, *_ = recorder.moved() + recorder.changed()
    raise UnrollingNeeded(f"{name} changes from turn to turn of a loop. Make it one of the carries.")


def _fingerprint(trace: Trace, result: object) -> object:
    leaves = tree.flatten(result)
    tensors = [x for x in leaves if isinstance(x, Tensor)]
    numbers = [x for x in leaves if isinstance(x, int | float)]
    return fingerprint(trace.nodes, [*tensors, *trace.writes.values()]), numbers


def _require_fixed_weights(trace: Trace) -> None:
    changed = [variable for variable in trace.writes if variable.trainable and dtypes.is_float(variable.dtype)]
    if trace.is_taped and changed:
        raise ValueError(f"A tape needs the gradient of each version of '{changed[0].path}', which a loop assigns.")


def padding_outside(x: Tensor, trace: Trace) -> Padding | None:
    """The padding of a body's result, which must make sense after the body has ended."""
    if x.padding is not None and any(getattr(mask, "trace", None) is trace for mask in x.padding.masks):
        raise ValueError("A mask that is made within a loop or a branch cannot leave it.")
    return x.padding
