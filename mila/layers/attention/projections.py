"""The dense layers within an attention layer."""

from string import ascii_uppercase
from typing import Any

from mila.layers.core.einsum_dense import EinsumDense
from mila.layers.layer import Layer, Shape

OF_WEIGHTS = tuple(f"{w}_{kind}" for w in ("kernel", "bias") for kind in ("initializer", "regularizer", "constraint"))
"""The attention layer's settings that its projections take."""


def projection(parent: Layer, name: str, shape: Shape, summed: int, new: Shape, **others: Any) -> EinsumDense:
    """A built layer that turns the last `summed` axes of such inputs into axes of the sizes `new`."""
    before, after = ascii_uppercase[:summed].lower(), ascii_uppercase[: len(new)]
    settings = {setting: getattr(parent, setting) for setting in (*OF_WEIGHTS, "use_bias", "trainable")}
    bias_axes = after if settings.pop("use_bias") else None
    equation = f"...{before},{before}{after}->...{after}"
    layer = EinsumDense(equation, new, None, bias_axes, dtype=parent.dtype_policy, name=name, **settings, **others)
    layer.build(shape)
    return layer
