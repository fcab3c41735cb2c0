"""What a file notes about an optimizer, beside its variables."""

from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from typing import Any

from mila.config import floatx
from mila.graph import Variable
from mila.layers import Layer
from mila.layers.building import Builder
from mila.layers.lora.adapting import idle_among
from mila.optimizers import LossScaleOptimizer, Optimizer
from mila.saving.configs import Config, as_written
from mila.saving.containers.hdf5 import Array
from mila.saving.state import paths


def describe(optimizer: Optimizer, model: Layer) -> Config:
    places = {weight: place for place, weight in enumerate(model.weights)}

    def locate(weights: Iterable[Variable]) -> list[int]:
        return [places[weight] for weight in weights if weight in places]

    state = optimizer.mila_state
    return {
        "settings": _settings(optimizer),
        "first_rate": optimizer.first_rate,
        "weights": locate(state.weights) if optimizer.built else None,
        "exclude_from_weight_decay": {
            "weights": sorted(locate(state.decay.spared)),
            "names": list(state.decay.spared_names),
        },
    }


def conform_policy(model: Layer, compiling: Config, stored: Container[str]) -> None:
    """A loaded stack or graph has the global policy, by which `compile` would scale its loss or not. The paths of the
    `stored` optimizers tell whether it did.
    """
    match compiling:
        case {"auto_scale_loss": False} | {"optimizer": {"class_name": "LossScaleOptimizer"}}:
            return
    was_scaled, would_be = "optimizer/inner_optimizer" in stored, model.dtype_policy.name == "mixed_float16"
    if Builder.of(model).is_composed and "optimizer" in stored and was_scaled != would_be:
        model.dtype_policy = "mixed_float16" if was_scaled else floatx()


def drop_idle_slots(model: Layer) -> None:
    """Builds its optimizers anew without the weights that are gone, or frozen by LoRA. Other slots are kept."""
    for optimizer in paths.of_type(model, Optimizer):
        if idle := _idle(optimizer.mila_state.weights, model):
            kept = [weight for weight in optimizer.mila_state.weights if weight not in idle]
            if isinstance(optimizer, LossScaleOptimizer):
                _rebuild(optimizer.inner_optimizer, kept)
            _rebuild(optimizer, kept)
            for weight in idle:
                if weight.master is not None:
                    weight.assign(weight.numpy())  # No file has its master from now on.


def _idle(weights: Sequence[Variable], model: Layer) -> set[Variable]:
    idle = idle_among(weights, model)
    if retired := {weight for weight in weights if weight.is_retired}:
        return idle | (retired - set(model.weights))
    return idle


def _rebuild(optimizer: Optimizer, weights: list[Variable]) -> None:
    optimizer.built = False
    optimizer.build(weights)
    optimizer._mila_slots.forget_unlisted()


def _settings(optimizer: Optimizer) -> Any:
    """Its class and arguments, less the name. None if they cannot be saved, which must not stop `save_weights`."""
    with suppress(TypeError, NotImplementedError):
        return [type(optimizer).__name__, _unnamed(as_written(optimizer.get_config()))]
    return None


def _unnamed(config: Any) -> Any:
    return {k: _unnamed(v) for k, v in config.items() if k != "name"} if isinstance(config, dict) else config


def is_like(optimizer: Optimizer, record: Config | None) -> bool:
    """Whether the stored moments are this optimizer's: it differs in no more than a plain rate."""
    return record is not None and _without_rate(record["settings"]) == _without_rate(_settings(optimizer))


def _without_rate(settings: Any) -> Any:
    if isinstance(settings, dict):
        return {k: _without_rate(v) for k, v in settings.items() if k != "learning_rate" or isinstance(v, dict)}
    return list(map(_without_rate, settings)) if isinstance(settings, list) else settings


def with_own_rate(optimizer: Optimizer, record: Config, arrays: list[Array]) -> list[Array]:
    """The stored variables, less the rate if the optimizer was given another than the stored one began with."""
    if record.get("first_rate") == optimizer.first_rate:
        return arrays
    rate, pairs = optimizer.learning_rate, zip(optimizer.variables, arrays, strict=False)
    return [variable.numpy() if variable is rate else array for variable, array in pairs]


def prepare(optimizer: Optimizer, model: Layer, record: Config) -> None:
    """Builds it for the weights that it had slots for, which are not the trainable ones if some were frozen later."""
    weights, spared = model.weights, record["exclude_from_weight_decay"]
    if spared["weights"] or spared["names"]:
        optimizer.exclude_from_weight_decay([weights[place] for place in spared["weights"]], spared["names"])
    if record["weights"] is not None:
        optimizer.build([weights[place] for place in record["weights"]])
