"""What several architectures are made of."""

from typing import cast

from mila.layers import KerasTensor, Layer


def chain(x: KerasTensor | list[KerasTensor], first: Layer, *others: Layer) -> KerasTensor:
    """Applies the layers in turn."""
    for layer in (first, *others):
        x = layer(x)
    return cast(KerasTensor, x)
