"""`standardize`, which all normalizations with statistics of their own input are made of."""

import math

from mila.backend.contracts import fused as contracts
from mila.backend.contracts import structured
from mila.backend.core import Ints
from mila.compiler.composed import composed
from mila.compiler.passes.layouts import twin_of
from mila.compiler.passes.rewriter import Rewriter
from mila.graph import Node, Tensor, as_dtype, as_shape, elementwise, primitives
from mila.graph.op import Gradients, composite, fused, same_as_input
from mila.graph.primitives import reduce_axes
from mila.ops.operands import widened, with_rank


def moments(x: Tensor, axes: Ints) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance, in at least float32 and with the axes kept, from one pass over `x`."""
    mean, variance = widened(x), None
    for start, stop in primitives.runs_of(axes):
        run = tuple(range(start, stop))
        between = primitives.reduce(mean, kind="variance", start=start, stop=stop)
        mean = reduce_axes(mean, "mean", run, keepdims=True)
        between = as_shape(between, mean.shape)
        variance = between if variance is None else between + reduce_axes(variance, "mean", run, keepdims=True)
    assert variance is not None
    return mean, variance


def standardize(
    x: Tensor, gamma: Tensor | None, beta: Tensor | None, axes: Ints, epsilon: float, centre: bool = True
) -> Tensor:
    """`(x - mean) / √(variance + epsilon) · gamma + beta`. Without `centre`, the mean is taken to be 0.

    `gamma` and `beta` broadcast against `x`, and have the dtype in which `x` is summed.
    """
    if centre:
        mean, variance = moments(x, axes)
    else:
        wide = widened(x)
        mean, variance = None, reduce_axes(wide * wide, "mean", axes, keepdims=True)
    return _standardized(x, mean, _inverse_root(variance, epsilon), gamma, beta, axes=axes)


def _inverse_root(variance: Tensor, epsilon: float) -> Tensor:
    return 1 / elementwise.sqrt(variance + epsilon)


def _scaled(x: Tensor, factor: Tensor | None) -> Tensor:
    return x if factor is None else x * factor


def _unit(x: Tensor, mean: Tensor | None, inverse: Tensor) -> Tensor:
    return (widened(x) if mean is None else widened(x) - mean) * inverse


@composite(shape=same_as_input)
def _standardized(
    x: Tensor, mean: Tensor | None, inverse: Tensor, gamma: Tensor | None, beta: Tensor | None, *, axes: Ints
) -> Tensor:
    y = _scaled(_unit(x, mean, inverse), gamma)
    return as_dtype(y if beta is None else y + beta, x.dtype)


@_standardized.gradient
def _(
    dy: Tensor,
    y: Tensor,
    x: Tensor,
    mean: Tensor | None,
    inverse: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    *,
    axes: Ints,
) -> Gradients:
    """What flows through the statistics is part of the gradient of `x`.

    The axes along which neither the statistics nor the parameters change are summed first, once for both.
    """
    shapes = [with_rank(weight.shape, x.ndim) for weight in (gamma, beta) if weight is not None]
    shared = tuple(axis for axis in axes if all(shape[axis] == 1 for shape in shapes))
    g, unit, count = widened(dy), _unit(x, mean, inverse), math.prod(x.shape[axis] for axis in axes)
    dgamma, dbeta = (reduce_axes(each, "sum", shared, keepdims=True) for each in (g * unit, g))

    def average(sums: Tensor) -> Tensor:
        return reduce_axes(_scaled(sums, gamma), "sum", axes, keepdims=True) / count

    along_unit = unit * average(dgamma)
    dx = (_scaled(g, gamma) - (along_unit if mean is None else along_unit + average(dbeta))) * inverse
    return as_dtype(dx, x.dtype), None, None, dgamma, dbeta


@composed
@fused(contracts.layer_norm)
def layer_norm(x: Tensor, gamma: Tensor | None, beta: Tensor | None, *, epsilon: float) -> Tensor:
    return standardize(x, gamma, beta, (x.ndim - 1,), epsilon)


@composed
@fused(structured.batch_norm)
def batch_norm(
    x: Tensor, mean: Tensor, variance: Tensor, gamma: Tensor | None, beta: Tensor | None, *, axis: int, epsilon: float
) -> Tensor:
    shape = x.shape[axis], *[1] * (x.ndim - axis - 1)
    vectors = (v if v is None else as_shape(v, shape) for v in (mean, _inverse_root(variance, epsilon), gamma, beta))
    return _standardized(x, *vectors, axes=tuple(other for other in range(x.ndim) if other != axis))


@twin_of(batch_norm)
def _batch_norm_with_channels_last(new: Rewriter, node: Node, x: Tensor) -> Tensor:
    """Its mean and variance are those of its input. In this layout one reduction gives them, to later readers too."""
    statistics = (as_shape(each, x.shape[-1:]) for each in moments(x, tuple(range(x.ndim - 1))))
    new.renamed.update(zip(node.inputs[1:3], statistics, strict=True))
    y: Tensor = batch_norm.apply((x, *new.inputs(node)[1:]), node.settings | {"axis": x.ndim - 1}, node.binding)
    return y
