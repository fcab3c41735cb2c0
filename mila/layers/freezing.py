"""What of a layer trains while LoRA is on, and what did before."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from mila.graph import Variable
from mila.layers.parts import Part
from mila.layers.tracking import layers_from
from mila.layers.weights import Weights

if TYPE_CHECKING:
    from mila.layers.layer import Layer


class Switches(NamedTuple):
    """The `trainable` of a layer, and of its own weights."""

    layer: bool
    weights: dict[Variable, bool]


class Freezer(Part):
    before: Switches | None = None
    """What `release` brings back."""
    pinned: Variable | None = None
    """A weight that `layer.trainable = True` leaves frozen."""

    @property
    def switches(self) -> Switches:
        weights = Weights.of(self.layer)
        return Switches(weights.trainable, {weight: weight.trainable for weight in weights.own})

    @switches.setter
    def switches(self, switches: Switches) -> None:
        Weights.of(self.layer).set_trainable(switches.layer)
        for weight, trainable in switches.weights.items():
            weight.trainable = trainable

    def set_trainable(self, trainable: bool) -> None:
        """The user's choice, which also holds after `release`."""
        Weights.of(self.layer).set_trainable(trainable)
        self.before = None
        if self.pinned is not None:
            self.pin(self.pinned)

    def remember(self) -> None:
        self.before = self.before or self.switches

    def pin(self, weight: Variable) -> None:
        self.remember()
        self.pinned, weight.trainable = weight, False

    def forget(self, weight: Variable) -> None:
        if self.before is not None:
            self.before.weights.pop(weight, None)
        if self.pinned is weight:
            self.pinned = None

    def release(self) -> None:
        if self.before is not None:
            self.switches = self.before
        self.before = self.pinned = None


@contextmanager
def as_before(model: Layer) -> Iterator[None]:
    """In the block, what trained before LoRA counts as trainable."""
    changed = [(part, part.before, part.switches) for part in map(Freezer.of, layers_from(model)) if part.before]
    try:
        for freezer, before, _ in changed:
            freezer.switches = before
        yield
    finally:
        for freezer, _, now in changed:
            freezer.switches = now
