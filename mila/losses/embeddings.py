"""Losses that compare the rows of a batch with each other."""

from mila import ops
from mila.graph import Tensor, TensorLike
from mila.graph.padding import Padding
from mila.losses import inputs, judging, labels
from mila.losses.symbols import recorded_whole
from mila.ops.probabilities import culprit

_NO_PAIR = -1e30
"""Unlike minus infinity, it leaves no NaN in the gradient of a row that has no pairs."""


def _labelled(y_true: TensorLike, embeddings: TensorLike) -> tuple[Tensor, Tensor]:
    ids, vectors = ops.convert_to_tensor(y_true), inputs.as_wide(embeddings)
    if vectors.ndim != 2 or ids.shape not in (vectors.shape[:1], (vectors.shape[0], 1)):
        raise ValueError(
            f"{culprit()} needs a class number for each row of embeddings (batch, features), but got the shapes "
            f"{ids.shape} and {vectors.shape}."
        )
    return ops.ravel(ids), vectors


@recorded_whole
def circle(
    y_true: TensorLike,
    y_pred: TensorLike,
    ref_labels: TensorLike | None = None,
    ref_embeddings: TensorLike | None = None,
    remove_diagonal: bool = True,
    gamma: float = 80,
    margin: float = 0.4,
) -> Tensor:
    """Draws embeddings of unit length towards the references of their class, and away from the others (Sun et al.,
    2020). By default the references are the batch's own rows that count. Rows that lack either kind are masked.
    """
    ids, vectors = _labelled(y_true, y_pred)
    ids = labels.whole(judging.tamed(ids))
    ref_ids, references = _labelled(
        ids if ref_labels is None else ref_labels, vectors if ref_embeddings is None else ref_embeddings
    )
    are_alike = ids[:, None] == labels.whole(ref_ids)
    positives, negatives = are_alike, ~are_alike
    if remove_diagonal:
        positives &= ~ops.eye(ids.shape[0], ref_ids.shape[0], dtype="bool")
    if (spared := judging.uncounted(ids.shape)) is not None:
        positives &= ~spared[:, None]
        if ref_embeddings is None:
            positives, negatives = positives & ~spared, negatives & ~spared
    distances = ops.maximum(1 - vectors @ ops.transpose(references), 0)
    pulls = ops.where(positives, gamma * (distances + margin) * (distances - margin), _NO_PAIR)
    pushes = ops.where(negatives, gamma * ops.relu(1 + margin - distances) * (1 - margin - distances), _NO_PAIR)
    losses = ops.softplus(ops.logsumexp(pulls, axis=1) + ops.logsumexp(pushes, axis=1))
    losses.padding = Padding.of(losses, losses != 0)
    return losses
