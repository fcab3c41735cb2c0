"""From scores and labels to the yes or no that a metric counts."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar

from mila import ops
from mila.ambient import setting
from mila.graph import Tensor, TensorLike
from mila.losses import inputs
from mila.ops.probabilities import require_probabilities

Link = Callable[[Tensor], Tensor]
"""Turns a model's output into probabilities."""

_linked: ContextVar[tuple[object, Link | None]] = ContextVar("an output and its link", default=(None, None))


def linking(output: object, link: Link | None) -> AbstractContextManager[None]:
    """Inside the block, a metric that needs probabilities, and gets this very tensor, applies `link` to it."""
    return setting(_linked, (output, link))


def as_probabilities(y_pred: TensorLike, fix: str) -> Tensor:
    """The predictions as probabilities, with their mask. Other scores raise, unless their link is known."""
    scores, (output, link) = ops.convert_to_tensor(y_pred), _linked.get()
    if link is None or y_pred is not output or scores.activation is not None:
        require_probabilities(inputs.probable(scores), fix)
        return scores
    result = link(inputs.as_wide(scores))
    result.padding = scores.padding
    return result


def comparable(y_pred: TensorLike, thresholds: Sequence[float], fix: str) -> TensorLike:
    """The predictions on the scale of the thresholds, which are probabilities if all lie strictly between 0 and 1."""
    return as_probabilities(y_pred, fix) if all(0 < level < 1 for level in thresholds) else y_pred


def are_positive(y_true: Tensor) -> Tensor:
    """A smoothed label counts for the nearer class, -1 is a no, and a mask's 255 is a yes."""
    return y_true > 0.5


def have_fractions(x: Tensor) -> Tensor:
    return ops.floor(x) < x
