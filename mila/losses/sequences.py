"""The loss of sequences whose labels are not aligned with their frames."""

from mila import ops
from mila.graph import Tensor, TensorLike
from mila.graph.padding import Padding
from mila.losses import inputs, judging
from mila.losses.symbols import recorded_whole
from mila.ops import masking
from mila.ops.ctc.loss import negative_log_likelihood
from mila.ops.probabilities import culprit

_BLANK = 0


@recorded_whole
def ctc(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """`ops.ctc_loss` of logits (batch, frames, classes). Class 0 is the blank, and pads the labels (batch, labels).

    Masked frames are left out.
    """
    labels, logits = masking.unmasked(ops.convert_to_tensor(y_true)), inputs.as_float(y_pred)
    if labels.ndim != 2 or logits.ndim != 3 or labels.shape[0] != logits.shape[0]:
        raise ValueError(
            f"{culprit()} needs labels of shape (batch, labels) and logits of shape (batch, frames, classes), but got "
            f"{labels.shape} and {logits.shape}."
        )
    mask = masking.wanted(culprit(), logits)
    are_frames = ops.broadcast_to(True if mask is None else masking.spread(mask, logits)[..., 0], logits.shape[:2])
    has_frames = ops.any(are_frames, axis=1)
    spared = judging.uncounted(has_frames.shape)
    counts = has_frames if spared is None else has_frames & ~spared
    labels = ops.where(counts[:, None], labels, _BLANK)
    labels = ops.take_along_axis(labels, ops.argsort(labels == _BLANK), axis=1)  # The blanks go last.
    losses = negative_log_likelihood(
        culprit(), labels, labels != _BLANK, masking.unmasked(logits), are_frames & counts[:, None], _BLANK
    )
    losses.padding = None if mask is None else Padding.of(losses, has_frames)
    return losses
