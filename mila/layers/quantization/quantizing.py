"""The codes of all layers within a model."""

import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from mila import naming
from mila.graph import Variable
from mila.interrupts import uninterrupted
from mila.layers.layer import Layer
from mila.layers.quantization.bookkeeper import Bookkeeper
from mila.layers.quantization.coder import Coder
from mila.layers.quantization.quantizable import Quantizable
from mila.layers.tracking import layers_from
from mila.layers.weights import holder_counts
from mila.quantizers.configs import QuantizationConfig, resolved
from mila.registry import is_own

Filters: TypeAlias = str | Sequence[str] | Callable[[Layer], bool] | None

_MOST_LISTED = 8


class Care(NamedTuple):
    """What a model knows about one of its layers."""

    least_bits: int = 0
    """With more than 8, it stays floats."""
    gains: Variable | None = None
    """Those of the norm whose output it multiplies."""


class Choice(NamedTuple):
    config: QuantizationConfig
    gains: Variable | None


def choose(
    model: Layer, config: QuantizationConfig, filters: Filters, type_check: bool, known: Mapping[Layer, Care]
) -> dict[Quantizable, Choice]:
    """The layers to quantize, and how."""
    cares = defaultdict(Care, known)
    owner, is_wanted = naming.owner(model), _as_function(filters)
    if not model.built and not model.weights:
        raise ValueError(f"{owner} isn't yet built, so it has nothing to quantize. Call it on a batch first.")
    found = [x for x in layers_from(model) if isinstance(x, Quantizable) and cares[x].least_bits <= 8]
    wanted = list(filter(is_wanted, found))
    floats = [layer for layer in wanted if layer.mila_quantization is None]
    holders = holder_counts(model)
    reasons = {layer: reason for layer in floats if (reason := _why_not(layer, holders, type_check))}
    left = "".join(f" {naming.owner(x)} stays in floats: {reasons[x]}." for x in list(reasons)[:_MOST_LISTED])
    chosen = {
        layer: Choice(config if cares[layer].least_bits <= config.bits else resolved("int8"), cares[layer].gains)
        for layer in floats
        if layer not in reasons
    }
    if wanted and not floats:
        narrowest = min(wanted, key=lambda layer: layer.quantization_mode != "int4")
        if resolved(narrowest.mila_quantization).mode != config.mode:
            Coder(narrowest).require_possible()  # It raises, since the layer is quantized in another way.
    elif not chosen:
        among = "" if filters is None else f" that `filters` keeps, among {[x.name for x in found[:_MOST_LISTED]]}"
        raise ValueError(f"{owner} has no Dense, EinsumDense or Embedding to quantize{among}.{left}")
    for layer in chosen:
        Coder(layer).require_possible()
        Coder(layer).require_device_for(config)
    if reasons:
        warnings.warn(f"`quantize` leaves out {len(reasons)} layers.{left}", stacklevel=4)
    return chosen


def quantize(chosen: Mapping[Quantizable, Choice]) -> None:
    """All of them, or none."""
    coded = {layer: choice for layer, choice in chosen.items() if choice.config.mode != "float8"}
    encoded = {layer: Coder(layer).encoded(config, gains=gains) for layer, (config, gains) in coded.items()}
    with uninterrupted():
        for layer in chosen:
            if layer in encoded:
                Coder(layer).install(encoded[layer])
            else:
                Bookkeeper(layer).open()


def _why_not(layer: Quantizable, holders: Mapping[Any, int], type_check: bool) -> str | None:
    if type_check and not is_own(type(layer)):
        return "it is a subclass, which needs `type_check=False`"
    if holders[vars(layer).get(layer.mila_matrix)] > 1:
        return f"it shares its `{layer.mila_matrix}` with a layer that should hold it, and not its weight"
    return None


def _as_function(filters: Filters) -> Callable[[Layer], object]:
    if filters is None or callable(filters):
        return filters or (lambda layer: True)
    try:
        patterns = [re.compile(pattern) for pattern in ([filters] if isinstance(filters, str) else filters)]
    except (TypeError, re.error) as error:
        raise ValueError(
            f"`quantize` needs `filters` to be regular expressions or a function, but got {filters!r}: {error}."
        ) from None
    return lambda layer: any(pattern.search(layer.name) for pattern in patterns)
