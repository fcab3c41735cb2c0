"""What the config of a user's object leaves out: its settings as they are now, and the layers that it is made of.

Its constructor makes it as it was at first. A record, which goes into mila's own group, says what has changed since.
"""

import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any, TypeAlias

from mila import naming, registry
from mila.layers import Layer, frame, hooks, shapes
from mila.layers.arguments import named_parameters
from mila.layers.building import Builder
from mila.layers.tracking import Tracker, layers_in
from mila.layers.weights import Weights
from mila.registry import shared_layers
from mila.registry.configs import annotating
from mila.registry.configurable import attributes_of, own_arguments, plain_arguments
from mila.saving.configs import mentions, values
from mila.saving.configs.functions.stored import StoredFunction

Record: TypeAlias = dict[str, Any]
Route: TypeAlias = tuple[Any, ...]
"""An attribute, and the indices or keys within it. A part that is held in any other way has "" and a number."""

KEY = "mila_record"
_NOT_SETTINGS = (
    "name",
    "trainable",
    "dtype",
    "initializer",
    "vocabulary",
    "lora_rank",
    "lora_alpha",
    "quantization_config",
)


# Writing


def annotation(owner: Any, entry: dict[str, Any]) -> dict[str, Record]:
    """What to add to the entry of a user's object."""
    record = _describe(owner, {owner} if isinstance(owner, Layer) else set())
    return {KEY: record | {"arguments": _omitted_arguments(owner, entry["config"])}}


def _describe(owner: Any, seen: set[Layer]) -> Record:
    record: Record = {"settings": _encodable({name: vars(owner)[name] for name in _setting_names(owner)})}
    if not isinstance(owner, Layer):
        return record
    record |= {"class": type(owner).__name__, "trainable": owner.trainable, "dtype": owner.dtype_policy.name}
    record |= {"built": owner.built, "build_config": None, "parts": []}
    with suppress(TypeError, NotImplementedError):
        record["build_config"] = registry.serialize(owner.get_build_config())
    for route, part in _parts(owner).items():
        described = None
        if part not in seen:
            seen.add(part)
            described = _describe(part, seen) | {"entry": None if _is_builtin(owner) else _entry(part)}
        record["parts"].append([list(route), described])
    return record


def _is_builtin(owner: Any) -> bool:
    return registry.is_own(type(owner))


def _arguments_of(owner: object) -> tuple[str, ...]:
    cls: type = type(owner)
    return own_arguments(cls)


def _setting_names(owner: Any) -> list[str]:
    """Text is kept only if the object goes on to read it: an argument that `get_config` omits may be a secret."""
    used = mentions.of(owner)
    held = vars(owner)
    names = {name for name in used.own & held.keys() if name in used.read or not isinstance(held[name], str)}
    if isinstance(owner, Layer):
        names |= {name for name in _arguments_of(owner) if name in held and not name.endswith(_NOT_SETTINGS)}
    return sorted(name for name in names - used.assigned if not isinstance(held[name], list | dict | set))


def _encodable(named: dict[str, Any]) -> Record:
    found = {}
    for name, value in named.items():
        with suppress(TypeError):
            found[name] = values.encode(value, _encode_other)
    return found


def _encode_other(value: Any) -> Record:
    """mila's functions, regularizers and constraints, and functions that the object did not make itself."""
    family = registry.family_of(value if inspect.isfunction(value) else type(value))
    if family in ("activations", "ops", "regularizers", "constraints"):
        return {"builtin": [family, registry.serialize(value)]}
    name = str(getattr(value, "__qualname__", ""))
    is_made_inside = re.search(r"\.(__init__|build)\.", name)
    if isinstance(value, StoredFunction) or (inspect.isfunction(value) and not is_made_inside):
        return {"function": [name, registry.serialize(value)]}
    raise TypeError(f"{type(value).__name__} is not a plain setting.")


def _decode(data: Any) -> Any:
    def other(kind: str, content: list[Any]) -> Any:
        family_or_name, config = content
        return registry.resolve(config, family_or_name if kind == "builtin" else "activations")

    return values.decode(data, other)


def _holds(owner: Any, name: str, data: Any) -> bool:
    """A user's function goes by its name, so that one which the constructor supplies needs no registering."""
    if name not in vars(owner):
        return False
    if isinstance(data, dict) and "function" in data:
        return bool(getattr(vars(owner)[name], "__qualname__", None) == data["function"][0])
    return _encodable({name: vars(owner)[name]}) == {name: data}


def _omitted_arguments(owner: Any, config: dict[str, Any]) -> Record:
    """Plain arguments of its constructor that `get_config` leaves out. A layer's required ones must be plain."""
    omitted = _encodable({name: value for name, value in plain_arguments(owner).items() if name not in config})
    if isinstance(owner, Layer) and registry.is_own(owner.from_config) and "layers" not in config:
        for name, parameter in named_parameters(type(owner).__init__).items():
            if parameter.default is parameter.empty and name not in config and name not in omitted:
                raise ValueError(
                    f"Cannot save {type(owner).__name__}, since its `get_config` leaves out the argument `{name}`, so "
                    "the file would not load. Add it there, or save only the weights."
                )
    return omitted


def _entry(part: Layer) -> Any:
    """For a part that was put in after the constructor ran. Most are not, so one without a config is no fault."""
    with suppress(Exception), annotating(None), shared_layers.numbering():
        return {key: item for key, item in registry.serialize(part).items() if key != "build_config"}
    return None


def _parts(owner: Layer) -> dict[Route, Layer]:
    """The layers directly within it, in their order, by their routes."""
    routes: dict[Layer, Route] = {}
    for name, value in attributes_of(owner).items():
        for route, part in _layers_in(value, (name,)):
            routes.setdefault(part, route)
    elsewhere = count()
    return {routes.get(part) or ("", next(elsewhere)): part for part in layers_in(owner)}


def _layers_in(value: Any, route: Route) -> Iterator[tuple[Route, Layer]]:
    if isinstance(value, Layer):
        yield route, value
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, Layer | list | tuple | dict) and isinstance(key, str | int):
                yield from _layers_in(item, (*route, key))


# Reading


class Assembly:
    """Makes users' objects from their entries, as their records say."""

    def __init__(self) -> None:
        self._made: list[tuple[Layer, Record]] = []

    def make(self, cls: Any, entry: dict[str, Any]) -> Any:
        record = entry.get(KEY)
        if record is None:
            return cls.from_config(dict(entry["config"]))
        owner = _construct(cls, entry["config"], {name: _decode(x) for name, x in record["arguments"].items()})
        _adjust(owner, record, builds=bool(entry.get("build_config")))
        if isinstance(owner, Layer):
            self._made.append((owner, record))
        return owner

    def finish(self) -> None:
        """Once the model is made, and its layers have been built by their calls."""
        for owner, record in self._made:
            _adjust(owner, record, builds=True)


def _construct(cls: Any, config: dict[str, Any], omitted: dict[str, Any]) -> Any:
    """A `from_config` of the user's own may supply those arguments itself."""
    if omitted:
        with suppress(Exception):
            return cls.from_config(config | omitted)
    return cls.from_config(dict(config))


def _adjust(owner: Any, record: Record, builds: bool) -> None:
    allowed = mentions.of(owner).own.union(_arguments_of(owner))
    for name, data in record["settings"].items():
        if name in allowed and not _holds(owner, name, data):
            setattr(owner, name, _decode(data))
    if not isinstance(owner, Layer):
        return
    if owner.dtype_policy.name != record["dtype"] and not (owner.built and owner.weights):
        owner.dtype_policy = record["dtype"]
    if builds and record["built"] and not owner.built:
        _adjust_parts(owner, record, builds=False)
        _build(owner, record)
    with frame.inside(owner, building=True):
        _adjust_parts(owner, record, builds)
    Weights.of(owner).trainable = bool(record["trainable"])


def _adjust_parts(owner: Layer, record: Record, builds: bool) -> None:
    parts, wanted = _parts(owner), {tuple(route): described for route, described in record["parts"]}
    is_complete = owner.built or not hooks.overrides(owner, "build")
    for route, described in wanted.items():
        if described is None:
            continue
        is_stale = not _is_of_class(parts[route], described) if route in parts else is_complete
        if is_stale and described["entry"] and route[0] and not _is_builtin(owner):
            _replace(owner, route, described, is_needed=route in parts)
            parts = _parts(owner)
        if route in parts and _is_of_class(parts[route], described):
            _adjust(parts[route], described, builds)
    if is_complete and not _is_builtin(owner):
        _remove(owner, [route for route in parts if route not in wanted])
        _reorder(owner, [parts[route] for route in wanted if route in parts])


def _is_of_class(part: Layer, described: Record) -> bool:
    return bool(type(part).__name__ == described["class"])


def _remove(owner: Layer, routes: list[Route]) -> None:
    """Those that lie in lists and dicts. The last goes first, so that the others keep their indices."""
    for route in reversed(routes):
        if route[0] and len(route) > 1 and isinstance(holder := _holder(owner, route), list | dict):
            del holder[route[-1]]


def _reorder(owner: Layer, order: list[Layer]) -> None:
    if order != [part for part in layers_in(owner) if part in order]:
        tracker = Tracker.of(owner)
        tracker.holds = {part: tracker.holds[part] for part in order if part in tracker.holds} | tracker.holds


def _build(owner: Layer, record: Record) -> None:
    """From its own shapes. Tracing the whole would need every argument of `call`, and would build untaken branches."""
    config = registry.deserialize(record["build_config"])
    if _is_builtin(owner) or not registry.is_own(owner.build_from_config) or Builder.of(owner).is_composed:
        owner.build_from_config(config)
    elif config:
        builder, stored = Builder.of(owner), shapes.from_config(config)
        builder.build(stored)
        builder.finish(stored)


def _holder(owner: Layer, route: Route) -> Any:
    found: Any = vars(owner).get(route[0])
    for key in route[1:-1]:
        found = found[key]
    return found


def _replace(owner: Layer, route: Route, described: Record, is_needed: bool) -> None:
    """A missing part may be one that `call` makes, of a class that only that code knows."""
    try:
        with shared_layers.rejoining({}):
            part = registry.deserialize(described["entry"], "layers")
    except ValueError:
        if is_needed:
            raise
        return
    holder, last = _holder(owner, route), route[-1]
    if len(route) == 1 and not hasattr(Layer, str(last)):
        setattr(owner, str(last), part)
    elif isinstance(holder, list) and isinstance(last, int):
        holder[last : last + 1] = [part]
    elif isinstance(holder, dict):
        holder[last] = part
    elif is_needed:
        raise ValueError(
            f"{naming.owner(owner)} was saved with a {described['class']} in `{route[0]}`, but makes another."
        )
