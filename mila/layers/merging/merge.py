"""What the layers that merge a list of tensors share."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, ClassVar, TypeAlias, TypeVar

from mila.graph import Tensor
from mila.layers.layer import Layer
from mila.layers.symbolic import KerasTensor

Masks: TypeAlias = Sequence[Tensor | None] | None
Merged = TypeVar("Merged", Tensor, KerasTensor)


class Merge(Layer):
    _count: ClassVar[int | None] = None
    """How many inputs it takes, if that is fixed."""

    if TYPE_CHECKING:

        def __call__(self, inputs: Sequence[Merged], **kwargs: object) -> Merged: ...

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return self._merge_function(self._checked(inputs))

    def _merge_function(self, inputs: Sequence[Tensor]) -> Tensor:
        """As in Keras, a subclass may replace it."""
        raise NotImplementedError

    def _checked(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if not isinstance(inputs, list | tuple) or not inputs or self._count not in (None, len(inputs)):
            found = f"a list of {len(inputs)}" if isinstance(inputs, list | tuple) else f"a {type(inputs).__name__}"
            raise ValueError(
                f"{self._owner} takes a list of {self._count or 'some'} tensors, `layer([a, b])`, but got {found}."
            )
        return inputs

    def compute_mask(self, inputs: Sequence[Tensor], mask: Masks = None) -> Tensor | None:
        """A step counts if it does in any input."""
        return None if not mask or any(one is None for one in mask) else reduce(operator.or_, mask)
