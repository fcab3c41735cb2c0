"""From a row of the catalog to Keras's function: its signature, checks, input, head and weights."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from inspect import Parameter, Signature
from typing import Any

from mila import activations, checks
from mila.applications.images import published
from mila.applications.images.network import Network
from mila.applications.images.parts import channel_axis, history, image_shape, sides
from mila.graph.variable import initializers_waiting
from mila.layers import Input, InputLayer, KerasTensor
from mila.layers.symbolic import Shape, one_or_list
from mila.models import Model


def variant(title: str, row: Network) -> Callable[..., Model]:
    """The function that makes this model. Its defaults are the row's values."""
    kind = Parameter.POSITIONAL_OR_KEYWORD
    signature = Signature([Parameter(name, kind, default=getattr(row, name)) for name in row.arguments.split()])

    def make(*args: Any, **kwargs: Any) -> Model:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{title}(): {error}. It takes {signature}.") from None
        given["name"] = given.get("name") or row.name
        return _model(title, replace(row, **given))

    make.__name__ = make.__qualname__ = title
    make.__module__, make.__doc__ = f"{__package__}.catalog", type(row).__doc__
    vars(make)["__signature__"] = signature
    return make


def _model(title: str, network: Network) -> Model:
    _check(title, network)
    images = _input(title, network)
    weights = published.fetch(title, network) if network.weights == "imagenet" else network.weights
    with nullcontext() if weights is None else initializers_waiting():
        features = network.features(images)
        outputs = network.top(features) if network.include_top else network.pooled(features)
        sources = [call.outputs for call in history(images) if isinstance(call.operation, InputLayer)]
        model = Model(one_or_list(sources), outputs, name=network.model_name)
        if weights is not None:
            model.load_weights(weights)
    return model


def _check(title: str, network: Network) -> None:
    weights = network.weights
    is_path = isinstance(weights, str | os.PathLike) and os.path.exists(weights)
    if not (weights is None or weights == "imagenet" or is_path):
        raise ValueError(f"{title} needs `weights` to be None, 'imagenet' or a file that exists, but got {weights!r}.")
    if not network.include_top:
        checks.one_of(title, "pooling", network.pooling or None, (None, "avg", "max"))
        return
    checks.integer(title, "classes", network.classes)
    is_as_trained = activations.get(network.classifier_activation) in (activations.softmax, activations.linear)
    if weights == "imagenet" and not (network.classes == 1000 and is_as_trained):
        raise ValueError(
            f"{title}'s ImageNet classifier has 1000 classes, and a softmax or no activation, but got "
            f"classes={network.classes} and classifier_activation={network.classifier_activation!r}. "
            "For a classifier of your own, pass `include_top=False` and add it."
        )


def _input(title: str, network: Network) -> KerasTensor:
    images = network.input_tensor
    if images is None:
        images = Input(_shape(title, network))
    elif not isinstance(images, KerasTensor) or images.made_by is None:
        raise TypeError(f"{title} needs `input_tensor` to come from `mila.Input`, but got a {type(images).__name__}.")
    shape, axis = images.shape[1:], channel_axis() - 1
    if len(shape) != 3 or shape[axis] is None or any(n is not None and n < network.smallest for n in sides(shape)):
        axes = "(height, width, channels)" if axis else "(channels, height, width)"
        raise ValueError(
            f"{title} needs images of shape {axes}, of at least {network.smallest} pixels each way, but got {shape}."
        )
    if network.weights == "imagenet" and shape[axis] != 3:
        raise ValueError(f"{title}'s ImageNet weights need 3 channels, but got shape {shape}. Convert images to RGB.")
    stated = shape if network.input_shape is None else tuple(network.input_shape)
    if len(stated) != 3 or any(None not in (a, b) and a != b for a, b in zip(stated, shape, strict=True)):
        raise ValueError(f"{title} got input_shape={stated}, but an `input_tensor` of {shape}. Pass only one of them.")
    return images


def _shape(title: str, network: Network) -> Shape:
    size = network.trained_size if network.include_top else None
    default = image_shape(size, size, 3)
    if network.input_shape is None:
        return default
    shape = tuple(network.input_shape)
    is_published = network.weights == "imagenet"
    fits = shape == default if is_published else None not in shape
    if size is not None and not fits:
        needed = f"input_shape={default}" if is_published else "a known height and width"
        raise ValueError(f"{title}'s classifier needs {needed}, but got {shape}. Or pass `include_top=False`.")
    return shape
