"""Which part of which weight each tensor of a checkpoint is."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import layers
from mila.applications.hub.family import Family, Settings
from mila.graph import Variable
from mila.layers import Layer
from mila.layers.language.attention import SelfAttention
from mila.layers.lora.adaptable import Adaptable
from mila.layers.lora.adapter import Adapter
from mila.layers.tracking import layers_in
from mila.quantizers.views import Codes, as_floats

_SUFFIXES: dict[type[Layer], dict[str, str]] = {
    layers.Dense: {"kernel": "weight", "bias": "bias"},
    layers.Conv1D: {"kernel": "weight", "bias": "bias"},
    layers.Conv2D: {"kernel": "weight", "bias": "bias"},
    layers.Embedding: {"embeddings": "weight"},
    layers.LayerNormalization: {"gamma": "weight", "beta": "bias"},
    layers.RMSNormalization: {"scale": "weight"},
    layers.BatchNormalization: {
        "gamma": "weight",
        "beta": "bias",
        "moving_mean": "running_mean",
        "moving_variance": "running_var",
    },
}


@dataclass(frozen=True)
class Place:
    name: str
    """Without the family's prefix."""
    holder: Layer
    attribute: str | None
    """None for a bias that the model goes without."""
    columns: range
    """Of the weight's last axis."""
    axes: tuple[int, ...]
    """The weight's, in the tensor's order."""
    is_head: bool

    @property
    def variable(self) -> Variable | None:
        """Without what LoRA adds to it."""
        return None if self.attribute is None else vars(self.holder)[self.attribute]

    @property
    def shape(self) -> tuple[int, ...]:
        """The tensor's."""
        leading = () if self.variable is None else as_floats(self.variable).shape[:-1]
        own = (*leading, len(self.columns))
        return tuple(own[axis] for axis in self.axes)

    def value(self) -> NDArray[Any]:
        assert self.attribute is not None
        if isinstance(self.holder, Adaptable) and isinstance(self.variable, Codes):
            whole = Adapter(self.holder).merged()
        else:
            whole = getattr(self.holder, self.attribute).numpy()
        return whole[..., self.columns.start : self.columns.stop].transpose(self.axes)

    def corner(self, row: int) -> tuple[int, ...]:
        """Where the tensor's rows from this one on begin in the weight."""
        corner = np.zeros(len(self.axes), int)
        corner[self.axes[0]] = row
        corner[-1] += self.columns.start
        return tuple(corner.tolist())


def places(model: Layer, family: Family, task: str, settings: Settings) -> list[Place]:
    return [
        place
        for names, is_head in [(family.names_for(settings), False), (family.tasks[task].names, True)]
        for path, name in names.items()
        for holder, attribute, indexed in _found(model, path.split("."), name)
        for place in _places_of(holder, attribute, indexed, family, is_head)
    ]


def _found(holder: Any, path: list[str], name: str) -> Iterator[tuple[Layer, str, str]]:
    """Each layer that has the path's last step, with that step, and the name with its index."""
    step, *rest = path
    if step == "*":
        for index, item in enumerate(holder):
            yield from _found(item, rest, name.replace("*", str(index), 1))
    elif (child := _child(holder, step)) is None:
        return
    elif rest:
        yield from _found(child, rest, name)
    else:
        yield holder, step, name


def _child(holder: Layer, step: str) -> Any:
    """The layers of a functional model go by their names."""
    if step in vars(holder):
        return vars(holder)[step]
    return next((layer for layer in layers_in(holder) if layer.name == step), None)


def _places_of(holder: Layer, step: str, name: str, family: Family, is_head: bool) -> Iterator[Place]:
    found = _child(holder, step)
    if isinstance(found, Variable):
        yield Place(name, holder, step, range(found.shape[-1]), tuple(range(len(found.shape))), is_head)
        return
    suffixes = next((known for kind, known in _SUFFIXES.items() if isinstance(found, kind)), {})
    stem, width = name.removesuffix(".weight"), 0
    if stem != name:
        suffixes = {attribute: suffix for attribute, suffix in suffixes.items() if suffix == "weight"}
    for attribute, suffix in suffixes.items():
        if (variable := vars(found).get(attribute)) is None:
            if family.always_biased:
                yield Place(f"{stem}.{suffix}", found, None, range(width), (0,), is_head)
            continue
        shape = as_floats(variable).shape
        axes, width = tuple(range(len(shape))), shape[-1]
        if attribute == "kernel" and (family.is_transposed or is_head):
            axes = (axes[-1], axes[-2], *axes[:-2])
        for part, columns in _side_by_side(stem, width, holder):
            yield Place(f"{part}.{suffix}", found, attribute, columns, axes, is_head)


def _side_by_side(name: str, width: int, holder: Layer) -> Iterator[tuple[str, range]]:
    """The parts are equally wide, unless their attention layer counts its `heads` apart."""
    before, listed, after = re.split("[{}]", name) if "{" in name else (name, "", "")
    parts = listed.split(",")
    shares = holder.heads if isinstance(holder, SelfAttention) and len(parts) == 3 else [1] * len(parts)
    borders = [share * width // sum(shares) for share in accumulate(shares, initial=0)]
    for part, (start, stop) in zip(parts, pairwise(borders), strict=True):
        yield before + part + after, range(start, stop)
