"""`.lora.h5`: a model's adapters and whatever else trains with them, without the weights that it began with."""

from collections.abc import Collection, Mapping

from mila import atomic, naming
from mila.graph import Tensor, Variable, host_array, meetings
from mila.interrupts import uninterrupted
from mila.layers import Layer
from mila.layers.lora import adapting
from mila.layers.lora.adaptable import Adaptable
from mila.layers.lora.adapter import Adapter, checked
from mila.layers.weights import Weights
from mila.quantizers.views import Codes, as_floats
from mila.saving import places, source, writing
from mila.saving.containers import hdf5, own_group
from mila.saving.containers.hdf5 import Array
from mila.saving.containers.own_group import Manifest
from mila.saving.places import PathLike
from mila.saving.state import adapters, paths
from mila.saving.state.adapters import Layout


@meetings.on_first("calling `save_lora_weights`")
def write(model: Layer, filepath: PathLike, whole: Collection[Layer], overwrite: bool) -> None:
    path = places.destination(filepath, (".lora.h5",), overwrite)
    if not (factors := adapting.factors_in(model)):
        raise ValueError(f"{naming.owner(model)} has no adapters to save. Call `enable_lora`, or use `save_weights`.")
    layers = paths.layers_among(paths.walk(model))
    manifest = Manifest(lora=adapters.layout_of(layers), base_shapes=_base_shapes(layers))
    with atomic.replacing(path) as stream, hdf5.writing(stream) as writer:
        for place, layer in layers.items():
            is_whole = layer in whole or (layer.trainable and not adapting.adapted_in(layer))
            for name, weight in _by_name(layer).items():
                if (is_whole and not isinstance(weight, Codes)) or weight.trainable or weight in factors:
                    writer.put(own_group.section(writer, f"lora/{place}/weights"), name, weight.numpy())
        own_group.write(writer, manifest, {})


def read(model: Layer, filepath: PathLike, whole: Collection[Layer]) -> None:
    writing.require_built(model, "load")
    layers = paths.layers_among(paths.walk(model))
    with source.opened(filepath) as file:
        if file.manifest is None or not file.manifest.base_shapes:
            raise ValueError("It is not from mila's `save_lora_weights`. If it holds all weights, use `load_weights`.")
        layout = file.manifest.lora
        _require_same_base(model, _base_shapes(layers), file.manifest.base_shapes)
        settings = _settings(layers, layout)
        new = {layer: each for layer, each in settings.items() if not layer.lora_enabled}
        adapting.require_possible(model, new)
        values: dict[Layer, dict[str, Array]] = {}
        codes: dict[Variable, Array] = {}
        for place, layer in layers.items():
            group = own_group.section(file.reader, f"lora/{place}/weights")
            values[layer] = {} if group is None else file.reader.arrays(group)
            _require_fit(layer, values[layer], settings)
            if isinstance(layer, Adaptable) and Adapter(layer).integers and "0" in values[layer]:
                floats = host_array(values[layer].pop("0"), "float32")  # Its matrix trained whole, and is codes here.
                codes |= Adapter(layer).values_for(Tensor.of(floats))
        switches = {layers[place]: list(layout[place]["trainable"]) for place in layers.keys() & layout.keys()}
    with uninterrupted():
        if new:
            adapting.adapt(model, new, whole)
        for layer, (_, alpha) in settings.items():
            layer.lora_alpha = alpha
        for layer, listed in switches.items():
            _let_train(layer, listed)
        for layer, arrays in values.items():
            for name, array in arrays.items():
                _by_name(layer)[name].assign(array)
        for part, array in codes.items():
            part.assign(array)


def _base_weights(layer: Layer) -> list[Variable]:
    """As in floats, so that a file fits its base whether that is quantized or not."""
    return adapting.as_if_floats(adapting.base_weights(layer))


def _by_name(layer: Layer) -> dict[str, Variable]:
    factors = Adapter(layer).factors if isinstance(layer, Adaptable) else []
    numbered = {str(index): weight for index, weight in enumerate(_base_weights(layer))}
    return numbered | dict(zip("ab", factors, strict=False))


def _base_shapes(layers: dict[str, Layer]) -> dict[str, list[list[int]]]:
    shapes = {
        path: [list(as_floats(weight).shape) for weight in _base_weights(layer)] for path, layer in layers.items()
    }
    return {path: each for path, each in shapes.items() if each}


def _require_same_base(model: Layer, here: dict[str, list[list[int]]], there: dict[str, list[list[int]]]) -> None:
    for path in here | there:
        if here.get(path) != there.get(path):
            raise ValueError(
                f"It adapts another model: the layer at '{path}' had weights of shapes {there.get(path, [])}, but in "
                f"{naming.owner(model)} it has {here.get(path, [])}. Build the base as it was."
            )


def _settings(layers: dict[str, Layer], layout: Layout) -> dict[Adaptable, tuple[int, float]]:
    """The rank and alpha of each adapter in the file. The model may have these already, but no others."""
    settings = {}
    for path, layer in layers.items():
        stored = layout.get(path, {}).get("adapter")
        who = naming.owner(layer)
        if not isinstance(layer, Adaptable):
            if stored:
                raise ValueError(f"It has an adapter for {who}, which takes none. Build the base as it was.")
            continue
        if stored:
            settings[layer] = checked(layer, *stored)
        rank = stored[0] if stored else None
        if layer.lora_enabled and layer.lora_rank != rank:
            theirs = "none" if rank is None else f"one of rank {rank}"
            raise ValueError(
                f"{who} has an adapter of rank {layer.lora_rank}, and the file has {theirs} for it. "
                "Load it into a model without LoRA."
            )
    return settings


def _require_fit(layer: Layer, stored: dict[str, Array], settings: Mapping[Adaptable, tuple[int, float]]) -> None:
    """Of the arrays for the weights that the layer is about to have."""
    shapes = {name: as_floats(weight).shape for name, weight in _by_name(layer).items() if name in stored}
    if isinstance(layer, Adaptable) and layer in settings:
        shapes |= dict(zip("ab", Adapter(layer).shapes(settings[layer][0]), strict=True))
    if shapes != {name: array.shape for name, array in stored.items() if array.dtype.kind not in "OSU"}:
        raise ValueError(f"It is damaged: its arrays for {naming.owner(layer)} should have the shapes {shapes}.")


def _let_train(layer: Layer, listed: list[bool]) -> None:
    """What trained when the file was saved goes on training, and so is in the next file too."""
    stored = adapters.switches_of(layer, listed)
    Weights.of(layer).trainable |= stored.layer
    for weight, trainable in stored.weights.items():
        weight.trainable |= trainable
