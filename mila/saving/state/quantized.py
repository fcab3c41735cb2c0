"""What a config leaves out about quantized layers: those within others, which it does not list."""

import re
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from mila import naming, registry
from mila.dtype_policies import QuantizedFloat8DTypePolicy
from mila.graph import Variable
from mila.graph.float8.ledger import OPERANDS
from mila.layers import Layer
from mila.layers.attention.heads import AttentionInHeads
from mila.layers.lora.adapter import Adapter
from mila.layers.quantization.coder import Coder
from mila.layers.quantization.quantizable import Quantizable
from mila.layers.tracking import layers_from, layers_in
from mila.quantizers import Int4QuantizationConfig, Int8QuantizationConfig, QuantizationConfig
from mila.quantizers.configs import resolved
from mila.quantizers.views import Codes
from mila.saving import configs
from mila.saving.configs import Config, Route
from mila.saving.containers.hdf5 import Array
from mila.saving.state import paths
from mila.saving.state.paths import Owners

Layout: TypeAlias = dict[str, Config]
"""The config of each quantized layer, by its path."""


def layout_of(owners: Owners) -> Layout:
    return {
        path: configs.as_written(config)
        for path, layer in owners.items()
        if isinstance(layer, Quantizable) and (config := layer.mila_quantization)
    }


def conform(model: Layer, layout: Layout) -> None:
    """Quantizes a new model as its original was, whatever its config says."""
    owners = paths.walk(model) if layout else {}
    present = layout_of(owners)
    for path, stored in layout.items():
        if not isinstance(layer := owners.get(path), Quantizable):
            raise ValueError(f"{naming.owner(model)} has no layer for the quantized weights at '{path}'.")
        if present.get(path) != stored:
            Coder(layer).conform(resolved(registry.deserialize(stored, "quantizers")))


def follow(layer: Layer, arrays: Sequence[Array]) -> None:
    """Quantizes a new layer if Keras has stored codes or a ledger for it."""
    if not isinstance(layer, Quantizable) or not layer.built or layer.quantization_mode:
        return
    if len(arrays) > 1 and arrays[0].dtype == np.int8:
        own = arrays[: -(len(arrays) // 2)] if layer._other_kernels() else arrays
        Coder(layer).conform(_config_for(Adapter(layer).shape, own))
    elif _has_ledger(arrays) and not _has_ledger(layer.weights):
        layer.dtype_policy = QuantizedFloat8DTypePolicy("float8", layer.dtype_policy.name, arrays[-1].size)


def _has_ledger(arrays: Sequence[Array | Variable]) -> bool:
    """Whether they hold a scale and a history for each operand."""
    ranks = [array.ndim for array in arrays]
    return any(ranks[start : start + 2 * len(OPERANDS)] == [0, 1] * len(OPERANDS) for start in range(1, len(ranks)))


def _config_for(shape: tuple[int, ...], arrays: Sequence[Array]) -> QuantizationConfig:
    """The arrays do not say whether inputs were rounded, so that is as by Keras's default."""
    codes = arrays[0]
    if len(arrays) > 3 and arrays[-2].dtype == np.int8:
        block_of_row = arrays[-1]
        length = int(np.sum(block_of_row == 0))
        return Int4QuantizationConfig(block_size=length if block_of_row.any() else max(length, 128))
    is_one_nibble = shape[-1] == 1 and codes.view("uint8").max() < 16
    if codes.shape == shape and not is_one_nibble:
        return Int8QuantizationConfig()
    return Int4QuantizationConfig(block_size=None)


def difference(weights: Sequence[Variable], arrays: Sequence[Array]) -> str | None:
    """What to do, if the weights of a layer cannot take the file's since they are not quantized alike."""
    codes = next((weight for weight in weights if isinstance(weight, Codes)), None)
    int8_here, int8_there = ([x for x in each if x.dtype == "int8"] for each in (weights, arrays))
    if len(weights) > len(arrays) and _has_ledger(weights) and not _has_ledger(arrays):
        return 'is in float8, but the file is not. Load the weights first, and call `quantize("float8")` then.'
    if len(weights) < len(arrays) and _has_ledger(arrays) and not _has_ledger(weights):
        return 'is not in float8, but the file is. Call `quantize("float8")` first.'
    if codes is not None and arrays and not int8_there:
        return "is quantized, but the file has floats. Load the weights first, and call `quantize` then."
    if codes is None and len(int8_there) > len(int8_here) and any(array.ndim > 1 for array in int8_there):
        return "has floats, but the file is quantized. Call `quantize` first, with the mode and block size of the file."
    if codes is not None and sorted(x.shape for x in weights) != sorted(x.shape for x in arrays):
        mode = codes.integers.config.policy_mode
        return f"is quantized as {mode}, but the file has another mode, block size or shape. Keras's block size is 128."
    return None


def tell_keras(config: Config, model: Layer) -> list[tuple[Route, Config]]:
    """Keras builds quantized projections only in an attention layer whose policy lists them. Gives what it replaces."""
    maps: dict[str, Config] = {}
    for layer in layers_from(model):
        inner = [x for x in layers_in(layer) if x.quantization_mode] if isinstance(layer, AttentionInHeads) else []
        if inner:
            policies = {f".*/{re.escape(x.name)}": configs.as_written(x.dtype_policy) for x in inner}
            settings = {"default_policy": layer.dtype_policy.source_name, "policy_map": policies}
            maps[layer.name] = {"module": "keras.dtype_policies", "class_name": "DTypePolicyMap", "config": settings}
    taken: list[tuple[Route, Config]] = []
    for route, entry in configs.dicts(config) if maps else ():
        if "dtype" in entry and {"num_heads", "num_query_heads"} & entry.keys() and entry.get("name") in maps:
            taken.append((route, {"dtype": entry["dtype"]}))
            entry["dtype"] = maps[entry["name"]]
    return taken
