"""Keeps a stored model's predictions where mila's defaults differ from those that it was saved under."""

import json
from collections.abc import Iterator

from mila import dtypes, registry
from mila.config import image_data_format
from mila.graph.padding import DECLARED_MASKS_ONLY
from mila.graph.rounding import ROUNDED_IDS
from mila.layers.preprocessing import AS_IN_KERAS
from mila.ops.joining import FILLS_BY_CHANNEL
from mila.registry import marks
from mila.saving import configs
from mila.saving.configs import Config

_MODELS = ("Functional", "Model", "Sequential")
_PREPROCESSING = ("Discretization", "Hashing", "IntegerLookup", "MelSpectrogram", "Normalization", "TextVectorization")


def upgrade(config: Config) -> None:
    """For a config of Keras or of format version 1. A user's class may do anything, so it is a reason for a mark."""
    _sort_input_keys(config)
    _mark_preprocessing(config)
    mark_masks_and_casts(config)
    for entry in entries(config):
        if entry["class_name"] == "Pad":
            marks.add(entry, FILLS_BY_CHANNEL)


def _sort_input_keys(config: Config) -> None:
    """A list of arrays was paired with a dict of inputs by its sorted keys, rather than in the order given."""
    for entry in entries(config):
        if "input_layers" in entry["config"]:
            entry["config"]["input_layers"] = json.loads(json.dumps(entry["config"]["input_layers"], sort_keys=True))


def _mark_preprocessing(config: Config) -> None:
    """Only ASCII was lowercased, a given variance of zero stayed zero, float32 could merge boundaries or ids,
    fractions were cut before hashing, and `top_db` counted from the loudest clip of a batch.
    """
    for entry in entries(config):
        if entry["class_name"] in _PREPROCESSING or _is_users(entry):
            marks.add(entry, AS_IN_KERAS)


def mark_masks_and_casts(config: Config) -> None:
    """Only layers passed masks on, `go_backwards` left them unreversed, `GlobalMaxPooling1D` and `GroupNormalization`
    ignored them, and ids were read as 16-bit layers had rounded them.
    """
    parts = list(entries(config))
    has_own_code = any(_is_users(part) or part["class_name"] == "Lambda" for part in parts)
    settings = [(key, value) for _, found in configs.dicts(config) for key, value in found.items()]
    has_masks = any(str(key).endswith(("mask", "mask_zero")) and value for key, value in settings)
    has_halves = any(isinstance(value, str) and value.endswith(dtypes.HALVES) for _, value in settings)
    names = {part["class_name"] for part in parts}
    for part in parts:
        if part is config or part["class_name"] in _MODELS or _is_users(part):
            if has_own_code or has_masks or "Masking" in names:
                marks.add(part, DECLARED_MASKS_ONLY)
            if has_halves:
                marks.add(part, ROUNDED_IDS)


def keep_channels_last(config: Config) -> None:
    """For a config of mila's. A user's class that has no mark for the channels was made with them last."""
    if image_data_format() == "channels_first":
        for entry in filter(_is_users, entries(config)):
            if "channels_first" not in marks.stated(entry):
                marks.add(entry, "channels_last")


def entries(config: Config) -> Iterator[Config]:
    """The entry of a model, and at any depth those of its layers, recorded ops, initializers and the like."""
    for _, entry in configs.dicts(config):
        if isinstance(entry.get("class_name"), str) and isinstance(entry.get("config"), dict):
            yield entry


def _is_users(entry: Config) -> bool:
    name, module = entry["class_name"], entry.get("module")
    if name.startswith("__") or name in _MODELS:
        return False
    return str(module).partition(".")[0] not in ("keras", "mila") if module else not registry.find_builtin(name)
