"""Models of images."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from mila import checks, config, dtypes, layers, ops
from mila.applications.images import resnet
from mila.applications.models.pretrained import Pretrained
from mila.applications.preprocessors import images as preprocessor
from mila.applications.preprocessors.files import PROCESSOR_FILES
from mila.applications.transformer.encoder import Encoder
from mila.applications.transformer.heads import Head
from mila.applications.transformer.inputs import Patches
from mila.applications.transformer.parts import Parts
from mila.applications.transformer.style import Style
from mila.graph import Tensor
from mila.layers import InputSpec, Layer
from mila.layers.symbolic import Shape
from mila.models import Model

S = TypeVar("S")


class ImageModel(Pretrained[S]):
    """A `backbone`, and a `head` unless the task is "features"."""

    backbone: Layer
    channels: int

    def _input_shape(self) -> Shape:
        return None, None, None, self.channels

    def preprocess(self, images: Any) -> NDArray[Any]:
        """A batch (B, H, W, C), from one or many paths, Pillow images or arrays of values from 0 to 255."""
        return preprocessor.prepare(self._files, images)

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        is_tensor = isinstance(inputs, Tensor)
        if not (is_tensor and inputs.ndim == 4 and inputs.shape[-1] == self.channels and dtypes.is_float(inputs.dtype)):
            got = f"{inputs.dtype} of shape {inputs.shape}" if is_tensor else f"a {type(inputs).__name__}"
            raise ValueError(
                f"{self._owner} takes floats of shape (batch, height, width, {self.channels}), but got {got}. "
                "`model.preprocess` makes them from images."
            )
        features = self.backbone(inputs)
        return features if self.head is None else self.head(self._pooled(features))

    def _pooled(self, features: Tensor) -> Tensor:
        return features


class PretrainedViT(ImageModel[Style]):
    """ViT and DINOv2, for images of any size. Without a head it gives the states of a first token and of each patch."""

    _kind_of_style = Style

    def build(self, input_shape: Any) -> None:
        parts = Parts(self.style, self.dtype_policy)
        self.backbone = Encoder(parts, Patches, "backbone")
        self.backbone.build(input_shape)
        self.head = Head(parts, len(self.labels), pools=True) if self.labels else None

    def _input_signature(self) -> Any:
        """The size that `preprocess` gives, or else the one that it was trained on."""
        blank = np.zeros((*np.broadcast_to(self.style.image_size, 2), self.channels), "uint8")
        shape = blank.shape if self._files.keys().isdisjoint(PROCESSOR_FILES) else self.preprocess(blank).shape[1:]
        return InputSpec("float32", (None, *shape), name="images")


@dataclass(frozen=True)
class _Residual(resnet.Design):
    channels: int = 3
    architecture: str | None = None
    """timm's name for it."""

    def checked(self, owner: object) -> Self:
        checks.one_of(owner, "block", self.block, ("basic", "bottleneck"))

        def sizes(name: str) -> tuple[int, ...]:
            given = np.ravel(getattr(self, name)).tolist() or [None]
            return tuple(checks.integer(owner, name, size) for size in given)

        depths, widths, stem = sizes("depths"), sizes("widths"), sizes("stem")
        if len(depths) != len(widths):
            raise ValueError(f"A ResNet needs a width for each depth, but got {widths} for {depths}.")
        return replace(self, depths=depths, widths=widths, stem=stem)


class PretrainedResNet(ImageModel[_Residual]):
    """The ResNets of `transformers` and timm, for images of any size. Without a head it gives its last feature map."""

    _kind_of_style = _Residual

    def build(self, input_shape: Any) -> None:
        images = layers.Input(input_shape[1:], dtype=self.compute_dtype, name="images")
        with config.assuming_channels_last():
            features = resnet.features(images, replace(self.style, dtype=self.dtype_policy))
        self.backbone = Model(images, features, name="backbone")
        self.head = layers.Dense(len(self.labels), dtype=self.dtype_policy, name="head") if self.labels else None
        if self.head is not None:
            self.head.build((None, features.shape[-1]))

    def _pooled(self, features: Tensor) -> Tensor:
        return ops.mean(features, axis=(1, 2))

    def _input_signature(self) -> Any:
        return InputSpec("float32", self._input_shape(), name="images")
