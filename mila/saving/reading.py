"""Loads models and weights."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from mila import registry
from mila.graph.variable import initializers_waiting
from mila.layers import Layer
from mila.registry import shared_layers
from mila.registry.custom import CustomObjects
from mila.saving import configs, legacy, limits
from mila.saving.configs import Config, parts
from mila.saving.containers import own_group
from mila.saving.legacy.compiling import upgrade_compile_config
from mila.saving.loader import Loader, Purpose
from mila.saving.places import Place
from mila.saving.scores import Score
from mila.saving.source import explaining, opened
from mila.saving.state import adapters, optimizers, paths, quantized
from mila.saving.state.paths import Owner
from mila.saving.writing import require_built

if TYPE_CHECKING:
    from mila.models import Model


def load_model(
    filepath: Place, custom_objects: CustomObjects = None, compile: bool = True, safe_mode: bool = True
) -> "Model":
    """Opens a `.keras` or `.h5` file of mila or of Keras 1, 2 or 3, on the current device, with its optimizer state.

    It can name only built-in or registered classes and `custom_objects`. Whatever `safe_mode` is, it runs no code.
    """
    with opened(filepath) as source, registry.custom_object_scope(custom_objects), initializers_waiting():
        config = source.config()
        compiling = config.pop("compile_config", None)
        assembly, array_bytes = parts.Assembly(), source.reader.array_bytes
        with (
            limits.limiting_steps(len(repr(config)), array_bytes),
            registry.reading_file(limits.variable_allowance(array_bytes, source.reader.code_bytes), assembly.make),
            shared_layers.rejoining({}),
        ):
            model = _make(config, source.origin)
            assembly.finish()
            if source.manifest is not None:
                quantized.conform(model, source.manifest.quantized)
                adapters.conform(model, source.manifest.lora)
            optimizers.conform_policy(model, compiling or {}, source.optimizers)
            if compile and compiling:
                _compile(model, compiling, source.version)
        Loader(source, model, Purpose.MODEL).load()
    return model


def model_from_json(json_string: str, custom_objects: CustomObjects = None) -> "Model":
    """Makes a model with fresh weights from what `to_json` gave, in mila or in Keras 1, 2 or 3."""
    with explaining(before="Cannot make a model from this JSON."), registry.custom_object_scope(custom_objects):
        config = configs.parse(json_string)
        keras_version = legacy.parse_version(config.get("keras_version", configs.KERAS_VERSION))
        format_version = own_group.known_version(config.get(own_group.JSON_KEY))
        with limits.limiting_steps(len(json_string)):
            return _make(config, legacy.Origin(keras_version, format_version, config.get("backend") == "theano"))


def load_weights(
    model: Layer,
    filepath: Place,
    skip_mismatch: bool = False,
    by_name: bool = False,
    objects_to_skip: Iterable[Owner] | None = None,
) -> None:
    """Sets a built model's weights from a file of any format. If one does not fit, none is changed.

    `skip_mismatch` passes over layers that do not fit. `by_name` pairs layers by name, in the layout of `.h5`.
    `objects_to_skip` are layers and optimizers to leave as they are.
    """
    require_built(model, "load")
    skipped = paths.within(objects_to_skip)
    with opened(filepath) as source:
        if by_name and source.layer_groups is None:
            raise ValueError("`by_name` needs a file in the layout of `.h5`. Use `skip_mismatch=True` alone.")
        if skipped and source.layer_groups is not None:
            raise ValueError("`objects_to_skip` needs a file in the layout of `.weights.h5`. Use `by_name=True`.")
        Loader(source, model, Purpose.WEIGHTS, skip_mismatch, skipped).load(by_name)


def read_score(path: Path) -> Score | None:
    """The score that `save_best_only` noted in a file, if it did and the file can be read."""
    with suppress(ValueError), opened(path) as source:
        return source.score
    return None


def _make(config: Config, origin: legacy.Origin) -> "Model":
    config = legacy.upgrade_model(config, origin)
    configs.check_sizes(config)
    with shared_layers.rejoining():
        model: Model = registry.deserialize(config, "layers")
    if not isinstance(model, Layer):
        raise ValueError("Its config does not describe a model.")
    return model


def _compile(model: "Model", config: Config, version: legacy.Version) -> None:
    with explaining(after="With `compile=False`, it loads without its loss and optimizer."):
        if version < (3,):
            config = upgrade_compile_config(config, len(getattr(model, "outputs", None) or [model]))
        configs.check_sizes(config)
        model.compile_from_config(config)
