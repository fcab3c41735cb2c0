"""The fused ops that ONNX has too. Weights are rearranged by steps, which a runtime folds when it loads the file."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mila.backend.contracts.structured import Padding
from mila.backend.core import Ints
from mila.export.draft import Draft, has_size
from mila.export.elementwise import named, number
from mila.export.primitives import ascending_order
from mila.graph import Op, Tensor
from mila.ops import fused as ops
from mila.ops.structured import recurrence, windows

_LSTM_GATES = (0, 3, 1, 2)
"""ONNX puts the output gate second."""


def _linear(draft: Draft, y: Tensor, x: Tensor, weight: Tensor, bias: Any, *, transposed: bool = False) -> str:
    product = draft.add("MatMul", x, draft.add("Transpose", weight) if transposed else weight)
    return product if bias is None else draft.add("Add", product, bias)


def _in_floats(draft: Draft, y: Tensor, x: Tensor, weight: Tensor, bias: Any, *units: Tensor, **_: Any) -> str:
    return _linear(draft, y, x, weight, bias)


def _layer_norm(draft: Draft, y: Tensor, x: Tensor, gamma: Any, beta: Any, *, epsilon: float) -> str:
    scale = draft.add("Expand", number(1, x), x.shape[-1:]) if gamma is None else gamma
    return draft.add("LayerNormalization", x, scale, beta, epsilon=float(epsilon))


def _pads(padding: Padding) -> list[int]:
    """In ONNX's order: the start of each axis, and then the end of each."""
    return [before for before, _ in padding] + [after for _, after in padding]


def _slide(
    draft: Draft, type: str, x: Any, *others: Any, padding: Padding, relu: bool, fill: float = 0, **attributes: Any
) -> str:
    """Runs an operator that wants the channels first. Padding that follows a free axis cannot be an attribute."""
    rank = len(padding)
    if has_size(padding):
        x = draft.add("Pad", x, _pads(((0, 0), *padding, (0, 0))), np.array(fill, "float32"))
        padding = ((0, 0),) * rank
    first = draft.add("Transpose", x, perm=[0, rank + 1, *range(1, rank + 1)])
    y = draft.add(type, first, *others, pads=_pads(padding), **attributes)
    return draft.add("Transpose", draft.add("Relu", y) if relu else y, perm=[0, *range(2, rank + 2), 1])


def _filters(draft: Draft, kernel: Tensor) -> str:
    return draft.add("Transpose", kernel, perm=[kernel.ndim - 1, kernel.ndim - 2, *range(kernel.ndim - 2)])


def _convolution(
    draft: Draft, y: Tensor, x: Tensor, kernel: Tensor, bias: Any, *, dilation: Ints, groups: int, **settings: Any
) -> str:
    return _slide(draft, "Conv", x, _filters(draft, kernel), bias, dilations=dilation, group=groups, **settings)


def _convolution_transpose(
    draft: Draft, y: Tensor, x: Tensor, w: Tensor, *, lengths: Ints, strides: Ints, padding: Padding, dilation: Ints
) -> str:
    """Computes all that the windows reach, and then crops or extends that."""
    settings: dict[str, Any] = {"strides": strides, "dilations": dilation, "padding": ((0, 0),) * len(lengths)}
    whole = _slide(draft, "ConvTranspose", x, _filters(draft, w), relu=False, **settings)
    axes = zip(x.shape[1:-1], strides, w.shape, dilation, strict=False)
    reached = [(count - 1) * stride + (taps - 1) * gap + 1 for count, stride, taps, gap in axes]
    after = [length + before - reach for length, (before, _), reach in zip(lengths, padding, reached, strict=True)]
    return draft.add("Pad", whole, [0, *(-before for before, _ in padding), 0, 0, *after, 0])


def _pool(draft: Draft, y: Tensor, x: Tensor, *, kind: str, size: Ints, **settings: Any) -> str:
    if kind == "max":
        return _slide(draft, "MaxPool", x, fill=-np.inf, kernel_shape=size, **settings)
    means = _slide(draft, "AveragePool", x, kernel_shape=size, **settings)
    if not has_size(settings["padding"]):
        return means
    ones = draft.add("Expand", number(1, x), (1, *x.shape[1:-1], 1))
    return draft.add("Div", means, _slide(draft, "AveragePool", ones, kernel_shape=size, **settings))


def _recur(
    draft: Draft, type: str, gates: Ints, projected: Tensor, first: list[Tensor], mask: Any, kernel: Tensor, bias: Any
) -> tuple[str, ...]:
    """ONNX projects the inputs itself. It masks only the end of a sequence, so the kept steps move to the front."""
    units, width = kernel.shape
    order = np.arange(width).reshape(-1, units)[list(gates)].ravel()
    x, input_kernel, input_bias = _before_projection(projected)

    def by_gate(weight: Any) -> str:
        weight = np.zeros(width, "float32") if weight is None else weight
        return draft.add("Unsqueeze", draft.add("Gather", draft.add("Transpose", weight), order), [0])

    def at_steps(sequences: Any, steps: str) -> str:
        return draft.add("GatherND", sequences, draft.add("Unsqueeze", steps, [2]), batch_dims=1)

    lengths = None
    if mask is not None:
        kept = draft.cast(mask, "int64")
        x = at_steps(x, ascending_order(draft, draft.add("Neg", kept), mask.shape[1]))
        lengths = draft.cast(draft.add("ReduceSum", kept, [1], keepdims=0), "int32")
    weights = by_gate(input_kernel), by_gate(kernel), draft.add("Concat", by_gate(input_bias), by_gate(bias), axis=1)
    states = [draft.add("Unsqueeze", state, [0]) for state in first]
    attributes = {"hidden_size": units} | ({"linear_before_reset": 1} if type == "GRU" else {})
    by_time = draft.add("Transpose", x, perm=[1, 0, 2])
    sequence, *last = draft.add_several(1 + len(first), type, by_time, *weights, lengths, *states, **attributes)
    sequence = draft.add("Transpose", draft.add("Squeeze", sequence, [1]), perm=[1, 0, 2])
    last = [draft.add("Squeeze", state, [0]) for state in last]
    if mask is not None:
        from_start = draft.add("Concat", draft.add("Unsqueeze", first[0], [1]), sequence, axis=1)
        sequence = at_steps(from_start, draft.add("CumSum", kept, 1))
        has_run = draft.add("Unsqueeze", draft.cast(lengths, "bool"), [1])
        last = [draft.add("Where", has_run, new, old) for new, old in zip(last, first, strict=True)]
    return sequence, *last


def _before_projection(projected: Tensor) -> tuple[Any, ...]:
    """The input, kernel and bias of a product that gives this."""
    node = projected.node
    if node is not None and node.op is ops.linear and not node.settings.get("transposed"):
        return node.inputs
    return projected, np.eye(projected.shape[-1], dtype="float32"), None


TRANSLATIONS: dict[Op, Callable[..., Any]] = {
    ops.relu: named("Relu"),
    ops.linear: _linear,
    ops.float8_linear: _in_floats,
    ops.layer_norm: _layer_norm,
    ops.softmax: lambda draft, y, x, axis: draft.add("Softmax", x, axis=axis),
    windows.convolution: _convolution,
    windows.convolution_transpose: _convolution_transpose,
    windows.pool: _pool,
    recurrence.lstm: lambda draft, y, x, h, c, mask, w: _recur(draft, "LSTM", _LSTM_GATES, x, [h, c], mask, w, None),
    recurrence.gru: lambda draft, y, x, h, mask, w, b: _recur(draft, "GRU", (0, 1, 2), x, [h], mask, w, b),
}
