"""Where a node stands in a training step: in which stretches that may be computed again, and in which pass."""

from typing import NamedTuple


class Stretch:
    """One call of a function whose inner values the backward pass computes again."""

    counts = True
    """Whether it does may be known only once the call has ended."""


class Stage(NamedTuple):
    stretches: tuple[Stretch, ...] = ()
    """The outermost first. A gradient's nodes have those of the node that they differentiate."""
    is_backward: bool = False

    def within(self, *stretches: Stretch) -> "Stage":
        return Stage((*self.stretches, *stretches), self.is_backward)


FORWARD = Stage()
