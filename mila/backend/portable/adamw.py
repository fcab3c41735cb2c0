"""What AdamW's kernels have in common on every device: a table of runs, so that one launch covers all parameters."""

from typing import Any

from mila import dtypes
from mila.backend.contracts.adamw import ADAMW_SCALARS, ADAMW_SLOTS
from mila.backend.core import Buffer, Operation, Spec
from mila.backend.core.operation import Context

GRADIENT, WEIGHT, M, V, COPY, START, STOP, DECAYS, NUMBER, IS_BFLOAT16, ROUNDS, COLUMNS = range(12)


class TabledAdamW(Operation[Context]):
    def build(self, *inputs: Spec | None, beta_1: float, beta_2: float, decayed: tuple[bool, ...]) -> None:
        self.betas = tuple(map(float, (beta_1, 1 - beta_1, beta_2, 1 - beta_2)))
        self.decayed = decayed
        self.dtypes = {x.dtype for x in inputs if x}
        self.elements = sum(x.size for x in inputs[ADAMW_SCALARS::ADAMW_SLOTS] if x)

    def scalars(self, buffers: tuple[Any, ...]) -> tuple[Any, ...]:
        """From `forward`'s arguments."""
        return *buffers[4 * len(self.decayed) :][:ADAMW_SCALARS], self.context.fault, self.betas

    def runs(self, buffers: tuple[Any, ...], length: int) -> list[tuple[int, ...]]:
        """A row of the columns above for each `length` elements of each parameter."""
        gradients: tuple[Buffer, ...] = buffers[4 * len(self.decayed) + ADAMW_SCALARS :: ADAMW_SLOTS]
        rows: list[tuple[int, ...]] = []
        for number, (gradient, decays) in enumerate(zip(gradients, self.decayed, strict=True)):
            weight, _, _, copy = state = buffers[4 * number : 4 * number + 4]
            addresses = [x.address if x else 0 for x in (gradient, *state)]
            flags = decays, number, (copy or weight).dtype == "bfloat16", weight.dtype in dtypes.HALVES
            rows += [(*addresses, i, min(i + length, weight.size), *flags) for i in range(0, weight.size, length)]
        return rows
