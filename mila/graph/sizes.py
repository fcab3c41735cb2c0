"""Stand-in sizes, which note what is computed from them.

Shapes are concrete, so a function of unknown axes is traced at stand-in sizes. Those are integers, which any code can
use, but arithmetic and comparisons on them leave a `Formula`. That tells at which other sizes a trace would differ.
Whatever goes through `len`, `range`, a float or NumPy comes back as a plain number.
"""

from __future__ import annotations

import operator
import random
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila.graph.scope import scope
from mila.graph.tensor import Node

Point: TypeAlias = tuple[int, ...]
"""A size for each unknown axis."""
Column: TypeAlias = NDArray[Any]
"""A Python integer for each of several points, since products of large sizes overflow 64 bits."""

_ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)
_HUGE = 2**40
_PROBES = (_HUGE, *range(1, 12), *(int(1.7**power) + power for power in range(5, 45)))
"""Formulas that agree at these sizes count as one. No axis is taken to be empty."""


class Formula:
    """A function of two formulas or integers. Without a function, the size of the axis in `axes`."""

    def __init__(self, function: Any, operands: tuple[Formula | float, ...], axes: frozenset[int], number: int) -> None:
        self.function, self.operands, self.axes = function, operands, axes
        self.number = number
        """Higher than those of its operands."""

    @property
    def is_comparison(self) -> bool:
        return self.is_equality or self.function in _ORDERS

    @property
    def is_equality(self) -> bool:
        return self.function is operator.eq

    def parts(self) -> list[Formula]:
        """All that it is made of, with itself last."""
        found, pending = {self}, [self]
        while pending:
            new = {x for x in pending.pop().operands if isinstance(x, Formula)} - found
            found |= new
            pending += new
        return sorted(found, key=lambda part: part.number)

    def at(self, points: Sequence[Point] | Column) -> Column:
        sizes = np.array(points, object).T
        values: dict[Formula, Column] = {}
        for part in self.parts():
            operands = (values[x] if isinstance(x, Formula) else x for x in part.operands)
            values[part] = _applied(part.function, *operands) if part.function else sizes[min(part.axes)]
        result: Column = values[self]
        return result


def _applied(function: Any, a: Column | float, b: Column | float) -> Column:
    a, b = np.asarray(a, object), np.asarray(b, object)
    if function in (operator.floordiv, operator.mod):
        b = np.where(b == 0, 1, b)
    result: Column = {min: np.minimum, max: np.maximum}.get(function, function)(a, b)
    return result


class Formulas:
    """Makes the formulas of some axes, each once and in its simplest form: `batch * 12 // batch` is 12."""

    def __init__(self, axes: int) -> None:
        self.axes = [Formula(None, (), frozenset([axis]), axis) for axis in range(axes)]
        self._probed = {formula: self._probes(axis) for axis, formula in enumerate(self.axes)}
        self._by_values = {tuple(values): formula for formula, values in self._probed.items()}
        self._made: dict[tuple[Any, ...], Formula | None] = {}

    @staticmethod
    def _probes(axis: int) -> Column:
        return np.array([*_PROBES, *random.Random(axis).sample(_PROBES, len(_PROBES))], object)

    def of(self, function: Any, a: Formula | float, b: Formula | float) -> Formula | None:
        """None if it is the same for all sizes."""
        if (key := (function, a, b)) not in self._made:
            axes = frozenset().union(*(x.axes for x in (a, b) if isinstance(x, Formula)))
            formula = Formula(function, (a, b), axes, len(self.axes) + len(self._made))
            values = _applied(function, *(self._probed[x] if isinstance(x, Formula) else x for x in (a, b)))
            if formula.is_equality:
                self._made[key] = None if a is b else formula
            elif len(set(values)) == 1:
                self._made[key] = None
            elif formula.is_comparison:
                self._made[key] = formula
            else:
                self._made[key] = formula = self._by_values.setdefault(tuple(values), formula)
                self._probed[formula] = values
        return self._made[key]

    def limit(self, formula: Formula) -> int:
        """Its value when all axes are longer than any constant."""
        return int(self._probed[formula][0])


class Trial:
    """What one trace, at the sizes `point`, computed from them."""

    def __init__(self, formulas: Formulas, point: Point) -> None:
        self.formulas, self.point = formulas, point
        self.values: dict[Formula, int] = dict(zip(formulas.axes, point, strict=True))
        self.branches: set[Formula] = set()
        """The comparisons in users' code. mila's own only check their inputs, or take a shortcut to the same result."""
        self.is_running = True
        self._last: tuple[Formula, list[Node], int] | None = None

    def note_comparison(self, formula: Formula, by_user: bool) -> None:
        nodes = [] if scope.trace is None else scope.trace.nodes
        self._last = formula, nodes, len(nodes)
        if by_user:
            self.branches.add(formula)

    @property
    def last_check(self) -> Formula | None:
        """The comparison after which the trace got no further, if it ended on one."""
        if self._last is None:
            return None
        formula, nodes, count = self._last
        return formula if len(nodes) == count else None

    def sizes(self) -> list[Size]:
        return [Size(size, axis, self) for size, axis in zip(self.point, self.formulas.axes, strict=True)]


def _noted(function: Any, a: Any, b: Any, by_user: bool = False) -> Any:
    """`function(a, b)`. A size that has outlived its trial is a plain number."""
    value = function(_plain(a), _plain(b))
    trial = next((x.trial for x in (a, b) if isinstance(x, Size) and x.trial.is_running), None)
    if trial is None:
        return value
    operands = (x.formula if isinstance(x, Size) and x.trial is trial else _plain(x) for x in (a, b))
    formula = trial.formulas.of(function, *operands)
    if formula is None:
        return value
    trial.values[formula] = value
    if not formula.is_comparison:
        return Size(value, formula, trial)
    trial.note_comparison(formula, by_user)
    if by_user and function in _ORDERS and isinstance(b, int):  # This may be Python's `min` or `max` at work.
        for choice in (min, max):
            _noted(choice, a, b)
    return value


def _plain(x: Any) -> float:
    return x if isinstance(x, float) else int(x)


def _arithmetic(function: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def method(a: Any, b: Any) -> Any:
        are_integers = isinstance(a, int | np.integer) and isinstance(b, int | np.integer)
        return _noted(function, a, b) if are_integers else NotImplemented

    return method, lambda self, other: method(other, self)


def _comparison(function: Any, negated: bool = False) -> Callable[..., Any]:
    def method(self: Size, other: Any = 0) -> Any:
        if not isinstance(other, int | float | np.integer):
            return NotImplemented
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return _noted(function, self, other, by_user=not caller.startswith("mila.")) != negated

    return method


class Size(int):
    """The stand-in size of an unknown axis, or an integer that was computed from such sizes."""

    formula: Formula
    trial: Trial

    def __new__(cls, value: int, formula: Formula, trial: Trial) -> Size:
        size = super().__new__(cls, value)
        size.formula, size.trial = formula, trial
        return size

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, _ORDERS)
    __eq__ = _comparison(operator.eq)
    __ne__ = __bool__ = _comparison(operator.eq, negated=True)
    __hash__ = int.__hash__

    def __neg__(self) -> int:
        negative: int = 0 - self
        return negative

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __truediv__(self, other: int) -> float:
        """The quotient may well be rounded down or up next, so this notes where those would change."""
        self.__floordiv__(other)
        (-self).__floordiv__(other)
        return int(self).__truediv__(other)

    @property
    def has_settled(self) -> bool:
        """Whether longer axes would leave it as it is, like the length of a slice that has reached its bound."""
        return not self.trial.is_running or self.trial.formulas.limit(self.formula) == int(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    @property
    def _is_shown_as_unknown(self) -> bool:
        """In the errors of a trace. Ops that run at once spell their sizes into kernels, and need plain digits."""
        return scope.trace is not None and not self.has_settled

    def __repr__(self) -> str:
        return "None" if self._is_shown_as_unknown else repr(int(self))

    def __str__(self) -> str:
        note = " (a stand-in for a size that `Input` leaves as None)" if self._is_shown_as_unknown else ""
        return f"{int(self)}{note}"


def smaller(a: int, b: int) -> int:
    """`min`, as a formula rather than a branch."""
    result: int = _noted(min, a, b) if Size in (type(a), type(b)) else min(a, b)
    return result


def larger(a: int, b: int) -> int:
    """`max`, as a formula rather than a branch."""
    result: int = _noted(max, a, b) if Size in (type(a), type(b)) else max(a, b)
    return result


def are_same(a: int, b: int) -> bool:
    """Whether they are equal, and not just at these stand-in sizes."""
    return int(a) == int(b) and getattr(a, "formula", None) is getattr(b, "formula", None)


def span(length: int, part: slice) -> tuple[int, int, int]:
    """The start, step and count of what a slice takes from an axis. An empty one may start at the end."""
    start, stop, step = part.indices(length)
    if Size not in (type(length), type(part.start), type(part.stop)):
        count = len(range(start, stop, step))
        return start if count else 0, step, count
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def bound(index: Any, default: int) -> int:
        if index is None:
            return default
        index = index if isinstance(index, Size) else operator.index(index)
        return larger(index + length, low) if index < 0 else smaller(index, high)

    first, last = (low, high) if step > 0 else (high, low)
    start, stop = bound(part.start, first), bound(part.stop, last)
    return larger(start, 0), step, larger(-((start - stop) // step), 0)
