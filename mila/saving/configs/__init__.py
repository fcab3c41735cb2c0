"""Configs as JSON text, and the parting of mila's own arguments from those that Keras knows."""

import json
from collections import deque
from collections.abc import Iterator
from typing import Any, TypeAlias

from mila import registry
from mila.registry import shared_layers
from mila.registry.configs import Config as Config
from mila.registry.configs import annotating
from mila.saving import limits
from mila.saving.configs import parts
from mila.saving.configs.functions.stored import UnstoredInitializer

Route: TypeAlias = tuple[str | int, ...]

KERAS_VERSION = "3.16.0"
"""The release of Keras whose notation mila's layers take, and its files have."""
_TOO_DEEP = f"The config nests deeper than the limit of {limits.CONFIG_DEPTH} levels."


def dicts(value: Any) -> Iterator[tuple[Route, Config]]:
    """Every dict inside `value`, with the keys and indices that lead to it."""
    pending: list[tuple[Route, Any]] = [((), value)] if isinstance(value, dict | list) else []
    while pending:
        route, item = pending.pop()
        if len(route) > limits.CONFIG_DEPTH:
            raise ValueError(_TOO_DEEP)
        if isinstance(item, dict):
            yield route, item
        children = item.items() if isinstance(item, dict) else enumerate(item)
        pending += [((*route, key), child) for key, child in children if isinstance(child, dict | list)]


def _decode_tagged(value: Config) -> Any:
    """Files in the `.h5` layout spell a few Python values in a notation of their own."""
    match value:
        case {"class_name": "__tuple__" | "TensorShape", "items": items}:
            return items
        case {"class_name": "__ellipsis__"}:
            return {**value, "config": {}}
        case {"type": "ndarray", "value": items}:
            return items
    return value


def parse(text: str | bytes) -> Config:
    if len(text) > limits.CONFIG_BYTES:
        raise ValueError(f"The config is larger than the limit of {limits.CONFIG_BYTES // limits.MIB} MiB.")
    try:
        config = json.loads(text, object_hook=_decode_tagged)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except ValueError as error:
        raise ValueError(f"The config is damaged: {error}.") from None
    if not isinstance(config, dict):
        raise ValueError(f"The config is damaged: it should be a JSON object, but is {config!r:.40}.")
    deque(dicts(config), maxlen=0)  # The walk refuses one that nests too deeply.
    return config


def check_sizes(config: Config) -> None:
    """What a user's class makes of its numbers is its own matter."""
    for _, entry in dicts(config):
        name, settings = entry.get("class_name"), entry.get("config")
        is_users = name and registry.get_registered_object(str(entry.get("registered_name") or name))
        if name and isinstance(settings, dict) and not is_users and name != "__keras_tensor__":
            limits.check_sizes(settings)


def as_written(value: Any) -> Any:
    """A config as a file would give it back."""
    return json.loads(json.dumps(registry.serialize(value)))


def describe(model: Any, compiled: bool) -> Config:
    """All that makes `model` again, in the notation of a `.keras` file.

    A loss or metric that cannot be stored does not stop it, since `load_model` can do without those.
    """
    with shared_layers.numbering(), annotating(parts.annotation):
        config: Config = as_written(model)
        _require_functions(model, config)
        if compiled and getattr(model, "compiled", False):
            config["compile_config"] = as_written(model.get_compile_config())
    return config


def _is_unstored(entry: Any) -> bool:
    return isinstance(entry, dict) and entry.get("config") == registry.NAMELESS


def _require_functions(model: Any, config: Config) -> None:
    """Only an initializer may be missing, since the file has the weights."""
    described = [settings for route, settings in dicts(config) if parts.KEY not in route]
    for settings in described:
        for name, entry in settings.items():
            if _is_unstored(entry) and name.endswith("initializer"):
                settings[name] = as_written(UnstoredInitializer())
    for settings in described:
        for name, value in settings.items():
            for entry in value if isinstance(value, list) else [value]:
                if _is_unstored(entry):
                    raise ValueError(
                        f"Cannot save model '{model.name}'. The `{name}` of '{settings.get('name', model.name)}' is a "
                        f"`lambda` or another nameless function that cannot be stored, since {entry['reason']}. Use a "
                        "named function with `@mila.saving.register_keras_serializable()`, or save only the weights."
                    )


def take_own_arguments(config: Config) -> list[tuple[Route, Config]]:
    """Removes the arguments and records that Keras does not know, and says where they were."""
    taken = []
    for route, entry in dicts(config):
        if parts.KEY in entry:
            taken.append((route, {parts.KEY: entry.pop(parts.KEY)}))
        if isinstance(entry.get("module"), str) and isinstance(entry.get("config"), dict):
            cls = registry.find_builtin(entry["class_name"], entry["module"].partition(".")[2])
            names = [name for name in getattr(cls, "_mila_arguments", ()) if name in entry["config"]]
            if names:
                taken.append(((*route, "config"), {name: entry["config"].pop(name) for name in names}))
    return taken


def put_own_arguments(config: Config, taken: list[tuple[Route, Config]]) -> None:
    entries = dict(dicts(config))
    for route, arguments in taken:
        entries.get(tuple(route), {}).update(arguments)
