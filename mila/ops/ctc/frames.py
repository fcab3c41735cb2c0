"""The arguments that the loss and the decoders share."""

from mila import checks
from mila.graph import Tensor, TensorLike, faults, primitives
from mila.ops.activations import log_softmax
from mila.ops.creation import arange
from mila.ops.crossentropy import class_scores
from mila.ops.functions import log
from mila.ops.logic import where
from mila.ops.operands import floats, tensor, widened
from mila.ops.shapes import ravel


def scores_and_blank(who: str, scores: TensorLike, mask_index: int | None) -> tuple[Tensor, int]:
    """The blank's class counts from the end if it is negative, and None is the last."""
    scores = floats(scores)
    if scores.ndim != 3:
        raise ValueError(f"{who} needs logits of shape (batch, frames, classes), but got {scores.shape}.")
    classes = scores.shape[-1]
    blank = -1 if mask_index is None else mask_index
    return scores, checks.integer(who, "mask_index", blank, least=-classes, most=classes - 1) % classes


def within(who: str, name: str, lengths: TensorLike, rows: int, most: int) -> Tensor:
    """From a length for each row to booleans (rows, most), which mark the places that count."""
    lengths = tensor(lengths)
    if lengths.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"{who} needs `{name}` to have a length for each of {rows} rows, but got {lengths.shape}.")
    lengths = primitives.as_ids(ravel(lengths))
    faults.require(
        (lengths >= 0) & (lengths <= most),
        f"{who} got <value> in `{name}`, which its axis does not hold. Count frames after any strides or pooling.",
        lengths,
    )
    return arange(most) < lengths[:, None]


def log_probabilities(logits: Tensor, are_frames: Tensor) -> Tensor:
    """Logits that have been through a softmax do not go through another. Padding may hold anything."""
    scores, are_logits = class_scores(logits, from_logits=True, axis=-1)
    scores = where(are_frames[..., None], widened(scores), 1)
    return log_softmax(scores) if are_logits else log(scores)
