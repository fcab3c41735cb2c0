"""Layers that are made from other layers."""

from typing import Any, Self

from mila import registry
from mila.layers.layer import Layer
from mila.registry.custom import CustomObjects

__all__ = ["Wrapper"]


class Enclosing(Layer):
    """Its config holds layers or functions, which may be the user's own."""

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: CustomObjects = None) -> Self:
        """Rebuilds it from `get_config`. `custom_objects` has the user's classes and functions, by name."""
        with registry.custom_object_scope(custom_objects):
            return super().from_config(config)


class Wrapper(Enclosing):
    """The base of layers that add to what one `layer` does. It builds and stores that, and a subclass gives `call`."""

    def __init__(self, layer: Layer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(layer, Layer):
            raise ValueError(f"{self._owner} wraps a layer, but got {layer!r}.")
        self.layer = layer

    def build(self, input_shape: Any = None) -> None:
        if not self.layer.built:
            self.layer.build(input_shape)
