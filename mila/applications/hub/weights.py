"""Moves weights between a checkpoint's tensors and a model, a piece at a time."""

import math
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import dtypes
from mila.applications.hub.configs import matches
from mila.applications.hub.family import Family
from mila.applications.hub.layout import Place
from mila.applications.hub.tensors import Promised, Stored
from mila.backend.core import DeviceContext
from mila.backend.core.cores import usable_cores
from mila.backend.policy import get_context
from mila.layers import Layer
from mila.layers.lora.adapter import Adapter
from mila.layers.quantization.coder import Coder
from mila.layers.quantization.quantizing import Choice
from mila.layers.weights import Weights
from mila.quantizers.views import as_floats

_ELEMENTS_A_READER = 1 << 26
_MOST_READERS = 8
_OLD_SPELLINGS = {r"LayerNorm\.gamma$": "LayerNorm.weight", r"LayerNorm\.beta$": "LayerNorm.bias"}


def by_plain_names(tensors: Mapping[str, Stored], family: Family) -> dict[str, Stored]:
    """Without the prefix, and in today's spelling."""
    renamed: dict[str, Stored] = {}
    for name, stored in tensors.items():
        name = name.removeprefix(family.prefix)
        for old, new in {**_OLD_SPELLINGS, **family.respelled}.items():
            name = re.sub(old, new, name)
        if name in renamed and not stored.equals(renamed[name]):
            raise ValueError(f"The checkpoint has two different tensors for '{name}'.")
        renamed[name] = stored
    return renamed


def assign(
    places: Sequence[Place],
    tensors: Mapping[str, Stored],
    family: Family,
    new: Collection[Layer],
    quantized: Mapping[Any, Choice],
) -> set[str]:
    """Sets all weights but those of the `new` layers, and returns the names of the tensors that it used.

    Each of the `quantized` layers gives up its floats before the next has any.
    """
    context, used = get_context(), set()
    copies: defaultdict[Layer, list[Callable[[], None]]] = defaultdict(list)
    for place in places:
        if place.holder in new:
            continue
        if place.variable is not None and matches(family.absent, place.name):
            place.variable.assign_block(place.corner(0), np.zeros(place.shape, "float32"), context)
            continue
        stored = _checked(place, tensors.get(place.name))
        used.add(place.name)
        if place.variable is not None:
            copies[place.holder] += [partial(_copy, stored, rows, place, context) for rows in stored.pieces()]
        elif stored.read().any():
            raise ValueError(
                f"The model has no biases, but the checkpoint's '{place.name}' is not zero: use `use_bias=True`."
            )
    # Each reader holds a piece or two, so a small model gets few.
    size = sum(math.prod(place.shape) for place in places)
    pool = ThreadPoolExecutor(min(usable_cores(), _MOST_READERS, 1 + size // _ELEMENTS_A_READER))
    try:
        list(pool.map(operator.call, (copy for layer in copies if layer not in quantized for copy in copies[layer])))
        largest_first = sorted(quantized, key=lambda layer: -Adapter(layer).base.size)  # Then it is held alone.
        for layer in largest_first:
            list(pool.map(operator.call, copies[layer]))
            Adapter(layer).base.place(context)  # One that a subclass has added is drawn now.
            Coder(layer).conform(*quantized[layer])
    finally:
        pool.shutdown(cancel_futures=True)
    return used


def _checked(place: Place, stored: Stored | None) -> Stored:
    if stored is None:
        raise ValueError(f"The checkpoint has no tensor '{place.name}', which its config calls for.")
    if stored.shape != place.shape or stored.dtype not in dtypes.FLOATS:
        raise ValueError(
            f"The config calls for floats of shape {place.shape} in '{place.name}', but the checkpoint has "
            f"{stored.dtype} of shape {stored.shape}."
        )
    return stored


def _copy(stored: Stored, rows: range, place: Place, context: DeviceContext) -> None:
    assert place.variable is not None
    place.variable.assign_block(place.corner(rows.start), stored.read(rows).transpose(np.argsort(place.axes)), context)


def promised(model: Layer, places: Sequence[Place], family: Family, prefix: str) -> dict[str, Promised]:
    """The tensors of a model, as floats and with its adapters merged."""
    held = {place.variable for place in places}
    adapted = {place.holder for place in places if getattr(place.holder, "lora_enabled", False)}
    held |= {weight for layer in adapted for weight in Weights.of(layer).own if weight.name.startswith("lora_")}
    if others := [weight.path for weight in model.weights if weight not in held and weight.parameter_count]:
        raise ValueError(
            f"A checkpoint of {family.model_type} has no place for the weights {others[:5]}. "
            "`model.save` and `model.save_weights` keep them."
        )
    tensors = {}
    for place in places:
        if not matches(family.absent, place.name):
            dtype = model.variable_dtype if place.variable is None else as_floats(place.variable).dtype
            name = place.name if place.is_head else prefix + place.name
            tensors[name] = Promised(place.shape, dtype, partial(_value, place, dtype))
    return tensors


def _value(place: Place, dtype: str) -> NDArray[Any]:
    array = np.zeros(place.shape) if place.variable is None else place.value()
    return array.astype(dtypes.NUMPY[dtype], copy=False)
