"""The dense layers within an attention layer."""

from string import ascii_lowercase, ascii_uppercase
from typing import TYPE_CHECKING

from mila.layers.core.einsum_dense import EinsumDense
from mila.layers.layer import Shape

if TYPE_CHECKING:
    from mila.layers.attention.heads import AttentionInHeads

OF_WEIGHTS = tuple(f"{w}_{kind}" for w in ("kernel", "bias") for kind in ("initializer", "regularizer", "constraint"))
"""The attention layer's settings that its projections take."""


def projection(
    parent: "AttentionInHeads", name: str, shape: Shape, summed: int, new: Shape, activation: str | None = None
) -> EinsumDense:
    """A built layer that turns the last `summed` axes of such inputs into axes of the sizes `new`."""
    before, after = ascii_lowercase[:summed], ascii_uppercase[: len(new)]
    settings = parent._get_common_kwargs_for_sublayer()
    settings |= {"name": name, "trainable": parent.trainable}
    equation = f"...{before},{before}{after}->...{after}"
    layer = EinsumDense(equation, new, activation, after if parent.use_bias else None, **settings)
    layer.build(shape)
    return layer
