"""What AdamW's kernels have in common on every device: a table of runs, so that one launch covers all parameters."""

from typing import Any

from mila import dtypes
from mila.backend.contracts.adamw import ADAMW_SCALARS, ADAMW_SLOTS
from mila.backend.core import Operation, Spec
from mila.backend.core.operation import Context

GRADIENT, PLACES, WEIGHT, M, V, COPY, START, STOP, WIDTH, DECAYS, NUMBER, IS_BFLOAT16, ROUNDS, COLUMNS = range(14)


class TabledAdamW(Operation[Context]):
    def build(self, *inputs: Spec | None, beta_1: float, beta_2: float, decayed: tuple[bool, ...]) -> None:
        self.betas = tuple(map(float, (beta_1, 1 - beta_1, beta_2, 1 - beta_2)))
        self.decayed = decayed
        self.dtypes = {x.dtype for x in inputs if x}
        self.any_places = any(inputs[ADAMW_SCALARS + 1 :: ADAMW_SLOTS])
        self.elements = sum(weight.size for weight in inputs[ADAMW_SCALARS + 2 :: ADAMW_SLOTS] if weight)

    def scalars(self, buffers: tuple[Any, ...]) -> tuple[Any, ...]:
        """From `forward`'s arguments."""
        return *buffers[4 * len(self.decayed) :][:ADAMW_SCALARS], self.context.fault, self.betas

    def runs(self, buffers: tuple[Any, ...], length: int) -> list[tuple[int, ...]]:
        """A row of the columns above for each `length` elements of each parameter. `WIDTH` is that of a place."""
        tensors = buffers[4 * len(self.decayed) + ADAMW_SCALARS :]
        rows: list[tuple[int, ...]] = []
        for number, decays in enumerate(self.decayed):
            gradient, places = tensors[ADAMW_SLOTS * number : ADAMW_SLOTS * number + 2]
            weight, _, _, copy = state = buffers[4 * number : 4 * number + 4]
            addresses = [x.address if x else 0 for x in (gradient, places, *state)]
            width = weight.size // places.size if places else 0
            facts = width, decays, number, (copy or weight).dtype == "bfloat16", weight.dtype in dtypes.HALVES
            rows += [(*addresses, i, min(i + length, weight.size), *facts) for i in range(0, weight.size, length)]
        return rows
