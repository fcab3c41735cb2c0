"""What an architecture is told, and the head that most of them have."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from mila import layers
from mila.activations import ActivationLike
from mila.applications.images.parts import chain
from mila.layers import KerasTensor


@dataclass(frozen=True, kw_only=True)
class Network:
    """Keras's shared arguments. An architecture adds its own as fields, and gives `features`."""

    arguments: ClassVar[str] = "include_top weights input_tensor input_shape pooling classes classifier_activation name"
    """The fields that a caller may set, in Keras's order."""
    smallest: ClassVar[int] = 32
    """The least height and width."""
    names_pools: ClassVar[bool] = True
    """Whether Keras gives the layer of `pooling` a name."""

    include_top: bool = True
    weights: str | os.PathLike[str] | None = "imagenet"
    input_tensor: KerasTensor | None = None
    input_shape: Sequence[int | None] | None = None
    pooling: str | None = None
    classes: int = 1000
    classifier_activation: ActivationLike = "softmax"
    name: str | None = None
    size: int | None = 224
    """Of the images that the classifier is made for. With None it takes any."""

    @property
    def model_name(self) -> str | None:
        return self.name

    @property
    def trained_size(self) -> int | None:
        """Of the images that the published weights were trained on."""
        return self.size

    def features(self, x: KerasTensor) -> KerasTensor:
        """The last feature map of a batch of images."""
        raise NotImplementedError

    def top(self, x: KerasTensor) -> KerasTensor:
        return chain(x, layers.GlobalAveragePooling2D(name="avg_pool"), self.classifier())

    def pooled(self, x: KerasTensor) -> KerasTensor:
        """The output without a top."""
        if not self.pooling:
            return x
        pool = layers.GlobalAveragePooling2D if self.pooling == "avg" else layers.GlobalMaxPooling2D
        return chain(x, pool(name=f"{self.pooling}_pool" if self.names_pools else None))

    def classifier(self) -> layers.Dense:
        return layers.Dense(self.classes, self.classifier_activation, name="predictions")
