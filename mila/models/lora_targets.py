"""Finds the layers that `Model.enable_lora` is to adapt."""

from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import TypeAlias

from mila import naming
from mila.layers import Dense, EinsumDense, Layer, hooks
from mila.layers.lora.adaptable import Adaptable
from mila.layers.tracking import layers_from, layers_in

Targets: TypeAlias = str | Layer | Iterable[str | Layer] | None
Path: TypeAlias = tuple[str, ...]

_MOST_LISTED = 40


def find(model: Layer, targets: Targets, whole: Collection[Layer]) -> list[Adaptable]:
    """In the model's order. The `whole` layers are left out, unless a target names them itself."""
    if targets is None:
        found: set[Layer] = {layer for layer in _built_within(model) if isinstance(layer, Dense | EinsumDense)}
        found -= set(whole)
        if not found:
            raise ValueError(f"{naming.owner(model)} has no Dense to adapt. Pass `targets`. {_choices(model)}")
    else:
        listed = [targets] if isinstance(targets, str | Layer) or not isinstance(targets, Iterable) else list(targets)
        if not listed:
            raise ValueError(f"`enable_lora` got no `targets`. {_choices(model)}")
        found = {layer for target in listed for layer in _meant_by(target, model, whole)}
    return [layer for layer in layers_from(model) if isinstance(layer, Adaptable) and layer in found]


def _meant_by(target: str | Layer, model: Layer, whole: Collection[Layer]) -> list[Adaptable]:
    if not isinstance(target, str | Layer):
        raise ValueError(f"`enable_lora` needs `targets` to be names or layers, but got {target!r}.")
    named = {layer for layer, path in _paths(model) if layer is target or _ends_with(path, target)}
    within = (inner for layer in named for inner in _built_within(layer) if layer in whole or inner not in whole)
    found = [layer for layer in within if isinstance(layer, Adaptable)]
    if not found:
        raise ValueError(f"{naming.owner(model)} has no layer to adapt that matches {target!r}. {_choices(model)}")
    return found


def _built_within(holder: Layer) -> list[Layer]:
    """The layers within it. One that is not built raises, since what it has yet to make would be left out."""
    for layer in layers_from(holder):
        if not layer.built and not layer.weights and (layer is holder or hooks.overrides(layer, "build")):
            raise ValueError(
                f"{naming.owner(layer)} isn't yet built, so LoRA has nothing to adapt. Call the model on a batch "
                "first, or name only other layers in `targets`."
            )
    return layers_from(holder)


def _paths(layer: Layer, holders: tuple[Layer, ...] = ()) -> Iterator[tuple[Layer, Path]]:
    """Each way to each layer. Its own `path` has only the layers that it was built within."""
    yield layer, tuple(each.name for each in (*holders, layer))
    yield layer, tuple((layer.path or layer.name).split("/"))
    for inner in layers_in(layer):
        if inner not in holders:
            yield from _paths(inner, (*holders, layer))


def _ends_with(path: Path, target: str | Layer) -> bool:
    patterns = target.split("/") if isinstance(target, str) else []
    pairs = zip(reversed(path), reversed(patterns), strict=False)
    return 0 < len(patterns) <= len(path) and all(name == p or fnmatchcase(name, p) for name, p in pairs)


def _choices(model: Layer) -> str:
    """Names that many layers have come early, since the first block has them all."""
    holders = (layer for layer in layers_from(model)[1:] if any(isinstance(x, Adaptable) for x in layers_from(layer)))
    names = list(dict.fromkeys(layer.name for layer in holders))
    more = f", and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return f"The layers that take an adapter, or hold one that does, are named {names[:_MOST_LISTED]}{more}."
