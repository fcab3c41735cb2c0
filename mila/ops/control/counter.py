"""The index of a `fori_loop` that is traced once. It acts as a Python number would, or raises to be unrolled."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from mila import config
from mila.graph.operators import Number
from mila.ops.core import cast

_Method = Callable[[Any, Any], Any]


def _both_ways(function: _Method, bound: Callable[[int, int], int] | None) -> tuple[_Method, _Method]:
    """`bound` says how large the result of two integers can be, if it is an integer."""

    def method(name: str, flips: bool) -> _Method:
        def apply(self: Counter, other: Any) -> Any:
            if not isinstance(other, Counter | int | float):
                return getattr(Number, name)(self, other)
            left, right = (other, self) if flips else (self, other)
            a, b = _bound_of(left), _bound_of(right)
            if a is None or b is None or function is operator.truediv:
                return Counter(function(_widened(left, "float64"), _widened(right, "float64")), None)
            if function is operator.pow and (isinstance(right, Counter) or right < 0):
                raise TypeError("An integer to such a power may be a fraction, or too large.")
            return Counter(function(_widened(left, "int64"), _widened(right, "int64")), bound(a, b) if bound else 1)

        return apply

    return method(f"__{function.__name__}__", flips=False), method(f"__r{function.__name__}__", flips=True)


def _of_flags(name: str) -> Callable[..., Any]:
    """The bits of an integer would come out as a tensor, which does not promote as a Python number does."""

    def method(self: Counter, *others: Any) -> Any:
        return getattr(Number, f"__{name}__")(self, *others) if self.dtype == "bool" else self._needs_its_value()

    return method


class Counter(Number):
    """The index, or what was computed from it and Python numbers."""

    def __init__(self, exact: Any, bound: int | None) -> None:
        """`exact` is a tensor or a symbol. `bound` is at least the magnitude of an integer, and None for a float."""
        if bound is not None and bound >= 2**63:
            raise OverflowError("An integer that is computed from a loop's index may need more than 64 bits.")
        self.exact, self.bound = exact, bound
        if bound is None:
            self.example, self.dtype = 0.0, config.floatx()
        elif exact.dtype == "bool":
            self.example, self.dtype = False, "bool"
        else:
            self.example, self.dtype = (0, "int32") if bound < 2**31 else (bound, "int64")

    __add__, __radd__ = _both_ways(operator.add, operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub, operator.add)
    __mul__, __rmul__ = _both_ways(operator.mul, operator.mul)
    __pow__, __rpow__ = _both_ways(operator.pow, operator.pow)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv, lambda a, _: a)
    __mod__, __rmod__ = _both_ways(operator.mod, lambda _, b: b)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv, None)
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = (
        _both_ways(function, None)[0]
        for function in (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
    )

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return Counter(abs(self.exact), self.bound)

    def _needs_its_value(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("Python needs the value of a loop's index.")

    __bool__ = __hash__ = __repr__ = __format__ = __array__ = _needs_its_value
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _needs_its_value
    __and__, __rand__, __or__, __ror__, __xor__, __rxor__, __invert__ = map(
        _of_flags, ("and", "rand", "or", "ror", "xor", "rxor", "invert")
    )


def _bound_of(x: Counter | float) -> int | None:
    if isinstance(x, Counter):
        return x.bound
    return None if isinstance(x, float) else abs(int(x))


def _widened(x: Counter | float, dtype: str) -> Any:
    return cast(x.exact, dtype) if isinstance(x, Counter) else x
