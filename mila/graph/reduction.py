"""The op that reduces a run of adjacent axes, and the simpler ops that stand in where a region would do it badly."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from mila import dtypes
from mila.backend.core import DeviceContext, Spec
from mila.backend.regions import Builder, Region, Span
from mila.backend.regions.region import COMBINED_BY, MOMENTS, neutral
from mila.graph import elementwise
from mila.graph.op import Single
from mila.graph.regions import Fusible, Kinds
from mila.graph.tensor import Node, Tensor

_FEW = 4
"""So many slices are combined elementwise, which can join any region."""
_PIECES = range(16, 4097)
"""The lengths into which a long row is cut."""


def _span(x: Spec, start: int, stop: int) -> Span:
    _, length, inner = x.around(start, stop)
    return Span(inner, length)


@functools.cache
def _piece_of(length: int) -> int | None:
    """Preferably one that vectors divide."""
    divisors = (piece for piece in _PIECES if length % piece == 0)
    return max(divisors, key=lambda piece: (math.gcd(piece, 8), piece), default=None)


class Reduce(Fusible):
    def __init__(self, *arguments: Any, reshape: Single, window: Single) -> None:
        super().__init__(*arguments)
        self._reshape, self._window = reshape, window

    def span_of(self, node: Node) -> Span:
        return _span(node.inputs[0].spec, node.settings["start"], node.settings["stop"])

    def alone(self, kinds: Kinds, **settings: Any) -> Region:
        x = Spec(*kinds[0])
        code, span = Builder(x.size), _span(x, settings["start"], settings["stop"])
        code.store(0, code.reduce(settings["kind"], x.dtype, span, code.load(0, x.dtype)), span.results(x.size))
        return code.region()

    def has_kernel(self, node: Node, context: DeviceContext) -> bool:
        span, is_moment = self.span_of(node), node.settings["kind"] in MOMENTS
        if not node.inputs[0].size or span.length == 1 or (span.unit == 1 and is_moment):
            return False
        if span.unit == 1:
            return span.is_row or not _piece_of(span.length)
        return span.length > _FEW or is_moment or node.inputs[0].trace is None

    def expand(self, inputs: Sequence[Tensor | None], settings: dict[str, Any]) -> tuple[Any, ...]:
        (x,), kind, start, stop = inputs, settings["kind"], settings["start"], settings["stop"]
        assert x is not None
        shape, wide = x.shape[:start] + x.shape[stop:], dtypes.accumulator(x.dtype)
        if not x.size:
            value = math.nan if kind in MOMENTS else neutral(kind, x.dtype)
            return (elementwise.broadcast(elementwise.scalar(value, x.dtype), shape=shape),)
        lines = elementwise.cast(self._reshape(x, shape=x.spec.around(start, stop)), dtype=wide)
        return (self._reshape(elementwise.cast(self._along(lines, kind), dtype=x.dtype), shape=shape),)

    def _along(self, lines: Tensor, kind: str) -> Tensor:
        """Reduces the middle one of three axes."""
        outer, length, inner = lines.shape
        if kind == "mean":
            return self(lines, kind="sum", start=1, stop=2) / length
        if kind == "variance":
            centred = lines - self._reshape(self._along(lines, "mean"), shape=(outer, 1, inner))
            return self._along(centred * centred, "mean")
        if length <= _FEW:
            slices = (
                self._window(lines, starts=(0, i, 0), steps=(1, 1, 1), shape=(outer, 1, inner)) for i in range(length)
            )
            return functools.reduce(getattr(elementwise, COMBINED_BY[kind]), slices)
        pieces = self._reshape(lines, shape=(outer, length // (piece := _piece_of(length) or 1), piece))
        return self(self(pieces, kind=kind, start=2, stop=3), kind=kind, start=1, stop=2)
