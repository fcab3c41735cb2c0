"""What layers and losses use to get at a tensor's mask, and to leave its padding out."""

from typing import Any

from mila.graph import Tensor, TensorLike, faults, primitives
from mila.graph.padding import Padding
from mila.ops.logic import where
from mila.ops.operands import tensor
from mila.ops.probabilities import culprit

_FIXES = (
    "If each step keeps its place there, set that layer's `supports_masking` to True, and else give it a "
    "`compute_mask`. Or pass a mask or weights by hand. To treat padding as data, leave out `mask_zero` or `Masking`."
)


def padding_of(x: object) -> Padding | None:
    return x.padding if isinstance(x, Tensor) else None


def declared_mask(x: object) -> Any:
    """The mask that a layer, a loss or the user gave it, as against one that it has from the ops that made it."""
    padding = padding_of(x)
    return padding.mask if padding is not None and padding.declared else None


def is_lost(x: Any) -> bool:
    """Whether this is a padded sequence that its mask does not describe."""
    padding = padding_of(x)
    return padding is not None and padding.lost_in is not None and padding.is_sequence(x.shape)


def _refusal(who: str, padding: Padding) -> str:
    return f"{who} needs a mask to leave out padding, but {padding.lost_in} lost it by mixing or moving steps. {_FIXES}"


def wanted(who: str, x: Any, given: Any = None) -> Any:
    """The mask for a reader of `x` that would otherwise take padding for data: the given one, else that of `x`."""
    padding = padding_of(x)
    if given is not None or padding is None:
        return given
    if is_lost(x):
        raise ValueError(_refusal(who, padding))
    if padding.causal_in and not padding.lost_in:
        kept = tensor(padding.mask, "bool")
        faults.require(
            kept[..., :-1] | ~kept[..., 1:],
            f"{who} needs a mask to leave out padding, but {padding.causal_in} let later steps see the padding before "
            'them. Pad at the end, as `pad_sequences(padding="post")` does.',
        )
    return padding.mask


def of_scores(scores: TensorLike, y_pred: Any) -> Any:
    """The mask for a loss's or a metric's values. One that nobody declared counts only if each step has a value."""
    padding, own = padding_of(y_pred), declared_mask(scores)
    if padding is not None and own is not None and padding.covers(y_pred.shape) and own.ndim < len(padding.shape):
        return own  # Values with a mask for whole sequences have left out the masked steps themselves.
    if padding is None or padding.declared:
        return getattr(y_pred, "_keras_mask", None)
    fits = not padding.lost_in and tensor(scores).shape[: len(padding.shape)] == padding.shape
    return wanted(culprit(), y_pred) if fits else None


def require_unpadded(y_pred: Any, losses: Tensor, weights: Tensor | None) -> None:
    """Refuses losses for each step of predictions whose mask was lost, unless they are zero for padding anyway.

    Where the number of steps has changed, nothing says which are padding, so weights for each step are trusted.
    """
    padding = padding_of(y_pred)
    if padding is None or not is_lost(y_pred):
        return
    steps = y_pred.shape[: len(padding.shape)]
    if losses.shape[: len(steps)] != steps:
        return
    if steps == padding.shape:
        faults.require(spread(padding.original, losses) | (losses == 0), _refusal(culprit(), padding))
    elif weights is None or weights.shape[: len(steps)] != steps:
        raise ValueError(_refusal(culprit(), padding))


def spread(mask: TensorLike, x: Tensor) -> Tensor:
    """A mask of the leading axes, as booleans that broadcast to `x`."""
    mask = tensor(mask, "bool")
    return primitives.as_shape(mask, mask.shape + (1,) * (x.ndim - mask.ndim))


def blanked(x: Tensor, mask: Tensor | None, value: float = 0) -> Tensor:
    """`x` for a layer that sees to the mask itself: without one, and with `value` in the masked steps.

    Leaving those steps out later would not do, since a product with zero keeps a NaN or an infinity.
    """
    return x if mask is None else unmasked(where(spread(mask, x), x, value))


def unmasked(x: Tensor) -> Tensor:
    return x if x.padding is None else with_padding(x, None)


def with_padding(x: Tensor, padding: Padding | None) -> Tensor:
    """An alias, since others may go on using `x`."""
    alias = primitives.reshape(x, shape=x.shape)
    alias.padding = padding
    return alias
