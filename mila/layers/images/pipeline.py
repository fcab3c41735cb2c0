"""`Pipeline`: preprocessing layers in a row."""

from collections.abc import Iterable
from typing import Any

from mila import tree
from mila.graph.text import is_text
from mila.layers import conversion
from mila.layers.layer import Layer
from mila.layers.masks import with_mask

__all__ = ["Pipeline"]


class Pipeline(Layer):
    """Calls its layers one after the other. Unlike a `Sequential` it is no model, and trains by default."""

    _convert_input_args = False

    def __init__(self, layers: Iterable[Layer], name: str | None = None) -> None:
        super().__init__(name=name)
        self._pipeline_layers = list(layers)
        for layer in self._pipeline_layers:
            if not isinstance(layer, Layer):
                raise ValueError(f"{self._owner} takes layers, but got {layer!r}. Wrap a function in `Lambda`.")

    @property
    def layers(self) -> list[Layer]:
        """The layers, in order."""
        return self._pipeline_layers

    def call(self, inputs: Any, training: bool | None = True, mask: Any = None) -> Any:
        x = inputs
        if mask is not None and not tree.is_nested(mask):
            x = with_mask(x if is_text(x) else conversion.to_tensors(x, None, autocast=False), mask)
        for layer in self.layers:
            x = layer(x)
        return x
