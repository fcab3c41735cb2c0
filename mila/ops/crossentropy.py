"""Cross-entropies of probabilities or logits. 16-bit predictions give float32 losses.

Probabilities that come straight from a softmax or a sigmoid are traded for its argument. That also holds with
`from_logits`. Others are clipped, and raise unless they lie in [0, 1].
"""

from mila import config
from mila.graph import Tensor, TensorLike, primitives, public
from mila.ops import fused, probabilities, reductions
from mila.ops.activations import log_softmax, softplus
from mila.ops.arithmetic import clip
from mila.ops.functions import log
from mila.ops.operands import floats, tensor, widened
from mila.ops.shapes import moveaxis, squeeze

__all__ = ["binary_crossentropy", "categorical_crossentropy", "sparse_categorical_crossentropy"]


def _clipped(p: Tensor) -> Tensor:
    return clip(p, config.epsilon(), 1 - config.epsilon())


def _alike(name: str, target: TensorLike, output: Tensor) -> tuple[Tensor, Tensor]:
    output = widened(output)
    target = tensor(target, output.dtype)
    if target.shape != output.shape:
        raise ValueError(f"`{name}` needs targets of the predictions' shape {output.shape}, but got {target.shape}.")
    return target, output


def class_scores(output: TensorLike, from_logits: bool, axis: int) -> tuple[Tensor, bool]:
    """The predictions with the classes last, as logits if those can be had, and whether they are."""
    output = floats(output)
    are_logits = probabilities.are_logits(output, from_logits, "softmax")
    output = moveaxis(output, axis, -1)
    logits = output if are_logits else probabilities.logits_of(output)
    return (output, False) if logits is None else (logits, True)


@public
def binary_crossentropy(target: TensorLike, output: TensorLike, from_logits: bool = False) -> Tensor:
    """`-target * log(p) - (1 - target) * log(1 - p)` for each element."""
    output = floats(output)
    logits = output if probabilities.are_logits(output, from_logits, "sigmoid") else probabilities.log_odds_of(output)
    target, scores = _alike("binary_crossentropy", target, output if logits is None else logits)
    if logits is not None:
        return target * softplus(-scores) + (1 - target) * softplus(scores)
    p = _clipped(scores)
    return -(target * log(p) + (1 - target) * log(1 - p))


@public
def categorical_crossentropy(
    target: TensorLike, output: TensorLike, from_logits: bool = False, axis: int = -1
) -> Tensor:
    """`-sum(target * log(p))` over the axis of classes, for targets that are one-hot or probabilities."""
    scores, are_logits = class_scores(output, from_logits, axis)
    target, scores = _alike("categorical_crossentropy", moveaxis(target, axis, -1), scores)
    logs = log_softmax(scores) if are_logits else log(_clipped(scores / reductions.sum(scores, -1, keepdims=True)))
    return -reductions.sum(target * logs, -1)


@public
def sparse_categorical_crossentropy(
    target: TensorLike, output: TensorLike, from_logits: bool = False, axis: int = -1
) -> Tensor:
    """`-log(p[target])`, for targets that number the classes from 0."""
    scores, are_logits = class_scores(output, from_logits, axis)
    labels = primitives.as_ids(tensor(target))
    if labels.ndim == scores.ndim and labels.shape[-1] == 1:
        labels = squeeze(labels, -1)
    if are_logits:
        return fused.softmax_cross_entropy(scores, labels, ignore_class=None, classes=scores.shape[-1])
    return fused.cross_entropy(scores, labels, ignore_class=None)
