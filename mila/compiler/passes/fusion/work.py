"""What a node would do inside a region: which elements of which stored tensors each point of its loop reads."""

from __future__ import annotations

from typing import NamedTuple

from mila.backend.core import Ints, Spec, strides
from mila.backend.core.contract import Contract
from mila.backend.regions import Span, Walk
from mila.graph import Node, Op, Tensor, elementwise, primitives
from mila.graph.elementwise import Elementwise
from mila.graph.op import base_of


def _placed(part: Spec, whole: Spec | None, *, shape: Ints, walk: Walk) -> Spec:
    return Spec(shape, part.dtype)


place = Op(Contract(_placed), name="place")
"""`whole`, with one more part of a concatenation in it. The first part has no `whole`. It runs only in regions."""


class Value(NamedTuple):
    """A tensor, as the points of a loop meet it."""

    tensor: Tensor
    walk: Walk

    def along(self, walk: Walk) -> Value | None:
        joined = walk.then(self.walk)
        return joined and Value(self.tensor, joined)


class Work(NamedTuple):
    node: Node
    function: str
    size: int
    """The points of its own loop."""
    result: Value
    operands: tuple[Value, ...]
    span: Span | None = None

    @property
    def is_pointwise(self) -> bool:
        """Any element of its result can be computed on its own."""
        return self.span is None and self.node.op is not place

    @property
    def continues(self) -> Tensor | None:
        """The tensor that it completes."""
        whole: Tensor | None = self.node.inputs[1] if self.node.op is place else None
        return whole

    def along(self, walk: Walk) -> Work | None:
        """The same work in another loop, whose points meet its own by this walk."""
        operands = [found for operand in self.operands if (found := operand.along(walk))]
        if len(operands) < len(self.operands):
            return None
        return self._replace(result=Value(self.result.tensor, walk), operands=tuple(operands))


def work_of(node: Node) -> Work | None:
    """None for a node that keeps an operation of its own."""
    if not node.outputs or not all(x.size for x in node.reads + node.results):
        return None
    out = node.outputs[0]
    if isinstance(node.op, Elementwise):
        operands = tuple(_source(Value(x, Walk.broadcast(x.shape, out.shape))) for x in node.inputs)
        return Work(node, node.op.function, out.size, Value(out, Walk.dense(out.size)), operands)
    if node.op is primitives.reduce:
        (x,), span = node.inputs, primitives.reduce.span_of(node)
        operand = _source(Value(x, Walk.dense(x.size)), span.unit, span.end)
        return Work(node, node.settings["kind"], x.size, Value(out, span.results(x.size)), (operand,), span)
    if node.op is place:
        part = node.inputs[0]
        result = Value(out, node.settings["walk"])
        return Work(node, "cast", part.size, result, (_source(Value(part, Walk.dense(part.size))),))
    if walk := _walk_of(node):
        return Work(node, "cast", out.size, Value(out, Walk.dense(out.size)), (_source(Value(node.inputs[0], walk)),))
    return None


def _source(value: Value, *cuts: int) -> Value:
    """The same elements, behind as many slices, broadcasts and transposes as one walk can say."""
    x = base_of(value.tensor)
    step = x.node and _walk_of(x.node)
    walk = step and value.walk.then(step)
    if x.node and walk and all(map(walk.fits, cuts)):
        return _source(Value(x.node.inputs[0], walk), *cuts)
    return Value(x, value.walk)


def _walk_of(node: Node) -> Walk | None:
    """From the output to the input of a node that only picks elements.

    A transpose that moves the last axis has none, since its own kernel stages tiles so that both sides are coalesced.
    """
    if node.op is elementwise.broadcast:
        return Walk.broadcast(node.inputs[0].shape, node.outputs[0].shape)
    if node.op is primitives.window:
        offset, steps = strides.window(node.inputs[0].shape, node.settings["starts"], node.settings["steps"])
        return Walk.strided(node.outputs[0].shape, steps, offset)
    if node.op is primitives.transpose:
        steps = strides.contiguous(node.inputs[0].shape)
        walk = Walk.strided(node.outputs[0].shape, tuple(steps[axis] for axis in node.settings["axes"]))
        return walk if all(term.stride == 1 for term in walk.terms[:1]) else None
    return None
