"""What Keras's groups, which hold each kernel merged, leave out of a model with LoRA. See docs/file-format.md."""

from collections.abc import Iterator
from typing import TypeAlias

from mila import naming
from mila.graph import Variable
from mila.layers import Layer
from mila.layers.freezing import Freezer, Switches
from mila.layers.lora.adaptable import Adaptable
from mila.layers.lora.adapter import Adapter, checked
from mila.layers.lora.adapting import adapted_in, as_if_floats
from mila.layers.weights import Weights
from mila.saving import configs
from mila.saving.configs import Config, Route
from mila.saving.containers import own_group
from mila.saving.containers.hdf5 import Reader, Writer
from mila.saving.state import paths
from mila.saving.state.paths import Owners
from mila.saving.state.restoration import Restoration

Layout: TypeAlias = dict[str, Config]
"""By the path of each layer: the rank and alpha of its adapter, what of it trains, and what did before LoRA."""


def layout_of(owners: Owners) -> Layout:
    """Empty for a model that LoRA has not touched."""
    layers = paths.layers_among(owners)
    if not any(Freezer.of(layer).before for layer in layers.values()):
        return {}
    return {path: _record(layer) for path, layer in layers.items()}


def _record(layer: Layer) -> Config:
    def listed(switches: Switches) -> list[bool]:
        return [switches.layer, *(bool(switches.weights.get(w, w.trainable)) for w in _own(layer))]

    freezer = Freezer.of(layer)
    before = freezer.before and listed(freezer.before)
    return {"adapter": _settings_of(layer), "trainable": listed(freezer.switches), "before": before}


def _own(layer: Layer) -> list[Variable]:
    """Alike for floats and codes, so that one's adapters fit the other."""
    return as_if_floats(Weights.of(layer).own)


def _settings_of(layer: Layer) -> list[float | None] | None:
    return [layer.lora_rank, layer.lora_alpha] if isinstance(layer, Adaptable) and layer.lora_enabled else None


def switches_of(layer: Layer, listed: list[bool]) -> Switches:
    return Switches(bool(listed[0]), dict(zip(_own(layer), map(bool, listed[1:]), strict=False)))


def conform(model: Layer, layout: Layout) -> None:
    """Gives a new model the adapters and frozen weights of its original, whatever its config says."""
    layers = paths.layers_among(paths.walk(model))
    if missing := [path for path, record in layout.items() if record["adapter"] and path not in layers]:
        raise ValueError(f"{naming.owner(model)} has no layers for the adapters at {missing}.")
    for path, layer in layers.items():
        record = layout.get(path, {})
        if isinstance(layer, Adaptable) and _settings_of(layer) != record.get("adapter"):
            if layer.lora_enabled:
                Adapter(layer).remove()
            if record.get("adapter"):
                layer.enable_lora(*record["adapter"])
        freezer = Freezer.of(layer)
        if record:
            freezer.switches = switches_of(layer, record["trainable"])
            freezer.before = record["before"] and switches_of(layer, record["before"])
        else:
            freezer.release()


def take_arguments(config: Config, model: Layer) -> list[tuple[Route, Config]]:
    """Makes a config that of the merged model. In the layout of `.h5`, Keras would otherwise look for the factors."""
    names = {layer.name for layer in adapted_in(model)}
    return [
        (route, {name: entry.pop(name) for name in ("lora_rank", "lora_alpha") if name in entry})
        for route, entry in configs.dicts(config)
        if "lora_rank" in entry and entry.get("name") in names
    ]


def write(writer: Writer, owners: Owners) -> None:
    for path, adapter in _adapters(owners):
        for name, variable in _parts(adapter).items():
            writer.put_variable(own_group.section(writer, f"lora/{path}/weights"), name, variable)


def read(reader: Reader, layout: Layout, owners: Owners, restoration: Restoration) -> None:
    """Takes the kernel apart again for each layer whose adapter has the file's rank."""
    ranks = _ranks(layout)
    for path, adapter in _adapters(owners):
        if adapter.layer.lora_rank == ranks.get(path) and restoration.has(adapter.layer, adapter.base):
            group = own_group.section(reader, f"lora/{path}/weights")
            stored, parts = reader.arrays(group, lazily=adapter.base.shard is not None), _parts(adapter)
            _, alpha = checked(adapter.layer, *layout[path]["adapter"])
            restoration.set(list(parts.values()), [stored[name] for name in parts])
            restoration.set_attributes(adapter.layer, {"lora_alpha": alpha})


def neutralize_others(model: Layer, restoration: Restoration) -> None:
    """An adapter must add nothing to a kernel that comes whole."""
    for adapter in map(Adapter, adapted_in(model)):
        if adapter.base in restoration.values and adapter.factors[0] not in restoration.values:
            restoration.values |= {factor: factor.numpy() for factor in adapter.factors} | adapter.neutral()


def are_alike(layout: Layout, owners: Owners) -> bool:
    """Only then does the model have the weights that the file's optimizer has slots for."""
    return _ranks(layout) == {path: adapter.layer.lora_rank for path, adapter in _adapters(owners)}


def _ranks(layout: Layout) -> dict[str, int]:
    return {path: record["adapter"][0] for path, record in layout.items() if record["adapter"]}


def _adapters(owners: Owners) -> Iterator[tuple[str, Adapter]]:
    return ((path, Adapter(x)) for path, x in owners.items() if isinstance(x, Adaptable) and x.lora_enabled)


def _parts(adapter: Adapter) -> dict[str, Variable]:
    base, *others = adapter.base_parts
    return dict(zip(("base", "a", "b"), (base, *adapter.factors), strict=True)) | {part.name: part for part in others}
