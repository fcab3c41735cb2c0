"""The cross-entropies of integer labels."""

from mila import config
from mila.backend.contracts import fused as contracts
from mila.backend.contracts.fused import LABEL_ADVICE
from mila.graph import Tensor, as_shape, elementwise, primitives
from mila.graph.elementwise import scalar, where
from mila.graph.op import fused
from mila.ops.fused.lines import along, counting, shifted
from mila.ops.operands import widened


def _loss_at(losses: Tensor, targets: Tensor, ignore_class: int | None) -> Tensor:
    """Each row's entry at its target. Gathering from the list of classes is what checks the target."""
    classes, zero = counting(losses.shape[-1]), scalar(0, losses.dtype)
    counted = None if ignore_class is None else targets != ignore_class
    targets = targets if counted is None else where(counted, targets, scalar(0, "int32"))
    checked = primitives.gather(classes, targets, axis=0, what="labels", advice=LABEL_ADVICE)
    chosen = where(as_shape(checked, (*targets.shape, 1)) == classes, losses, zero)
    picked = primitives.reduce_axes(chosen, "sum", (targets.ndim,))
    return picked if counted is None else where(counted, picked, zero)


@fused(contracts.cross_entropy)
def cross_entropy(probabilities: Tensor, targets: Tensor, *, ignore_class: int | None) -> Tensor:
    p = widened(probabilities)
    low, high = scalar(config.epsilon(), p.dtype), scalar(1 - config.epsilon(), p.dtype)
    p = where(p < low, low, where(p > high, high, p))
    return _loss_at(elementwise.log(along(p, "sum")) - elementwise.log(p), targets, ignore_class)


@fused(contracts.softmax_cross_entropy)
def softmax_cross_entropy(logits: Tensor, targets: Tensor, *, ignore_class: int | None, classes: int) -> Tensor:
    z = shifted(widened(primitives.cropped_to(logits, (*logits.shape[:-1], classes))))
    return _loss_at(elementwise.log(along(elementwise.exp(z), "sum")) - z, targets, ignore_class)
