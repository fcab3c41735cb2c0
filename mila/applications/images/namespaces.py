"""Keras's modules within `applications`. Each has some variants, and the scaling of pixels that they need."""

import re
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from mila.applications.images import catalog
from mila.applications.images.imagenet import decode_predictions, preprocess_input

_RANGES = {
    "caffe": "RGB pixels from 0 to 255 as BGR, less ImageNet's mean.",
    "tf": "Pixels from 0 to 255 as values from -1 to 1.",
    "torch": "RGB pixels from 0 to 255, standardized by ImageNet's mean and deviation.",
    None: "Returns `x`, since these models scale the pixels themselves.",
}


def _scaled(mode: str | None, x: Any, data_format: str | None = None) -> Any:
    return x if mode is None else preprocess_input(x, data_format, mode)


def _scaling(mode: str | None) -> Callable[..., Any]:
    """A partial function, so that a saved `Lambda` holds its ops, and not a name that several functions share."""
    function = partial(_scaled, mode)
    vars(function).update(__name__="preprocess_input", __doc__=_RANGES[mode], __module__=__name__)
    return function


def _module(name: str, preprocess: Callable[..., Any], titles: str = "") -> ModuleType:
    """One that `import` finds, with the variants whose titles match."""
    members = {title: getattr(catalog, title) for title in catalog.__all__ if re.fullmatch(titles, title)}
    members |= {"decode_predictions": decode_predictions, "preprocess_input": preprocess}
    module = sys.modules[f"mila.applications.{name}"] = ModuleType(f"mila.applications.{name}")
    vars(module).update(members, __all__=list(members))
    return module


_CAFFE, _TF, _TORCH, _PIXELS = map(_scaling, ["caffe", "tf", "torch", None])

convnext = _module("convnext", _PIXELS, "ConvNeXt.*")
densenet = _module("densenet", _TORCH, "DenseNet.*")
efficientnet = _module("efficientnet", _PIXELS, "EfficientNetB.")
efficientnet_v2 = _module("efficientnet_v2", _PIXELS, "EfficientNetV2.*")
imagenet_utils = _module("imagenet_utils", preprocess_input)
inception_v3 = _module("inception_v3", _TF, "InceptionV3")
mobilenet = _module("mobilenet", _TF, "MobileNet")
mobilenet_v2 = _module("mobilenet_v2", _TF, "MobileNetV2")
mobilenet_v3 = _module("mobilenet_v3", _PIXELS, "MobileNetV3.*")
resnet = _module("resnet", _CAFFE, r"ResNet\d+")
resnet50 = _module("resnet50", _CAFFE, "ResNet50")
resnet_v2 = _module("resnet_v2", _TF, "ResNet.*V2")
vgg16 = _module("vgg16", _CAFFE, "VGG16")
vgg19 = _module("vgg19", _CAFFE, "VGG19")
xception = _module("xception", _TF, "Xception")

__all__ = [name for name in dir() if getattr(globals()[name], "__name__", None) == f"mila.applications.{name}"]
