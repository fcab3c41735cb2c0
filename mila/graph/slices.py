"""The gradient of a tensor that is read a slice at a time, as a loop over its steps does.

Padding each slice's gradient to the whole shape would cost the whole tensor for every step. Here they wait, and are
put in their places together.
"""

import math
from collections.abc import Hashable, Sequence, Set
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mila import dtypes
from mila.backend.core import Ints
from mila.graph import primitives
from mila.graph.primitives import as_dtype, as_shape
from mila.graph.tensor import Node, Tensor

_FEW = 3
"""So many slices are padded one by one, because the sum of those then joins a region."""


class _Slice(NamedTuple):
    gradient: Tensor
    spans: tuple[range, ...]


class SliceGradients:
    """Gradients of `window` nodes, on their way to the tensors that those read."""

    def __init__(self, nodes: Sequence[Node], sources: Set[Tensor]) -> None:
        self._twins = _earliest_twins(nodes, sources)
        self._waiting: dict[Tensor, list[_Slice]] = {}
        self._sizes: dict[Tensor, int] = {}

    @property
    def are_waiting(self) -> bool:
        return bool(self._waiting)

    def hold(self, window: Node, gradient: Tensor) -> Tensor | None:
        """Once the slices of a tensor take as much memory as it does, gives their sum."""
        x, settings = self._twins.get(window.inputs[0], window.inputs[0]), window.settings
        axes = zip(settings["starts"], settings["steps"], settings["shape"], strict=True)
        spans = tuple(range(start, start + step * count, step) for start, step, count in axes)
        self._waiting.setdefault(x, []).append(_Slice(gradient, spans))
        self._sizes[x] = self._sizes.get(x, 0) + gradient.size
        return self.release(x) if self._sizes[x] >= x.size else None

    def release(self, x: Tensor) -> Tensor | None:
        """The sum of what waits for `x`, in its shape."""
        if x not in self._waiting:
            return None
        slices = self._waiting.pop(x)
        del self._sizes[x]
        if len(filled := [each for each in slices if each.gradient.size]) > _FEW:
            slices = [_joined(filled, x.shape)]
        return reduce(add, (_padded(each, x.shape) for each in slices))


def _earliest_twins(nodes: Sequence[Node], sources: Set[Tensor]) -> dict[Tensor, Tensor]:
    """A loop may cast, reshape or transpose a tensor anew for every slice. The first such copy stands for them all."""
    twins: dict[Tensor, Tensor] = {}
    earliest: dict[Hashable, Tensor] = {}
    for node in nodes:
        if node.op.moves and node.outputs[0] not in sources:
            key = node.op, tuple(id(twins.get(x, x)) for x in node.inputs), tuple(node.settings.items())
            twins[node.outputs[0]] = earliest.setdefault(key, node.outputs[0])
    return twins


def _padded(part: _Slice, shape: Ints) -> Tensor:
    if part.spans == tuple(map(range, shape)):
        return part.gradient
    starts, steps = tuple(span.start for span in part.spans), tuple(span.step for span in part.spans)
    return primitives.pad(part.gradient, starts=starts, steps=steps, shape=shape)


def _joined(slices: Sequence[_Slice], shape: Ints) -> _Slice:
    """One slice, which is whole along the run of axes on which these differ."""
    slices = sorted(slices, key=lambda each: [span.start for span in each.spans])
    spans, lengths = slices[0].spans, slices[0].gradient.shape
    differing = [axis for axis in range(len(shape)) if any(each.spans[axis] != spans[axis] for each in slices)]
    if not differing:
        return _Slice(reduce(add, (each.gradient for each in slices)), spans)
    start, stop = differing[0], differing[-1] + 1
    run, dtype = shape[start:stop], dtypes.promote(*(each.gradient.dtype for each in slices))
    rows = (as_shape(as_dtype(each.gradient, dtype), each.gradient.spec.around(start, stop)) for each in slices)
    whole = primitives.concatenate(*rows, axis=1)
    places = np.concatenate([_places(each.spans[start:stop], run) for each in slices])
    if not np.array_equal(places, np.arange(length := math.prod(run))):
        whole = primitives.scatter_add(whole, Tensor.of(places), axis=1, length=length, dtype=dtypes.accumulator(dtype))
    gradient = as_shape(whole, (*lengths[:start], *run, *lengths[stop:]))
    return _Slice(gradient, (*spans[:start], *map(range, run), *spans[stop:]))


def _places(spans: Sequence[range], shape: Ints) -> NDArray[np.int32]:
    """The row-major positions of a block's elements."""
    return np.ravel(np.ravel_multi_index(np.ix_(*map(np.array, spans)), shape)).astype("int32")
