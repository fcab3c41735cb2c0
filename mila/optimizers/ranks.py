"""What an optimizer does when several ranks share each batch."""

from typing import TYPE_CHECKING

from mila.graph import Tensor, Variable, sharing
from mila.graph.scope import scope
from mila.graph.sharing import Share
from mila.optimizers.gradients import Gradients

if TYPE_CHECKING:
    from mila.optimizers.optimizer import Optimizer


def weighted(gradients: Gradients, share: Share | None) -> Gradients:
    """Such that the plain mean over the ranks is the batch's gradient. Even shares need no weighting."""
    if share is None or share.batch % share.ranks == 0:
        return gradients
    tensors = [tensor * (share.weight * share.ranks) for tensor in gradients.tensors]
    return Gradients(gradients.weights, tensors, gradients.scale)


def mean(gradients: Gradients, share: Share | None, due: Tensor | None = None) -> Gradients:
    """The mean of the ranks' weighted gradients, if an update is due. The weight first read is sent last."""
    if share is None:
        return gradients
    weights = gradients.weights
    first_read = {weight: time for time, weight in enumerate(scope.trace.stored if scope.trace else ())}
    pending = dict(zip(weights, gradients.tensors, strict=True))
    order = sorted(weights, key=lambda weight: -first_read.get(weight, 0))
    sums = dict(zip(order, sharing.summed([pending[weight] for weight in order], due), strict=True))
    combined = Gradients(weights, [sums[weight] for weight in weights], gradients.scale)
    combined.rescale(1 / share.ranks)
    return combined


def local_variables(optimizer: "Optimizer") -> list[Variable]:
    """Between two updates, each rank has its own values in these."""
    accumulator = optimizer.mila_state.accumulator
    return list(accumulator.sums.values()) if accumulator and optimizer.gradient_accumulation_steps else []


def pool_accumulators(optimizer: "Optimizer", ranks: int) -> None:
    """Gives all ranks the mean of theirs, which leads to the same update on any number of ranks."""
    if (steps := optimizer.gradient_accumulation_steps) and int(optimizer.mila_state.batches) % steps:
        for variable in local_variables(optimizer):
            variable.assign(sharing.summed([variable.value])[0] / ranks)
