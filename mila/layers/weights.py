"""A layer's own weights: making, freezing and setting them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from mila import dtypes, naming
from mila.backend.policy import get_context
from mila.graph import Variable, meetings, shards
from mila.graph.scope import eagerly, scope
from mila.introspection.watching import Watched
from mila.layers import frame
from mila.layers.parts import Part
from mila.layers.tracking import Tracker, layers_from
from mila.random import SeedGenerator

if TYPE_CHECKING:
    from mila.layers.layer import Layer


class Weights(Part, Watched):
    trainable = True
    """The layer's own switch. Setting it here leaves the variables, and the layers within, as they are."""
    carried: tuple[Variable, ...] = ()
    """No weights, but the states that it carries from one call to the next."""

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer)
        self.mark = object()
        """On the weights of other layers that were built while this one called them. It keeps none of them alive."""

    @property
    def own(self) -> list[Variable]:
        """Those made trainable, then the others. Freezing does not change the order."""
        tracker = Tracker.of(self.layer)
        return sorted(tracker.of_type(Variable), key=lambda variable: not tracker.came_trainable(variable))

    @property
    def seeds(self) -> list[Variable]:
        return [generator.state for generator in Tracker.of(self.layer).of_type(SeedGenerator)]

    def checked_shape(self, shape: int | Sequence[int | None] | None) -> tuple[int, ...]:
        """That of a new weight, if one may be made now."""
        owner = naming.owner(self.layer)
        if isinstance(shape, str):
            raise ValueError(f"`add_weight` takes the shape first. Pass the name as `name={shape!r}`.")
        if frame.current().calling and frame.current().layer is self.layer:
            raise ValueError(f"{owner} makes a weight in `call`, so anew on every call. Make it in `build`.")
        if shape is None:
            return ()
        sizes = tuple(shape) if isinstance(shape, Iterable) else (shape,)
        if None in sizes:
            raise ValueError(
                f"{owner} cannot make a weight of shape {sizes}, since it depends on an axis of the input "
                "whose size is unknown. Give that size to `Input`."
            )
        return cast(tuple[int, ...], sizes)

    def add(self, variable: Variable) -> None:
        """Puts a new weight on the policy's device, with a 16-bit copy under mixed precision, and perhaps sharded."""
        layer = self.layer
        is_cast = variable.autocast and variable.spec.dtype == "float32" and layer.compute_dtype in dtypes.HALVES
        if variable.trainable and is_cast:
            with eagerly():
                variable.keep_narrow_copy(layer.compute_dtype)
        variable.path = f"{frame.path_of(layer)}/{variable.name}"
        if variable.trainable and meetings.can_meet() and not shards.stays_whole(variable):
            shards.split_weight(variable)
        place(variable)
        Tracker.of(layer).hold(variable)
        if (caller := frame.current().caller) is not None:
            variable.caller = Weights.of(caller).mark
        variable.trainable = variable.trainable and layer.trainable

    def set_trainable(self, trainable: bool) -> None:
        self.trainable = trainable
        tracker = Tracker.of(self.layer)
        for variable in filter(tracker.came_trainable, tracker.of_type(Variable)):
            variable.trainable = trainable

    def assign(self, weights: Sequence[Variable], values: Sequence[ArrayLike]) -> None:
        """If one value does not fit, no weight is changed."""
        owner = naming.owner(self.layer)
        if len(weights) != len(values):
            advice = "" if self.layer.built else " It is not built: call it, or its `build`, first."
            raise ValueError(f"{owner} has {len(weights)} weights, but got {len(values)} arrays.{advice}")
        for weight, value in zip(weights, values, strict=True):
            if (shape := np.shape(value)) != weight.shape:
                raise ValueError(f"{owner} expected shape {weight.shape} for '{weight.path}', but got shape {shape}.")
        arrays = [weight.accepted(value) for weight, value in zip(weights, values, strict=True)]
        for weight, array in zip(weights, arrays, strict=True):
            weight.assign(array)

    def refuse_strays(self, unheld: set[Variable]) -> None:
        if strays := sorted(variable.path for variable in unheld if variable.caller is self.mark):
            raise ValueError(
                f"{naming.owner(self.layer)} uses the weights {strays}, but their layer is not among its attributes, "
                "so they would be neither trained nor saved. Keep it in an attribute, or in a list or dict there."
            )


def require_all_held(model: Layer) -> None:
    """A layer that is built within another and kept elsewhere would be neither trained nor saved."""
    if (trace := scope.trace) is not None:
        unheld = {v for v in trace.stored if v.trainable and v not in trace.writes} - set(model.variables)
        for layer in layers_from(model):
            Weights.of(layer).refuse_strays(unheld)


def holder_counts(model: Layer) -> Counter[Variable]:
    """For each weight within it, how many layers have that as their own."""
    return Counter(weight for layer in layers_from(model) for weight in Weights.of(layer).own)


def path_beside(variable: Variable, name: str) -> str:
    """For another weight of the same layer."""
    return variable.path.removesuffix(variable.name) + name


def place(variable: Variable) -> None:
    context = variable.context or get_context()
    for stored in (variable, variable.narrow):
        if stored is not None and not stored.is_blank:
            stored.place(context)
