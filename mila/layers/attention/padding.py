"""Keeps padded steps out of attention, whatever values they hold."""

import operator
from functools import reduce

from mila import ops
from mila.graph import Tensor
from mila.ops import masking

_HARMLESS = 1e15
"""With float32's range, products of smaller values stay finite, so a mask alone keeps them out."""


def real_keys(who: str, by_hand: bool, *sequences: tuple[Tensor, Tensor | None]) -> Tensor | None:
    """The steps that the masks of values and keys both keep. With a mask given `by_hand`, a lost one is no loss."""
    found = [given if by_hand and masking.is_lost(x) else masking.wanted(who, x, given) for x, given in sequences]
    distinct = dict.fromkeys(mask for mask in found if mask is not None)
    return reduce(operator.and_, (ops.cast(mask, "bool") for mask in distinct)) if distinct else None


def blanked(
    query: Tensor,
    value: Tensor,
    key: Tensor,
    query_mask: Tensor | None,
    kept: Tensor | None,
    attention_mask: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The three with zeros in padded steps. If they can, equal ones stay one tensor, to be projected at once."""
    batch, *steps, _ = value.shape
    if attention_mask is not None and attention_mask.shape in ((batch, 1, *steps), (batch, 1, 1, *steps)):
        seen = ops.reshape(ops.cast(attention_mask, "bool"), value.shape[:-1])
        kept = seen if kept is None else kept & seen
    if query is value is key and query_mask is kept:
        return (masking.blanked(query, kept),) * 3
    if query is value is key and query_mask is None and kept is not None and query.dtype != "float16":
        # Hidden keys are still queries here, so only those values go that no mask could hide.
        return (masking.unmasked(ops.where(kept[..., None] | (abs(query) < _HARMLESS), query, 0)),) * 3
    values = masking.unmasked(masking.blanked(value, kept))
    keys = values if key is value else masking.unmasked(masking.blanked(key, kept))
    return masking.blanked(query, query_mask), values, keys
