"""VGG: Simonyan and Zisserman, 2014."""

from dataclasses import dataclass

from mila import layers
from mila.applications.images.network import Network
from mila.applications.images.parts import chain
from mila.layers import KerasTensor


@dataclass(frozen=True, kw_only=True)
class VGG(Network):
    """A plain stack of 3×3 convolutions. It takes what `vgg16.preprocess_input` gives."""

    names_pools = False
    depths: tuple[int, ...]

    def features(self, x: KerasTensor) -> KerasTensor:
        for block, (depth, width) in enumerate(zip(self.depths, (64, 128, 256, 512, 512), strict=True), 1):
            for index in range(1, depth + 1):
                x = layers.Conv2D(width, 3, padding="same", activation="relu", name=f"block{block}_conv{index}")(x)
            x = layers.MaxPooling2D(2, name=f"block{block}_pool")(x)
        return x

    def top(self, x: KerasTensor) -> KerasTensor:
        hidden = [layers.Dense(4096, "relu", name=name) for name in ("fc1", "fc2")]
        return chain(x, layers.Flatten(name="flatten"), *hidden, self.classifier())
