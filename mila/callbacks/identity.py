"""What tells one `fit` from another, so that none takes another's backup."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila import registry
from mila.data.arrays import ArraySource
from mila.data.columns import Column
from mila.data.loader import Loader
from mila.data.table import Table
from mila.layers import Layer
from mila.optimizers import Optimizer
from mila.release import __version__
from mila.saving.state import paths

Settings: TypeAlias = dict[str, str]
"""Values as text, each under the words that name it in an error."""

_INCIDENTAL = {"name", "seed", "build_config", "compile_config", "shared_object_id", "module", "registered_name"}
_WIRING = ("keras_history", "input_layers", "output_layers")
_LONGEST = 60


@dataclass
class Identity:
    """A `fit` as it began. Names and seeds do not count, nor do metrics, callbacks, validation and `epochs`."""

    settings: Settings
    sums: dict[str, list[float]]
    """For each array in memory, the sum of its values and of their sizes, which shuffling leaves alone."""
    call: int
    """A checksum that also tells it from other calls of `fit` with the same settings."""
    earlier: list[int]
    """The calls that the model had finished before, with backups."""
    release: str = __version__

    @classmethod
    def of(cls, model: Any, loader: Loader, epochs: range, earlier: list[int]) -> "Identity":
        settings, source = model_settings(model) | _data_settings(loader), loader.source
        sums = _sums(source.table) if isinstance(source, ArraySource) else {}
        steps = [int(optimizer.iterations) for optimizer in paths.of_type(model, Optimizer)]
        return cls(settings, sums, zlib.crc32(repr((settings, steps, epochs)).encode()), earlier)

    def difference(self, stored: "Identity", later: list[Settings]) -> str | None:
        """Why the stored one is another run. That run's own callbacks may have given it the `later` settings."""
        if self.call in stored.earlier[len(self.earlier) :]:
            return "a later `fit` of this script made it"
        for key in self.settings | stored.settings:
            here, there = self.settings.get(key), stored.settings.get(key)
            if self.release != stored.release and None in (here, there):  # A release may add or drop a setting.
                continue
            if here != there and (here is None or all(here != settings.get(key) for settings in later)):
                return f"{key} is {there} there, and {here} here"
        for name in self.sums.keys() & stored.sums.keys():
            (total, size), (stored_total, stored_size) = self.sums[name], stored.sums[name]
            if max(abs(total - stored_total), abs(size - stored_size)) > 1e-7 * size:
                return f"`{name}` holds other values there, as after an unseeded split"
        return None


def model_settings(model: Any) -> Settings:
    layers = paths.of_type(model, Layer)
    settings = {"the number of layers": str(len(layers) - 1)}
    for number, layer in enumerate(layers):
        place = f"layer {number}" if number else "the model"
        settings[f"the class of {place}"] = type(layer).__name__
        settings |= _flat(f"{place}'s", _wired(_config(layer.get_config)))
    settings |= _flat("the", {"weights' shapes": [weight.shape for weight in model.weights]})
    settings |= _flat("the", {"trainable weights": [weight.trainable for weight in model.weights]})
    compiled, outputs = _config(model.get_compile_config), getattr(model, "output_names", [])
    for name in ("loss", "loss_weights"):
        value = compiled.get(name)
        if isinstance(value, dict) and value.keys() <= set(outputs):
            value = [value.get(output) for output in outputs]
        settings |= _flat("the", {name: value})
    return settings | optimizer_settings(model)


def optimizer_settings(model: Layer) -> Settings:
    settings: Settings = {}
    for number, optimizer in enumerate(paths.of_type(model, Optimizer)):
        place = f"optimizer {number + 1}" if number else "the optimizer"
        settings[place] = type(optimizer).__name__
        settings |= _flat(f"{place}'s", _config(optimizer.get_config))
    return settings


def _data_settings(loader: Loader) -> Settings:
    source = loader.source
    found: dict[str, Any] = {"number of steps in an epoch": loader.steps, "number of batches": source.length}
    if isinstance(source, ArraySource):
        rows = len(source.table.rows)
        shapes = {"shapes of the data": [(rows, *column.shape[1:]) for column in source.table.columns]}
        found = shapes | {"batch size": source.batch_size} | found
    return dict(_flat("the", found))


def _sums(table: Table) -> dict[str, list[float]]:
    def of(column: Column) -> list[float]:
        blocks = (_finite_numbers(block) for _, block in column.blocks(table.rows))
        return [float(total) for total in np.sum([(block.sum(), abs(block).sum()) for block in blocks], axis=0)]

    return {column.name: of(column) for column in table.columns if not column.is_lazy}


def _finite_numbers(block: NDArray[Any]) -> NDArray[np.float64]:
    if block.dtype == object:
        return np.array([zlib.crc32(ascii(text).encode()) for text in block.flat], "float64")
    return np.asarray(block[np.isfinite(block)], "float64")


def _config(get: Callable[[], Any]) -> dict[str, Any]:
    """What cannot be saved can be backed up all the same. Its class and weights then stand for it."""
    with suppress(TypeError, ValueError, NotImplementedError, AttributeError):
        return dict(registry.serialize(get()))
    return {}


def _wired(config: dict[str, Any]) -> dict[str, Any]:
    """For a stack or a graph, how its layers are joined, with numbers for their names."""
    layers = config.get("layers")
    if not (isinstance(layers, list) and all(isinstance(entry, dict) and "config" in entry for entry in layers)):
        return config
    numbers = {entry.get("name"): number for number, entry in enumerate(layers)}

    def numbered(value: Any, is_name: bool = False) -> Any:
        if isinstance(value, dict):
            return {key: numbered(item, is_name or key in _WIRING) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [numbered(item, is_name) for item in value]
        return numbers.get(value, value) if is_name and isinstance(value, str) else value

    wiring = [entry["inbound_nodes"] for entry in layers if "inbound_nodes" in entry]
    return dict(numbered({key: value for key, value in config.items() if key != "layers"} | {"wiring": wiring}))


def _flat(owner: str, config: dict[str, Any], separator: str = " ") -> Iterator[tuple[str, str]]:
    """A config as `Settings`, with an entry of its own for each setting of an object within it."""
    for key, value in _essential(config).items():
        place = f"{owner}{separator}{key}"
        if isinstance(value, dict) and isinstance(value.get("config"), dict):
            yield place, str(value.get("class_name"))
            yield from _flat(place, value["config"], ".")
        else:
            text = repr(value)
            yield place, text if len(text) <= _LONGEST else f"{text[:_LONGEST]}... ({zlib.crc32(text.encode()):08x})"


def _essential(value: Any) -> Any:
    if isinstance(value, dict) and value.get("class_name") == "__numpy__":
        return "an array"  # Most often first weights, with random rows, which the backup replaces.
    if isinstance(value, dict):
        return {key: _essential(item) for key, item in value.items() if key not in _INCIDENTAL}
    return [_essential(item) for item in value] if isinstance(value, list | tuple) else value
