"""`Ragged`: sequences of different lengths, on their way into rectangular arrays."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

NESTING = "A list holds the sequences of one array; put several arrays in a tuple or dict."


class Ragged:
    """Arrays whose first axis counts their steps. `fill` is what pads them."""

    def __init__(self, sequences: Iterable[Any], name: str, fill: float = 0) -> None:
        self.sequences = [_steps(sequence, f"{name}[{number}]") for number, sequence in enumerate(sequences)]
        self.lengths = np.array([len(sequence) for sequence in self.sequences], "int64")
        # An empty list has neither features nor a dtype.
        kinds = {(sequence.shape[1:], sequence.dtype) for sequence in self.sequences if len(sequence)}
        if len(shapes := {shape for shape, _ in kinds}) != 1:
            raise ValueError(f"`{name}` needs steps, all of one shape, but their shapes are {sorted(shapes)[:4]}.")
        self._features, dtype = shapes.pop(), np.result_type(*(dtype for _, dtype in kinds))
        with np.errstate(invalid="ignore"):
            self._fill = np.asarray(fill).astype(dtype)
        if dtype.kind != "f" and self._fill != fill:
            raise ValueError(f"`{name}` is {dtype}, which cannot hold the padding {fill}. Give it a dtype that can.")

    def __len__(self) -> int:
        return len(self.sequences)

    def blank(self, rows: int, length: int) -> NDArray[Any]:
        return np.full((rows, length, *self._features), self._fill)

    def put(self, number: int, target: NDArray[Any]) -> None:
        """Writes a sequence to the start of `target`."""
        if length := self.lengths[number]:
            target[:length] = self.sequences[number]

    def padded(self, numbers: NDArray[Any], length: int) -> NDArray[Any]:
        batch = self.blank(len(numbers), length)
        for number, row in zip(numbers, batch, strict=True):
            self.put(number, row)
        return batch


def require_at_most(length: int, lengths: NDArray[Any], argument: str) -> None:
    if (longest := lengths.max()) > length:
        raise ValueError(
            f"Sequence {lengths.argmax()} has {longest} steps, but `{argument}` is {length}. "
            f"Raise that, or first cut or split the sequences that are longer: {np.sum(lengths > length)} in all."
        )


def _steps(sequence: Any, name: str) -> NDArray[Any]:
    try:
        steps = np.asarray(sequence)
    except ValueError:
        raise ValueError(f"The steps of `{name}` differ in shape. {NESTING}") from None
    if not steps.ndim or steps.dtype.kind in "OSUMmc":
        raise ValueError(f"`{name}` must be a sequence of numbers or of arrays, but is {sequence!r:.60}.")
    return steps
