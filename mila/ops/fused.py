"""The ops that have tuned kernels. Each body is the op's definition, its fallback and the oracle for those kernels."""

import math
from typing import Any

import numpy as np

from mila import config, dtypes
from mila.backend.contracts import fused as contracts
from mila.backend.contracts.fused import ADAMW_SLOTS, ID_ADVICE, LABEL_ADVICE
from mila.graph import Node, Tensor, as_dtype, as_shape, elementwise, primitives
from mila.graph.elementwise import scalar, where
from mila.graph.op import Gradients, Single, composite, fused, fused_with_several_outputs, same_as_input
from mila.graph.tensor import Activation
from mila.ops.operands import widened


def _along(x: Tensor, kind: str, axis: int = -1) -> Tensor:
    axis %= x.ndim
    return as_shape(primitives.reduce_axes(x, kind, (axis,)), (*x.shape[:axis], 1, *x.shape[axis + 1 :]))


def _counting(length: int) -> Tensor:
    return elementwise.index(shape=(length,))


@composite(shape=same_as_input)
def relu(x: Tensor) -> Tensor:
    return elementwise.maximum(x, scalar(0, x.dtype))


@relu.gradient
def _(dy: Tensor, y: Tensor, x: Tensor) -> Gradients:
    return (where(y > 0, dy, scalar(0, dy.dtype)),)


@fused(contracts.encoder)
def encoder(ids: Tensor, tokens: Tensor, positions: Tensor) -> Tensor:
    leading = primitives.window(positions, starts=(0, 0), steps=(1, 1), shape=(ids.shape[-1], tokens.shape[1]))
    return primitives.gather(tokens, ids, axis=0, what="ids", advice=ID_ADVICE) + leading


@fused(contracts.linear)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None, *, transposed: bool = False) -> Tensor:
    rows = as_shape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
    product = primitives.matmul(rows, weight, transpose_a=False, transpose_b=transposed)
    return as_shape(product if bias is None else product + bias, (*x.shape[:-1], product.shape[1]))


@fused(contracts.matmul_bias_gelu)
def matmul_bias_gelu(x: Tensor, weight: Tensor, bias: Tensor | None, *, approximate: bool) -> Tensor:
    return gelu(linear(x, weight, bias), approximate=approximate)


@fused(contracts.matmul_bias_relu)
def matmul_bias_relu(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return relu(linear(x, weight, bias))


@fused(contracts.gelu)
def gelu(x: Tensor, *, approximate: bool) -> Tensor:
    z = widened(x)
    if approximate:
        step = elementwise.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z * z * z))
    else:
        step = elementwise.erf(z * math.sqrt(0.5))
    return as_dtype(0.5 * z * (1 + step), x.dtype)


@fused(contracts.layer_norm)
def layer_norm(x: Tensor, gamma: Tensor | None, beta: Tensor | None, *, epsilon: float) -> Tensor:
    z = widened(x)
    centred = z - _along(z, "sum") / x.shape[-1]
    y = centred / elementwise.sqrt(_along(centred * centred, "sum") / x.shape[-1] + epsilon)
    y = y if gamma is None else y * gamma
    return as_dtype(y if beta is None else y + beta, x.dtype)


@fused(contracts.residual)
def residual(x: Tensor, y: Tensor) -> Tensor:
    return x + y


def _shifted(x: Tensor, axis: int = -1) -> Tensor:
    """`x` less its maximum, which keeps `exp` finite and changes no softmax."""
    return x - primitives.stop_gradient(_along(x, "max", axis)) if x.size else x


def _softmax(x: Tensor, *, axis: int) -> Tensor:
    weights = elementwise.exp(_shifted(widened(x), axis))
    return as_dtype(weights / _along(weights, "sum", axis), x.dtype)


class _Softmax(Single):
    def emit(self, node: Node) -> Node:
        super().emit(node)
        node.outputs[0].activation = Activation("softmax", node.inputs[0], node.settings["axis"])
        return node


softmax = _Softmax(contracts.softmax, _softmax)


@fused(contracts.multi_head_attention)
def multi_head_attention(
    q: Tensor, k: Any, v: Any, mask: Any, key: Tensor | None, *, scale: float, causal: bool, dropout: float
) -> Tensor:
    dtype = q.dtype
    if k is None:
        q, k, v = (as_shape(x, x.shape[:2] + x.shape[3:]) for x in primitives.split(q, axis=2, sizes=(1, 1, 1)))
    q, k, v = (primitives.transpose(widened(x), axes=(0, 2, 1, 3)) for x in (q, k, v))
    scores = primitives.matmul(q, k, transpose_a=False, transpose_b=True) * scale
    zero = scalar(0, scores.dtype)
    if causal:
        earlier = _counting(k.shape[2]) <= as_shape(_counting(q.shape[2]), (q.shape[2], 1))
        mask = earlier if mask is None else mask & earlier
    if mask is None:
        weights = softmax(scores, axis=-1)
    else:
        lowest = scalar(float(np.finfo("float32").min), scores.dtype)
        weights = where(mask, softmax(where(mask, scores, lowest), axis=-1), zero)
    if dropout:
        kept = elementwise.uniform(key, elementwise.index(shape=weights.shape)) >= dropout
        weights = where(kept, weights / (1 - dropout), zero)
    mixed = primitives.matmul(weights, v, transpose_a=False, transpose_b=False)
    return as_dtype(primitives.transpose(mixed, axes=(0, 2, 1, 3)), dtype)


def _loss_at(losses: Tensor, targets: Tensor, ignore_class: int | None) -> Tensor:
    """Each row's entry at its target. Gathering from the list of classes is what checks the target."""
    classes, zero = _counting(losses.shape[-1]), scalar(0, losses.dtype)
    counted = None if ignore_class is None else targets != ignore_class
    targets = targets if counted is None else where(counted, targets, scalar(0, "int32"))
    checked = primitives.gather(classes, targets, axis=0, what="labels", advice=LABEL_ADVICE)
    chosen = where(as_shape(checked, (*targets.shape, 1)) == classes, losses, zero)
    picked = primitives.reduce_axes(chosen, "sum", (targets.ndim,))
    return picked if counted is None else where(counted, picked, zero)


@fused(contracts.cross_entropy)
def cross_entropy(probabilities: Tensor, targets: Tensor, *, ignore_class: int | None) -> Tensor:
    p = widened(probabilities)
    low, high = scalar(config.epsilon(), p.dtype), scalar(1 - config.epsilon(), p.dtype)
    p = where(p < low, low, where(p > high, high, p))
    return _loss_at(elementwise.log(_along(p, "sum")) - elementwise.log(p), targets, ignore_class)


@fused(contracts.softmax_cross_entropy)
def softmax_cross_entropy(logits: Tensor, targets: Tensor, *, ignore_class: int | None, classes: int) -> Tensor:
    if classes < logits.shape[-1]:
        rank = logits.ndim
        logits = primitives.window(logits, starts=(0,) * rank, steps=(1,) * rank, shape=(*targets.shape, classes))
    z = _shifted(widened(logits))
    return _loss_at(elementwise.log(_along(elementwise.exp(z), "sum")) - z, targets, ignore_class)


def _round_stochastically(x: Tensor, dtype: str, key: Tensor) -> Tensor:
    """One of the two neighbours of `x` in a 16-bit dtype, the nearer one more often, so that the mean is `x`."""
    fraction_bits, least_normal = dtypes.PRECISION[dtype]
    spread = x * (2.0**23 + 1)
    leading_bit = abs(spread - spread * (1 - 2.0**-24))  # Rump's "unit in the first place"
    spacing = elementwise.maximum(leading_bit, scalar(least_normal, x.dtype)) * 2.0**-fraction_bits
    below = elementwise.floor(x / spacing)
    up = elementwise.uniform(key, elementwise.index(shape=x.shape)) < x / spacing - below
    return as_dtype((below + as_dtype(up, x.dtype)) * spacing, dtype)


@fused_with_several_outputs(contracts.adamw)
def adamw(
    enabled: Tensor,
    gradient_scale: Tensor,
    step_size: Tensor,
    velocity_scale: Tensor,
    epsilon: Tensor,
    decay: Tensor,
    key: Tensor,
    *tensors: Any,
    beta_1: float,
    beta_2: float,
    decayed: tuple[bool, ...],
) -> Any:
    results = []
    for number, decays in enumerate(decayed):
        gradient, *old = tensors[number * ADAMW_SLOTS : (number + 1) * ADAMW_SLOTS]
        weight, m, v, copy = old
        g, wide = gradient_scale * gradient, widened(weight)
        m, v = beta_1 * m + (1 - beta_1) * g, beta_2 * v + (1 - beta_2) * g * g
        change = step_size * m / (velocity_scale * elementwise.sqrt(v) + epsilon)
        wide = wide - (change + decay * wide if decays else change)
        weight = wide if weight.dtype == wide.dtype else _round_stochastically(wide, weight.dtype, key + number)
        new = weight, m, v, None if copy is None else as_dtype(wide, copy.dtype)
        results += [None if a is None else where(enabled, a, b) for a, b in zip(new, old, strict=True)]
    return tuple(results)
