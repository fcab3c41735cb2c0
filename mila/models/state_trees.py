"""Variables' values in dicts that nest as their paths do."""

from typing import Any

import numpy as np

from mila import checks
from mila.graph import Variable
from mila.training.trainer import Trainer


def gathered(model: Trainer, value_format: str) -> dict[str, Any]:
    checks.one_of("get_state_tree", "value_format", value_format, ("backend_tensor", "numpy_array"))
    state: dict[str, Any] = {name: {} for name in _groups(model)}
    for (*folders, name), variable in _by_path(model).items():
        folder = state
        for key in folders:
            folder = folder.setdefault(key, {})
        folder[name] = variable.numpy() if value_format == "numpy_array" else variable.value
    return state


def assign(model: Trainer, state: dict[str, Any]) -> None:
    """If one value has no variable or does not fit it, none is changed."""
    variables, arrays = _by_path(model), {}
    for path, value in _leaves(state):
        if (variable := variables.get(path)) is None:
            raise ValueError(f"The model has no variable at {'/'.join(path)!r}. Start from its `get_state_tree()`.")
        if np.shape(value) != variable.shape:
            raise ValueError(f"'{variable.path}' has shape {variable.shape}, but got shape {np.shape(value)}.")
        arrays[variable] = variable.accepted(value)
    for variable, array in arrays.items():
        variable.assign(array)


def _groups(model: Trainer) -> dict[str, list[Variable]]:
    return {
        "trainable_variables": model.trainable_variables,
        "non_trainable_variables": model.non_trainable_variables,
        "optimizer_variables": [] if model.optimizer is None else model.optimizer.variables,
        "metrics_variables": model.metrics_variables,
    }


def _by_path(model: Trainer) -> dict[tuple[str, ...], Variable]:
    found: dict[tuple[str, ...], Variable] = {}
    for name, variables in _groups(model).items():
        for variable in variables:
            if found.setdefault((name, *variable.path.split("/")), variable) is not variable:
                raise ValueError(f"Several variables have the path '{variable.path}'. Give their layers other names.")
    return found


def _leaves(state: Any, path: tuple[str, ...] = ()) -> list[tuple[tuple[str, ...], Any]]:
    if not isinstance(state, dict):
        return [(path, state)]
    return [leaf for key, inner in state.items() for leaf in _leaves(inner, (*path, key))]
