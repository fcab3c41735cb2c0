"""Does a node's work for many turns of a loop at once.

A rule takes the node and its inputs, of which some have gained a first axis, and gives outputs that have it too.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from mila.backend.contracts import fused, quantized, structured
from mila.graph import elementwise, faults, primitives
from mila.graph.float8.linear import linear as float8
from mila.graph.primitives import as_shape
from mila.graph.scope import scoped
from mila.graph.tensor import Node, Tensor

_BY_ROW = fused.linear, fused.matmul_bias_gelu, fused.matmul_bias_relu, quantized.scaled_linear, float8.contract
_BY_IMAGE = structured.convolution, structured.convolution_transpose, structured.pool


class _Turns:
    """The inputs of one node."""

    def __init__(self, node: Node, inputs: Sequence[Any], length: int) -> None:
        self.node, self.inputs, self.length = node, inputs, length

    def vary(self, slot: int) -> bool:
        return self.inputs[slot] is not None and self.inputs[slot].ndim > self.node.inputs[slot].ndim

    def each(self, slot: int) -> Tensor:
        """An input with the first axis, also if it is the same for all turns."""
        x: Tensor = self.inputs[slot]
        return x if self.vary(slot) else elementwise.broadcast(x, shape=(self.length, *x.shape))

    def folded(self, slot: int) -> Tensor:
        """The turns, and the input's own first axis, as one."""
        length, rows, *rest = self.each(slot).shape
        return as_shape(self.each(slot), (length * rows, *rest))

    def shaped(self, y: Tensor) -> Tensor:
        return as_shape(y, (self.length, *self.node.outputs[0].shape))

    def again(self, *inputs: Tensor | None, **changes: Any) -> Any:
        return self.node.op.apply(inputs, self.node.settings | changes, self.node.binding)


_Rule: TypeAlias = Callable[..., Any]


def can_batch(node: Node, varying: Sequence[bool]) -> bool:
    """Whether there is a rule for this node, if these of its inputs differ from turn to turn."""
    if node.saved or node.replaced_class:
        return False
    if node.op.contract in (*_BY_ROW, *_BY_IMAGE):
        return not any(varying[1:])
    if node.op is elementwise.uniform:
        return not varying[0]
    return node.op.pointwise or node.op.matrixwise or node.op in _RULES


def batched(node: Node, inputs: Sequence[Tensor | None], length: int) -> tuple[Tensor, ...]:
    turns, contract = _Turns(node, inputs, length), node.op.contract
    with scoped(owner=node.owner):
        if contract in _BY_ROW:
            outputs = turns.again(*inputs)
        elif contract in _BY_IMAGE:
            outputs = turns.shaped(turns.again(turns.folded(0), *inputs[1:]))
        elif node.op.matrixwise:
            outputs = _along(turns)
        else:
            outputs = _RULES.get(node.op, _pointwise)(turns, **node.settings)
    return outputs if isinstance(outputs, tuple) else (outputs,)


def _moved(x: Tensor, source: int, target: int) -> Tensor:
    axes = [axis for axis in range(x.ndim) if axis != source]
    axes.insert(target, source)
    return x if source == target else primitives.transpose(x, axes=tuple(axes))


def _pointwise(turns: _Turns, shape: Any = None, **_: Any) -> Any:
    rank = turns.node.outputs[0].ndim
    inputs = [
        as_shape(x, (turns.length, *[1] * (rank + 1 - x.ndim), *x.shape[1:])) if turns.vary(slot) else x
        for slot, x in enumerate(turns.inputs)
    ]
    return turns.again(*inputs) if shape is None else turns.again(*inputs, shape=(turns.length, *shape))


def _along(turns: _Turns, **settings: Any) -> Any:
    """For ops whose settings name axes, or none."""
    shifted = {name: settings[name] + 1 for name in ("axis", "start", "stop") if name in settings}
    return turns.again(*map(turns.each, range(len(turns.inputs))), **shifted)


def _strided(turns: _Turns, starts: Any, steps: Any, shape: Any) -> Any:
    return turns.again(turns.each(0), starts=(0, *starts), steps=(1, *steps), shape=(turns.length, *shape))


def _matmul(turns: _Turns, transpose_a: bool, transpose_b: bool) -> Any:
    """An operand that all turns share is not repeated: the turns become further rows of the other."""

    def by_rows(a: Tensor, is_transposed: bool, b: Tensor, transpose_b: bool) -> Tensor:
        upright = _moved(a, a.ndim - 1, a.ndim - 2) if is_transposed else a
        a = _moved(upright, 0, a.ndim - 3)
        *outer, length, rows, depth = a.shape
        product = turns.again(
            as_shape(a, (*outer, length * rows, depth)), b, transpose_a=False, transpose_b=transpose_b
        )
        return _moved(as_shape(product, (*outer, length, rows, product.shape[-1])), len(outer), 0)

    a, b = turns.inputs
    if turns.vary(0) and turns.vary(1):
        return turns.again(a, b)
    if turns.vary(0):
        return by_rows(a, transpose_a, b, transpose_b)
    transposed = by_rows(b, not transpose_b, a, not transpose_a)
    return _moved(transposed, b.ndim - 1, b.ndim - 2)


def _gather(turns: _Turns, axis: int, **_: Any) -> Any:
    x, indices = turns.inputs
    if not turns.vary(0):
        return _moved(turns.again(x, indices), axis, 0)
    if not turns.vary(1):
        return turns.again(x, indices, axis=axis + 1)
    x, count = _moved(x, 0, axis), x.shape[axis + 1]
    checked = turns.again(elementwise.index(shape=(count,)), indices, axis=0)
    starts = elementwise.index(shape=(turns.length, *[1] * (indices.ndim - 1))) * count
    tables = as_shape(x, (*x.shape[:axis], turns.length * count, *x.shape[axis + 2 :]))
    return _moved(turns.again(tables, starts + checked), axis, 0)


def _check(turns: _Turns, **_: Any) -> Any:
    return elementwise.broadcast(turns.again(*turns.inputs), shape=(turns.length,))


_RULES: dict[object, _Rule] = {
    primitives.reshape: lambda turns, shape: turns.shaped(turns.inputs[0]),
    primitives.leading: lambda turns, shape: primitives.cropped_to(turns.inputs[0], (turns.length, *shape)),
    primitives.transpose: lambda turns, axes: turns.again(*turns.inputs, axes=(0, *(axis + 1 for axis in axes))),
    primitives.window: _strided,
    primitives.pad: _strided,
    primitives.matmul: _matmul,
    primitives.gather: _gather,
    faults.check: _check,
    **dict.fromkeys((primitives.stop_gradient, primitives.concatenate, primitives.split, primitives.reduce), _along),
    **dict.fromkeys((primitives.argmax, primitives.argsort, primitives.cumsum, primitives.cumprod), _along),
}
