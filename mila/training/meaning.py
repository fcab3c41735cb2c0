"""What an output's loss says about that output and its targets, and so about how metrics must read them."""

from functools import partial
from typing import Any, Literal

from mila import dtypes, losses, naming, ops
from mila.graph import Tensor
from mila.losses import judging, labels
from mila.metrics.decisions import Link

Family = Literal["binary", "categorical", "sparse_categorical", "hinge", "distance"]

_MEMBERS: dict[Family, tuple[str, ...]] = {
    "binary": ("BinaryCrossentropy", "BinaryFocalCrossentropy", "Dice", "Tversky"),
    "categorical": ("CategoricalCrossentropy", "CategoricalFocalCrossentropy"),
    "sparse_categorical": (
        "SparseCategoricalCrossentropy",
        "SparseCategoricalFocalCrossentropy",
        "CategoricalGeneralizedCrossEntropy",
    ),
    "hinge": ("Hinge", "SquaredHinge"),
    "distance": ("MeanSquaredError", "MeanAbsoluteError", "MeanSquaredLogarithmicError", "Huber", "LogCosh"),
}


def family_of(loss: Any) -> Family | None:
    """The family of a built-in loss, be it an object or a function, or of a subclass."""
    function = getattr(loss, "fn", loss)
    for family, names in _MEMBERS.items():
        for name in names:
            if isinstance(loss, getattr(losses, name)) or function is getattr(losses, naming.snake_case(name)):
                return family
    return None


def kind_of_targets(y_true: Any, y_pred: Any, loss: Any = None) -> str:
    """What `"accuracy"` and `"crossentropy"` stand for. A binary loss on several outputs asks several questions."""
    is_one_choice = y_pred.activation is not None and y_pred.activation.name == "softmax"
    if y_pred.ndim < 2 or y_pred.shape[-1] == 1 or (family_of(loss) == "binary" and not is_one_choice):
        return "binary"
    return "sparse_categorical" if y_true.ndim < y_pred.ndim or y_true.shape[-1] == 1 else "categorical"


def link_of(loss: Any) -> Link | None:
    """What makes probabilities of an output that this loss trains, if it needs anything."""
    family, from_logits = family_of(loss), getattr(loss, "from_logits", False)
    if family == "hinge" or (family == "binary" and from_logits):
        return ops.sigmoid
    if family in ("categorical", "sparse_categorical") and from_logits:
        return partial(ops.softmax, axis=loss.axis)
    return partial(ops.clip, x_min=0, x_max=1) if family == "distance" else None


def real_targets(loss: Any, y_true: Tensor, y_pred: Tensor, sample_weight: Any) -> Tensor | None:
    """Which entries are no fillers, in the shape of the weights. A filler weighs zero and is no target for the loss."""
    weights = ops.convert_to_tensor(sample_weight)
    lengths = judging.leading_shape(weights.shape, y_true.shape)
    if lengths is None or not weights.ndim or weights.shape[y_pred.ndim - 1 :] not in ((), (1,)):
        return None
    if (family := family_of(loss)) == "sparse_categorical":
        senseless = labels.are_no_class(y_true, y_pred.shape[getattr(loss, "axis", -1)])
    elif family in ("binary", "categorical"):
        senseless = labels.are_not_binary(y_true) | judging.are_wild(y_true)
    elif dtypes.is_float(y_true.dtype):
        senseless = judging.are_wild(y_true)
    else:
        return None
    merged = [axis for axis, length in enumerate(lengths) if length == 1]
    return (weights != 0) | ~ops.reshape(ops.any(senseless, axis=merged), weights.shape)
