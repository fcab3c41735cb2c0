"""The path of each layer and optimizer in a weights file, which follows Python attributes as in Keras."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

from mila import naming
from mila.layers import Layer
from mila.layers.building import Builder
from mila.layers.tracking import layers_from
from mila.optimizers import Optimizer
from mila.registry.configurable import attributes_of

T = TypeVar("T")
Owner: TypeAlias = Layer | Optimizer
Owners: TypeAlias = Mapping[str, Owner]
"""By their paths."""


def join(*parts: str) -> str:
    return "/".join(filter(None, parts))


def walk(model: Layer, exists: Callable[[str], bool] = lambda path: True) -> dict[str, Owner]:
    """Each layer and optimizer within `model`, under the first of its paths that exists. The model's own is empty."""
    found: dict[Owner, str] = {}

    def visit(value: Any, path: str) -> None:
        if isinstance(value, Owner) and value not in found and exists(path):
            found[value] = path
            children = _attributes(value)
        else:
            children = _items(value)
        for name, child in children:
            visit(child, join(path, name))

    visit(model, "")
    return {path: owner for owner, path in found.items()}


def of_type(model: Layer, kind: type[T]) -> list[T]:
    """Its layers or its optimizers, each before its parts."""
    return [owner for owner in walk(model).values() if isinstance(owner, kind)]


def layers_among(owners: Owners) -> dict[str, Layer]:
    return {path: owner for path, owner in owners.items() if isinstance(owner, Layer)}


def within(objects: Iterable[Owner] | None) -> set[Owner]:
    """The objects, and the layers within them."""
    found: set[Owner] = set()
    for each in objects or ():
        if each not in found:
            found.update(layers_from(each) if isinstance(each, Layer) else [each])
    return found


def _attributes(owner: Any) -> Iterator[tuple[str, Any]]:
    """A stack or a graph starts with its list of layers. The rest is alphabetical, public names first."""
    attributes = attributes_of(owner)
    if hasattr(type(owner), "layers"):
        attributes["layers"] = owner.layers
        if isinstance(owner, Layer) and Builder.of(owner).is_composed:
            yield "layers", attributes.pop("layers")
    yield from sorted(attributes.items(), key=lambda item: (item[0].startswith("_"), item[0]))
    yield "_layers", getattr(owner, "_layers", ())


def _items(container: Any) -> Iterator[tuple[str, Any]]:
    """Items are named after their class, and numbered among those of that class."""
    counts: Counter[str] = Counter()
    if isinstance(container, list | tuple | dict):
        for item in container.values() if isinstance(container, dict) else container:
            if isinstance(item, Owner | list | tuple | dict):
                name = naming.snake_case(type(item).__name__) if isinstance(item, Owner) else "container"
                yield naming.numbered(name, counts[name]), item
                counts[name] += 1
