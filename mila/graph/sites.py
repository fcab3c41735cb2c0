"""Where a node stands in a training step: in which stretches that may be computed again, and in which pass."""

from typing import NamedTuple


class Stretch:
    """One call of a function whose inner values the backward pass computes again."""

    counts = True
    """Whether it does may be known only once the call has ended."""


class Place(NamedTuple):
    stretch: Stretch
    calls: int = 0
    """How many calls within it have ended by now."""


class Site(NamedTuple):
    places: tuple[Place, ...] = ()
    """The outermost first. A gradient's nodes have those of the node that they differentiate."""
    is_backward: bool = False

    def within(self, stretch: Stretch) -> "Site":
        return self._replace(places=(*self.places, Place(stretch)))

    def after_a_call(self) -> "Site":
        if not self.places:
            return self
        *outer, (stretch, calls) = self.places
        return self._replace(places=(*outer, Place(stretch, calls + 1)))


FORWARD = Site()
