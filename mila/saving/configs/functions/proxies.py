"""Stand-ins for a function's arguments, which note what it does with them.

Sizes are stand-ins too, so a step holds `shape[1]` and not its value. Where Python needs a value, as for a rank or an
`if`, the recording takes one, and notes that it expects it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from mila.graph.operators import Symbolic
from mila.layers import symbolic
from mila.layers.unrolled import UNROLLED
from mila.losses import Loss
from mila.ops.channels import stating_data_format
from mila.registry import recording
from mila.saving.configs.functions import steps
from mila.saving.configs.functions.steps import StoredStep, Value

_RANKS = range(7)
_LENGTHS = range(1, 9)


class UnstorableError(Exception):
    """Its message completes the sentence "It cannot be stored, since ..."."""


class Recording:
    """One way through a function. `choices` steer it where `example`, its symbolic arguments if any, leaves a doubt."""

    def __init__(self, arguments: int, example: Sequence[Any] | None, choices: Sequence[Any]) -> None:
        self.steps: list[StoredStep] = []
        self.forks: list[list[Any]] = []
        """The choices that lead the other ways."""
        self.has_strayed = False
        """It has taken a branch that the example does not."""
        self._arguments, self._example = arguments, example
        self._choices, self._chosen = iter(choices), list[Any]()
        self._answers: dict[tuple[str, int], Any] = {}

    def add(self, function: str, args: Sequence[Any], kwargs: dict[str, Any] | None = None) -> Proxy:
        self.steps.append(StoredStep(function, self.values_in(list(args)), self.values_in(kwargs or {})))
        return Proxy(self, Value(self._arguments + len(self.steps) - 1))

    def values_in(self, structure: Any) -> Any:
        def checked(leaf: Any) -> Any:
            if callable(leaf) and not isinstance(leaf, type | Loss):
                raise UnstorableError(f"it passes on {leaf!r:.60}")
            return leaf.value if isinstance(leaf, Proxy) else leaf

        return steps.mapped(checked, structure)

    def ask(self, question: str | None, proxy: Proxy, options: Sequence[Any] = ()) -> Any:
        """Python's `question(proxy)`, or the value itself: the example's, or else one of the options."""
        key = str(question), proxy.value.number
        if key not in self._answers:
            asked = proxy if question is None else self.add(f"python.{question}", [proxy])
            answer = self._in_example(asked.value)
            is_open = answer is None or question == "bool"  # Sizes that were not tried may compare otherwise.
            self._answers[key] = self._choose(options) if is_open else answer
            self.has_strayed |= answer not in (None, self._answers[key])
            self.add("python.expect", [asked, self._answers[key]])
        return self._answers[key]

    def _in_example(self, value: Value) -> Any:
        def compute(*arguments: Any) -> Any:
            found = steps.run(self.steps, arguments, value)
            return (found, hash(found)) if isinstance(found, Real | str) else (None, None)

        with suppress(Exception), recording.recorded_by(None):
            found, is_fixed = symbolic.infer(compute, self._example, {}) if self._example else (None, None)
            return None if is_fixed is None else found
        return None

    def _choose(self, options: Sequence[Any]) -> Any:
        if not options:
            raise UnstorableError("Python or NumPy needs the value of a tensor, or the size of an axis that may vary")
        choice = next(self._choices, None)
        if choice is None:
            choice, *others = options
            self.forks += [[*self._chosen, other] for other in others]
        self._chosen.append(choice)
        return choice


class Proxy(Symbolic):
    """A tensor, a size, a dtype, or a sequence of them."""

    def __init__(self, recording: Recording, value: Value) -> None:
        self.recording, self.value = recording, value
        self._shape: tuple[Proxy, ...] | None = None

    def record_op(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name in UNROLLED:
            return UNROLLED[name](*args, **kwargs)
        return self.recording.add(f"ops.{name}", *stating_data_format(name, args, kwargs))

    @property
    def shape(self) -> tuple[Proxy, ...]:  # type: ignore[override]
        if self._shape is None:
            whole = self.recording.add("python.shape", [self])
            self._shape = tuple(whole[axis] for axis in range(self.recording.ask("len", whole, _RANKS)))
        return self._shape

    @property
    def dtype(self) -> Proxy:
        return self.recording.add("python.dtype", [self])

    def __getitem__(self, key: Any) -> Proxy:  # type: ignore[override]
        return self.recording.add("python.getitem", [self, key])

    def __iter__(self) -> Iterator[Proxy]:
        return iter([self[index] for index in range(self.recording.ask("len", self, _LENGTHS))])

    def __len__(self) -> int:
        return int(self.recording.ask("len", self))

    def __bool__(self) -> bool:
        return bool(self.recording.ask("bool", self, (True, False)))

    def __index__(self) -> int:
        return int(self.recording.ask(None, self))

    def __float__(self) -> float:
        return float(self.recording.ask(None, self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.recording.ask(None, self), dtype)

    def __format__(self, spec: str) -> str:
        return format(self.recording.ask(None, self), spec)

    def __str__(self) -> str:
        return format(self)

    def __hash__(self) -> int:
        return hash(self.recording.ask(None, self))


def _operator(name: str, reflected: bool = False) -> Callable[..., Proxy]:
    return lambda self, *other: self.recording.add(f"python.{name}", [*other, self] if reflected else [self, *other])


for _name in (*steps.ARITHMETIC, *steps.COMPARISONS, *steps.UNARY):
    setattr(Proxy, f"__{_name}__", _operator(_name))
for _name in steps.ARITHMETIC:
    setattr(Proxy, f"__r{_name}__", _operator(_name, reflected=True))
