"""Several cells that act as one."""

from collections.abc import Sequence
from typing import Any

from mila import naming
from mila.graph import Tensor
from mila.layers import hooks
from mila.layers.core.wrapper import Enclosing
from mila.layers.layer import Layer, Shape
from mila.layers.recurrent.stepping import Run, as_list, run, zero_states
from mila.tree import Nested, is_nested

__all__ = ["StackedRNNCells"]


def checked_cell(owner: Layer, cell: Any) -> Any:
    if not isinstance(cell, Layer) or not hasattr(cell, "state_size"):
        raise ValueError(
            f"{naming.owner(owner)} needs a cell: a layer with a `state_size` and a `call(inputs, states)`. "
            f"It got {cell!r}."
        )
    return cell


def output_size(cell: Any) -> Any:
    return getattr(cell, "output_size", None) or as_list(cell.state_size)[0]


def _as_kept_by(cell: Any, states: list[Any]) -> Any:
    """As in Keras, the one state of a cell that does not make its own is in no list."""
    return states if is_nested(cell.state_size) or hasattr(cell, "get_initial_state") else states[0]


class StackedRNNCells(Enclosing):
    """A cell in which each of `cells` feeds the next. Its states are a list with the states of each."""

    def __init__(self, cells: Sequence[Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not cells:
            raise ValueError(f"{self._owner} needs at least one cell.")
        self.cells = [checked_cell(self, cell) for cell in cells]

    @property
    def state_size(self) -> list[Any]:
        """The `state_size` of each cell."""
        return [cell.state_size for cell in self.cells]

    @property
    def output_size(self) -> Any:
        """That of the last cell."""
        return output_size(self.cells[-1])

    def get_initial_state(self, batch_size: int) -> list[Any]:
        """The first states of each cell."""
        return [_as_kept_by(cell, zero_states(cell, batch_size, self.compute_dtype)) for cell in self.cells]

    def build(self, input_shape: Shape) -> None:
        for cell in self.cells:
            if not cell.built and hooks.overrides(cell, "build"):
                cell.build(input_shape)
            input_shape = (input_shape[0], *as_list(output_size(cell)))

    def call(
        self, inputs: Tensor, states: Sequence[Nested[Tensor]], training: bool = False
    ) -> tuple[Tensor, Nested[Tensor]]:
        new = []
        for cell, own in zip(self.cells, states, strict=True):
            inputs, own = cell(inputs, as_list(own), training=training)
            new.append(_as_kept_by(cell, as_list(own)))
        return inputs, new

    def run_sequence(self, sequences: Tensor, states: list[Any], mask: Tensor | None, training: bool) -> Run:
        """No cell depends on a later one, so each can finish the sequence before the next begins."""
        new = []
        for cell, own in zip(self.cells, states, strict=True):
            sequences, last, own = run(cell, sequences, as_list(own), mask, training)
            new.append(_as_kept_by(cell, own))
        return sequences, last, new
