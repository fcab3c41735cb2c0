"""Keeps the channels last from one convolution to the next, in a model that has them first.

Each spatial layer transposes on its way in and out. Where a transpose that moves the channels forward leads, through
ops that can work in either layout, to one that moves them back, those ops get twins with the channels last and both
transposes go. Nothing else is touched.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from mila.backend.core import Ints
from mila.compiler.passes.patterns import sources_in
from mila.compiler.passes.rewriter import Rewriter
from mila.compiler.passes.simplify import drop_dead_code
from mila.graph import Graph, Node, Op, Tensor, as_shape, elementwise, primitives

_SLIDING = {"convolution", "convolution_transpose", "pool"}
_IN_EITHER_LAYOUT = {
    *("relu", "gelu", "silu", "softplus", "stop_gradient", "gate"),
    *("window", "pad", "concatenate", "split"),
}
_FOR_EACH_AXIS = "starts", "steps", "shape"

Twin: TypeAlias = Callable[[Rewriter, Node, Tensor], Tensor]
_twins: dict[Op, Twin] = {}


def twin_of(op: Op) -> Callable[[Twin], Twin]:
    """For an op whose `axis` is the channels, declares `(rewriter, node, x)`: its result for `x` with those last."""
    return lambda twin: _twins.setdefault(op, twin)


def keep_channels_last(graph: Graph) -> Graph:
    if not any(node.op.name in _SLIDING for node in graph.nodes):
        return graph
    paths = _Paths(graph)
    if not any(node.op is primitives.transpose for node in paths.ends):
        return graph
    new, chosen = Rewriter(graph), paths.chosen()
    last: dict[tuple[Tensor, int], Tensor] = {}

    def operand(x: Tensor, node: Node, axis: int) -> Tensor:
        return last[x, axis] if (x, axis) in last and _is_linked(x, node) else _converted(new(x), node, axis)

    def visit(node: Node) -> Any:
        if (axis := chosen.get(node)) is None:
            return None
        if node in paths.starts:
            last[node.outputs[0], axis] = new(node.inputs[0])
            return None
        operands = [operand(x, node, axis) for x in _operands(node)]
        if node in paths.ends:
            return _ended(node, operands[0], axis)
        twins = _twin(new, node, operands, axis)
        last.update({(y, axis): twin for y, twin in zip(node.outputs, twins, strict=True)})
        return [_transposed(twin, _to_front(axis, twin.ndim)) for twin in twins]  # For readers off the paths, if any.

    return drop_dead_code(new.run(visit))


class _Paths:
    """From the nodes that move the last axis forward to those that undo it."""

    def __init__(self, graph: Graph) -> None:
        self.nodes = graph.nodes
        self.starts: set[Node] = set()
        self.ends: dict[Node, int] = {}
        self.channels: dict[Tensor, int] = {}
        """The tensors that the starts lead to, and where their channels are."""
        self.generated: set[Tensor] = set()
        """Made of scalars and positions alone, as dropout's mask is, so that no layout costs more than another."""
        watched = sources_in(graph)
        for node in graph.nodes:
            if not (node.replaced_class or any(y in watched or y.variable is not None for y in node.results)):
                self._follow(node)

    def _follow(self, node: Node) -> None:
        axis = next((self.channels[x] for x in _operands(node) if x in self.channels and _is_linked(x, node)), None)
        if axis is not None and _is_end(node, axis):
            self.ends[node] = axis
        elif axis is not None and _has_twin(node, axis):
            self.channels |= dict.fromkeys(node.outputs, axis)
        elif (axis := _starting_axis(node)) is not None:
            self.starts.add(node)
            self.channels[node.outputs[0]] = axis
        elif node.op.pointwise and all(x.size == 1 or x in self.generated for x in node.inputs):
            self.generated.add(node.outputs[0])

    def chosen(self) -> dict[Node, int]:
        """The nodes that lead to an end, each with the axis of its channels."""
        chosen = dict(self.ends)
        for node in reversed(self.nodes):
            if (axis := chosen.get(node)) is None or node in self.starts:
                continue
            for x in _operands(node):
                if x.node and _is_linked(x, node) and (self.channels.get(x) == axis or self._is_made_anew(x, axis)):
                    chosen.setdefault(x.node, axis)
        return chosen

    def _is_made_anew(self, x: Tensor, axis: int) -> bool:
        return x in self.generated and not _moves_nothing(x.shape, _to_back(axis, x.ndim))


def _is_linked(x: Tensor, reader: Node) -> bool:
    """Whether a path can lead from the tensor to its reader: on the same tapes, and without new axes."""
    gains_axes = reader.op.pointwise and x.ndim < reader.outputs[0].ndim
    return x.node is not None and x.node.tapes == reader.tapes and not gains_axes


def _operands(node: Node) -> Sequence[Tensor]:
    """The inputs that have the layout of the result."""
    return node.inputs if node.op.pointwise or node.op is primitives.concatenate else node.inputs[:1]


def _starting_axis(node: Node) -> int | None:
    """Channels come after the batch, or after its steps too."""
    rank = node.inputs[0].ndim if node.op in (primitives.transpose, primitives.reshape) else 0
    return next((axis for axis in (1, 2) if axis < rank - 1 and _transposes(node, _to_front(axis, rank))), None)


def _is_end(node: Node, axis: int) -> bool:
    """A reduction is one too, if it leaves nothing to transpose."""
    if node.op is primitives.reduce:
        return _run_with_channels_last(node, axis) is not None
    return _transposes(node, _to_back(axis, node.inputs[0].ndim))


def _ended(node: Node, x: Tensor, axis: int) -> Tensor:
    run = _run_with_channels_last(node, axis) if node.op is primitives.reduce else None
    return x if run is None else primitives.reduce(x, kind=node.settings["kind"], start=run.start, stop=run.stop)


def _run_with_channels_last(reduction: Node, axis: int) -> range | None:
    order = _to_back(axis, reduction.inputs[0].ndim)
    reduced = range(reduction.settings["start"], reduction.settings["stop"])
    places, kept = sorted(map(order.index, reduced)), [other for other in order if other not in reduced]
    run = range(places[0], places[-1] + 1)
    return run if len(run) == len(places) and kept == sorted(kept) else None


def _has_twin(node: Node, axis: int) -> bool:
    if node.op in _twins:
        return bool(node.settings["axis"] == axis)
    if node.op is primitives.reshape:
        return bool(node.inputs[0].shape == node.outputs[0].shape)
    if node.op is primitives.gather:
        return bool(node.inputs[1].ndim == 1)
    return node.op.pointwise or node.op.name in _IN_EITHER_LAYOUT


def _twin(new: Rewriter, node: Node, operands: list[Tensor], axis: int) -> Sequence[Tensor]:
    if node.op in _twins:
        return [_twins[node.op](new, node, operands[0])]
    if node.op is elementwise.index:
        return [_positions(node.settings["shape"], axis)]
    order = _to_back(axis, node.outputs[0].ndim)
    settings = node.settings | {
        name: order.index(value) if name == "axis" else _permuted(value, order)
        for name, value in node.settings.items()
        if name == "axis" or name in _FOR_EACH_AXIS
    }
    outputs = node.op.apply((*operands, *new.inputs(node)[len(operands) :]), settings, node.binding)
    return outputs if isinstance(outputs, tuple) else [as_shape(outputs, _permuted(node.outputs[0].shape, order))]


def _positions(shape: Ints, axis: int) -> Tensor:
    """The transpose of `index(shape)`, so that random numbers stay the same."""
    outer, channels, inner = shape[:axis], shape[axis], shape[axis + 1 :]
    sample = elementwise.index(shape=(*outer, *[1] * len(inner), 1))
    channel, pixel = elementwise.index(shape=(channels,)), elementwise.index(shape=(*inner, 1))
    return (sample * channels + channel) * math.prod(inner) + pixel


def _converted(x: Tensor, reader: Node, axis: int) -> Tensor:
    """An operand that comes from off the paths. What broadcasts along the channels becomes a vector, as a bias is."""
    if not reader.op.pointwise:
        return _transposed(x, _to_back(axis, x.ndim))
    if x.size == 1:
        return x
    rank = reader.outputs[0].ndim
    x = _transposed(as_shape(x, (1,) * (rank - x.ndim) + x.shape), _to_back(axis, rank))
    return as_shape(x, (x.size,)) if x.size == x.shape[-1] else x


# Orders of axes


def _to_back(axis: int, rank: int) -> Ints:
    return *range(axis), *range(axis + 1, rank), axis


def _to_front(axis: int, rank: int) -> Ints:
    return *range(axis), rank - 1, *range(axis, rank - 1)


def _permuted(values: Ints, order: Ints) -> Ints:
    return tuple(values[axis] for axis in order)


def _moves_nothing(shape: Ints, order: Ints) -> bool:
    moved = [axis for axis in order if shape[axis] != 1]
    return moved == sorted(moved)


def _transposed(x: Tensor, order: Ints) -> Tensor:
    is_free = _moves_nothing(x.shape, order)
    return as_shape(x, _permuted(x.shape, order)) if is_free else primitives.transpose(x, axes=order)


def _transposes(node: Node, order: Ints) -> bool:
    """Whether it is what `_transposed` would make."""
    if node.op is primitives.reshape:
        shape = node.inputs[0].shape
        return _moves_nothing(shape, order) and node.outputs[0].shape == _permuted(shape, order)
    return node.op is primitives.transpose and node.settings["axes"] == order
