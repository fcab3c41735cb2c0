"""The loss or metric that is being computed: whom errors name, and which entries of the batch do not count."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from mila import dtypes, ops, tree
from mila.ambient import setting
from mila.graph import Tensor, TensorLike, faults
from mila.graph.scope import scoped
from mila.ops.probabilities import culprit

_WRAPPERS = {"LossFunctionWrapper": "The loss", "MeanMetricWrapper": "The metric"}
_HUGE = 1e9


class _Judge(NamedTuple):
    weights: tuple[Tensor, ...] = ()
    """Masks and sample weights. An entry counts unless one of them is zero."""
    is_final: bool = False


_judge: ContextVar[_Judge] = ContextVar("the loss or metric under way", default=_Judge())  # noqa: B039


@contextmanager
def judged_by(owner: Any, *weights: TensorLike | None, is_final: bool = True) -> Iterator[None]:
    """Inside the block, errors name this loss or metric, and spare the entries for which a mask or weight is zero.

    With `is_final`, all other entries are known to count, since no code of the user's can still leave some out.
    """
    given = tuple(ops.convert_to_tensor(each) for each in weights if each is not None)
    judge = _Judge(given if is_final else given + _judge.get().weights, is_final)
    name = f"{_WRAPPERS.get(type(owner).__name__, type(owner).__name__)} '{owner.name}'"
    with setting(_judge, judge), scoped(owner=name):
        yield


def is_final() -> bool:
    return _judge.get().is_final


def is_builtin(function: Callable[..., object]) -> bool:
    return str(getattr(getattr(function, "func", function), "__module__", "")).startswith("mila.")


def leading_shape(lengths: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The shape in which weights stand for the leading axes of values of `shape`, or None if they cannot."""
    while len(lengths) > len(shape) and lengths[-1] == 1:
        lengths = lengths[:-1]
    lengths += (1,) * (len(shape) - len(lengths))
    fits = len(lengths) == len(shape) and all(mine in (1, theirs) for mine, theirs in zip(lengths, shape, strict=True))
    return lengths if fits else None


def uncounted(shape: tuple[int, ...]) -> Tensor | None:
    """Booleans that broadcast to this shape and mark the entries that do not count. None if all do."""
    fitted = [(weights, leading_shape(weights.shape, shape)) for weights in _judge.get().weights]
    zeros = [ops.reshape(ops.logical_not(weights), lengths) for weights, lengths in fitted if lengths is not None]
    return reduce(or_, zeros) if zeros else None


def forgiven(x: Tensor, is_flawed: Callable[[Tensor], Tensor], filler: float) -> Tensor:
    """`x` with `filler` in the place of each flawed value that does not count."""
    spared = uncounted(x.shape)
    return x if spared is None else ops.where(spared & is_flawed(x), filler, x)


def are_wild(x: Tensor) -> Tensor:
    """Which values may turn a product with zero into NaN, at once or in a gradient."""
    return ~(ops.abs(x) < _HUGE)


def tamed(y_true: Any) -> Any:
    """Targets whose padding is harmless, whatever it held."""
    if isinstance(y_true, Tensor):
        return forgiven(y_true, are_wild, 1) if dtypes.is_float(y_true.dtype) else y_true
    return tree.map_structure(tamed, y_true) if tree.is_nested(y_true) else y_true


def refuse(flaws: Tensor, complaint: str, value: Tensor | None = None) -> None:
    """Raises if an entry that counts has a flaw."""
    spared = uncounted(flaws.shape)
    faults.require(~flaws if spared is None else spared | ~flaws, f"{culprit()} {complaint}", value)
