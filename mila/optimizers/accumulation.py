"""Gradient accumulation: one update from several batches."""

from collections.abc import Mapping
from contextvars import ContextVar

from mila import ops
from mila.graph import Tensor, Variable
from mila.optimizers.gradients import Gradients

batch_count: ContextVar[Tensor | float] = ContextVar("what the gradients are a mean over", default=1)


class Accumulator:
    """`sums` has the weighted mean of the batches since the last update, times their number, and `count` their weight.

    With equal counts that is their plain sum, which is what Keras's files hold. There the count is unknown: -1.
    """

    def __init__(self, sums: Mapping[Variable, Variable], count: Variable) -> None:
        self.sums, self.count = sums, count

    def add(self, gradients: Gradients, applied: Variable, steps: int) -> tuple[Gradients, Tensor]:
        """Gives the mean of all `steps` batches, and whether this one is their last. Then the sums start anew."""
        due = (applied + 1) % steps == 0
        count = ops.convert_to_tensor(batch_count.get(), "float32")
        batches = ops.cast(applied % steps, "float32")
        before = ops.where((self.count < 0) | (batches == 0), batches * count, self.count)
        old = ops.divide_no_nan((batches + 1) * before, batches * (before + count))
        new = ops.divide_no_nan((batches + 1) * count, before + count)
        self.count.assign(before + count)
        slots = [self.sums[weight] for weight in gradients.weights]
        totals = [old * slot + new * gradient for slot, gradient in zip(slots, gradients.scaled(), strict=True)]
        for slot, total in zip(slots, totals, strict=True):
            slot.assign(ops.where(due, 0.0, total))
        return Gradients(gradients.weights, totals, 1 / steps), due
