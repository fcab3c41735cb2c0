"""What `compile` was given, and the optimizer's state."""

import math
from typing import Any

import numpy as np

from mila import registry
from mila.graph import Variable
from mila.saving.configs import Config
from mila.saving.containers.hdf5 import Array, Named

_FUNCTIONS = {
    "cosine_proximity": "cosine_similarity",
    "huber_loss": "huber",
    "kullback_leibler_divergence": "kl_divergence",
    "logcosh": "log_cosh",
}
_DROPPED = ("jit_compile", "is_legacy_optimizer", "schedule_decay")
_PAIRED_SLOTS = ("Adam", "AdamW", "Adamax", "Nadam", "Adadelta", "Ftrl")
"""Keras 3 keeps the first two slots of these side by side, weight by weight."""


def upgrade_compile_config(config: Config, outputs: int) -> Config:
    metrics = {name: _per_output(config.get(name), outputs) for name in ("metrics", "weighted_metrics")}
    return {
        "optimizer": _upgrade_optimizer(config["optimizer"]),
        "loss_weights": config.get("loss_weights"),
        **_upgrade_measures({"loss": config.get("loss"), **metrics}),
    }


def _per_output(metrics: Any, outputs: int) -> Any:
    """A flat list used to apply to every output."""
    if not isinstance(metrics, list) or not metrics:
        return metrics or None
    lists = metrics if all(isinstance(item, list) for item in metrics) else [metrics] * outputs
    return lists[0] if len(lists) == 1 else lists


def _upgrade_measures(value: Any) -> Any:
    """Losses and metrics, however they are nested."""
    match value:
        case str():
            return _FUNCTIONS.get(value, value)
        case {"class_name": "MeanMetricWrapper", "config": {"name": name, "fn": function}}:
            is_alias = name in ("accuracy", "acc") or registry.find_builtin(name, "metrics")
            return _upgrade_measures(name if is_alias else function)
        case {"class_name": class_name, "config": dict(config)}:
            config = {name: item for name, item in config.items() if name != "fn"}
            if config.get("reduction") == "auto":
                config["reduction"] = "sum_over_batch_size"
            return {"class_name": value.get("registered_name") or class_name, "config": config}
        case {"class_name": "function", "config": name}:
            return _upgrade_measures(name)
        case dict():
            return {key: _upgrade_measures(item) for key, item in value.items()}
        case list():
            return [_upgrade_measures(item) for item in value]
    return value


def _upgrade_optimizer(entry: Any) -> Any:
    if isinstance(entry, str):
        return entry
    class_name = entry["class_name"].removeprefix("Custom>")
    if class_name.startswith("LossScaleOptimizer"):
        inner = _upgrade_optimizer(entry["config"].get("inner_optimizer") or entry["config"]["optimizer"])
        return {"class_name": "LossScaleOptimizer", "config": {"inner_optimizer": inner}}
    config = {name: value for name, value in entry["config"].items() if name not in _DROPPED and value is not None}
    if "lr" in config:
        config["learning_rate"] = config.pop("lr")
    if decay := config.pop("decay", 0):
        schedule = {"initial_learning_rate": config["learning_rate"], "decay_steps": 1, "decay_rate": decay}
        config["learning_rate"] = {"class_name": "InverseTimeDecay", "config": schedule}
    return {"class_name": class_name if registry.find_builtin(class_name) else entry["class_name"], "config": config}


def optimizer_state(optimizer: Any, stored: Named, weights: list[tuple[str, Variable]]) -> list[Array]:
    """A value for each variable of the built optimizer, if the file's state fits it.

    `weights` are those that it trains, each with its name in the file.
    """
    scalars, slots = _split_at_first_axis([array for _, array in stored])
    state, own_slots = _split_at_first_axis(optimizer.variables)
    values = [variable.numpy() for variable in state]
    steps = values[0] = np.asarray(scalars[0] if scalars else 0, "int64")
    name_of_count = stored[0][0].removesuffix(":0").rpartition("/")[2]
    if name_of_count not in ("iteration", ""):  # It is from before Keras 2.11.
        slots = _interleave(slots, weights, paired=type(optimizer).__name__ in _PAIRED_SLOTS)
    if type(optimizer).__name__ == "Nadam":
        slots = [*slots[: len(own_slots) - 1], _product_of_momenta(optimizer.beta_1, int(steps))]
    return values + slots[: len(own_slots)]  # Old optimizers also kept slots that their settings left unused.


def _product_of_momenta(beta_1: float, steps: int) -> Array:
    """Nadam's last variable, which most releases did not save. It is zero long before the 10,000th step."""
    return np.asarray(math.prod(beta_1 * (1 - 0.5 * 0.96**step) for step in range(1, min(steps, 10_000) + 1)))


def _split_at_first_axis(values: list[Any]) -> tuple[list[Any], list[Any]]:
    scalars = next((index for index, value in enumerate(values) if value.shape), len(values))
    return values[:scalars], values[scalars:]


def _interleave(slots: list[Array], weights: list[tuple[str, Variable]], paired: bool) -> list[Array]:
    """Before Keras 2.11, all slots of one kind came together. Before 2.0.7, they went by the weights' names."""
    count = len(weights)
    if not count or len(slots) % count:
        return slots
    kinds = [slots[start : start + count] for start in range(0, len(slots), count)]
    if any(slot.shape != weight.shape for slot, (_, weight) in zip(slots, weights, strict=False)):
        places = np.argsort(np.argsort([name for name, _ in weights]))
        kinds = [[kind[place] for place in places] for kind in kinds]
    if paired:
        kinds[:2] = [[slot for pair in zip(*kinds[:2], strict=True) for slot in pair]]
    return [slot for kind in kinds for slot in kind]
