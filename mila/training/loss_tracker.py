"""The mean loss of an epoch, which does not depend on how its rows are batched."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any, NamedTuple

from mila.graph import Tensor
from mila.graph.scope import eagerly, scope
from mila.losses import counts
from mila.metrics import Mean


class Part(NamedTuple):
    """One summand of a batch's loss, and how many values it is the mean of."""

    value: Tensor
    divisor: counts.Count = None

    @classmethod
    def of(cls, loss: Callable[..., Any], *args: Any) -> "Part":
        """What the function gives, with the count of the losses that it reduces."""
        with counts.collected() as found:
            value = loss(*args)
        return cls(value, counts.common(found))

    def weight(self, rows: int) -> Any:
        """How much this rank's value counts among those of other batches and ranks."""
        if self.divisor is None:
            return rows
        return self.divisor if scope.share is None else self.divisor * scope.share.weight


class LossTracker(Mean):
    """A sum of means: one over rows for penalties and unmasked losses, and one over tokens for each masked loss."""

    def __init__(self, name: str | None = "loss", dtype: Any = None) -> None:
        super().__init__(name, dtype)
        self._others: tuple[Mean, ...] = ()

    def add(self, parts: list[Part], rows: int) -> None:
        by_rows = [part for part in parts if part.divisor is None]
        groups = [Part(total_of(by_rows))] if by_rows else []
        groups += [part for part in parts if part.divisor is not None]
        with eagerly():
            while len(self._others) < len(groups) - 1:
                self._others += (Mean(self.name),)
        for mean, part in zip((self, *self._others), groups, strict=False):
            mean.update_state(part.value, sample_weight=part.weight(rows))

    def result(self) -> Any:
        return reduce(add, (mean.result() for mean in self._others), super().result())


def total_of(parts: list[Part]) -> Tensor:
    return reduce(add, (part.value for part in parts))
