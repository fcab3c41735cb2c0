"""Building a layer: once, outside any trace, and wholly or not at all."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

from mila import naming
from mila.graph.scope import eagerly, interruptible, scoped
from mila.layers import frame, hooks
from mila.layers.arguments import Arguments
from mila.layers.bindings import Bindings
from mila.layers.parts import Part
from mila.layers.shapes import Shapes, call_with_shapes, map_shapes
from mila.layers.symbolic import KerasTensor, Shape
from mila.layers.tracking import Tracker
from mila.registry import marks

if TYPE_CHECKING:
    from mila.layers.layer import Layer


class Builder(Part):
    shapes: Shapes | None = None
    """What the layer was built for."""
    columns: dict[str, list[str]] | None = None
    """The labels of the DataFrames that it was trained on, by their place in the data."""
    is_composed = False
    """Its `layers` are its whole structure, as in a graph or a stack, so their shapes follow from its own."""
    stated_shape: Shape | None = None
    """The constructor's `input_shape`, from which a `Sequential` starts."""
    is_made_in_call = False
    """Within another layer's `call`. Its own first call checks that the other keeps it."""

    def inputs_like_first(self, dtype: str, name: str | None = None) -> Any:
        """Symbols like the first argument that it was built for, in batches of any size, or None."""
        first = next(iter((self.shapes or {}).values()), None)
        return map_shapes(lambda shape: KerasTensor((None, *shape[1:]) if shape else (), dtype, name), first)

    def build(self, shapes: Shapes) -> None:
        """Runs the layer's own `build`, if it has one. The layers within it may be left to its first call."""
        if hooks.overrides(self.layer, "build"):
            call_with_shapes(self.layer.build, shapes)
        else:
            self.finish(shapes)

    def finish(self, shapes: Shapes) -> None:
        """The weights are made. This binds them to their device's operations."""
        Bindings.of(self.layer)
        self.shapes = shapes
        vars(self.layer)["built"] = True
        vars(self.layer).setdefault("path", frame.path_of(self.layer))

    def retract(self) -> None:
        """After a first call that failed. Unless weights were made for its shapes, no file should hold them."""
        if not (hooks.overrides(self.layer, "build") and self.layer.weights):
            self.shapes, vars(self.layer)["built"] = None, False


def once(build: Callable[..., None]) -> Callable[..., None]:
    """Makes a `build` method run once and outside any trace, whoever calls it."""

    @interruptible
    @wraps(build)
    def run(layer: Layer, *args: Any, **kwargs: Any) -> None:
        builder = Builder.of(layer)
        if frame.current().building and frame.current().layer is layer:
            build(layer, *args, **kwargs)
        elif builder.shapes is None or not layer.built or not layer.weights:
            args, kwargs = tuple(map_shapes(tuple, shapes) for shapes in args), map_shapes(tuple, kwargs)
            undo = undoing(layer)
            try:
                marked = marks.applying(marks.of(layer))
                with eagerly(), scoped(owner=naming.owner(layer)), frame.inside(layer, building=True), marked:
                    build(layer, *args, **kwargs)
                given = Arguments(build, args, kwargs)
                builder.finish(given.named or {"input_shape": given.first})
            except BaseException:
                undo()
                raise

    vars(run)["runs_once"] = True
    return run


def undoing(layer: Layer) -> Callable[[], None]:
    """What puts a layer's attributes back as they are now, with the lists and dicts that `build` may go on to fill."""
    tracker = Tracker.of(layer)
    attributes, holds = dict(vars(layer)), dict(tracker.holds)
    lists = [(value, len(value)) for value in attributes.values() if isinstance(value, list)]
    dicts = [(value, set(value)) for value in attributes.values() if isinstance(value, dict)]

    def undo() -> None:
        for items, length in lists:
            del items[length:]
        for entries, keys in dicts:
            for key in set(entries) - keys:
                del entries[key]
        vars(layer).clear()
        vars(layer).update(attributes)
        tracker.holds = holds

    return undo
