"""Convolution and pooling. Each body takes one strided slice of the padded image for every tap of the window."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import add

from mila.backend.contracts import structured as contracts
from mila.backend.contracts.structured import Padding, window_counts
from mila.backend.core import Ints
from mila.graph import Node, Tensor, as_dtype, as_shape, elementwise, primitives
from mila.graph.elementwise import scalar, where
from mila.graph.op import Single, fused
from mila.ops.fused import linear
from mila.ops.fused import relu as rectified
from mila.ops.fused.activations import through_relu
from mila.ops.operands import widened


def _spatial(op: Single, x: Tensor, starts: Ints, steps: Ints, lengths: Ints) -> Tensor:
    """`window` or `pad` along the spatial axes."""
    return op(x, starts=(0, *starts, 0), steps=(1, *steps, 1), shape=(x.shape[0], *lengths, x.shape[-1]))


def _padded_lengths(lengths: Ints, padding: Padding) -> Ints:
    return tuple(length + sum(pair) for length, pair in zip(lengths, padding, strict=True))


def _corner(padding: Padding) -> tuple[Ints, Ints]:
    """The starts and steps of an image within its padding."""
    return tuple(before for before, _ in padding), (1,) * len(padding)


def _padded(x: Tensor, padding: Padding) -> Tensor:
    lengths = _padded_lengths(x.shape[1:-1], padding)
    return x if lengths == x.shape[1:-1] else _spatial(primitives.pad, x, *_corner(padding), lengths)


def _tap_starts(size: Ints, dilation: Ints) -> Iterator[Ints]:
    return itertools.product(*(range(0, taps * gap, gap) for taps, gap in zip(size, dilation, strict=True)))


def _taps(padded: Tensor, size: Ints, strides: Ints, dilation: Ints) -> list[Tensor]:
    counts = window_counts(padded.shape[1:-1], size, strides, ((0, 0),) * len(size), dilation)
    return [_spatial(primitives.window, padded, starts, strides, counts) for starts in _tap_starts(size, dilation)]


@fused(contracts.convolution)
def convolution(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    *,
    strides: Ints,
    padding: Padding,
    dilation: Ints,
    groups: int,
    relu: bool,
) -> Tensor:
    taps = _taps(_padded(widened(x), padding), kernel.shape[:-2], strides, dilation)
    positions, (channels, filters) = taps[0].shape[:-1], kernel.shape[-2:]
    patches = primitives.concatenate(*(as_shape(tap, (math.prod(positions), groups, channels)) for tap in taps), axis=2)
    weights = as_shape(widened(kernel), (len(taps) * channels, groups, filters // groups))

    def swapped(values: Tensor) -> Tensor:
        return primitives.transpose(values, axes=(1, 0, 2))

    product = primitives.matmul(swapped(patches), swapped(weights), transpose_a=False, transpose_b=False)
    y = as_shape(swapped(product), (*positions, filters))
    y = as_dtype(y if bias is None else y + widened(bias), x.dtype)
    return rectified(y) if relu else y


def _peel_relu(dy: Tensor, node: Node) -> tuple[Tensor, Node]:
    if not node.settings["relu"]:
        return dy, node
    return through_relu(dy, node.outputs[0]), replace(node, settings=node.settings | {"relu": False})


convolution.peel = _peel_relu


@fused(contracts.convolution_transpose)
def convolution_transpose(
    x: Tensor, kernel: Tensor, *, lengths: Ints, strides: Ints, padding: Padding, dilation: Ints
) -> Tensor:
    size, (filters, channels) = kernel.shape[:-2], kernel.shape[-2:]
    weights = as_shape(widened(kernel), (math.prod(size) * filters, channels))
    products = linear(widened(x), weights, None, transposed=True)
    taps = primitives.split(products, axis=x.ndim - 1, sizes=(filters,) * math.prod(size))
    spread = (
        _spatial(primitives.pad, tap, starts, strides, _padded_lengths(lengths, padding))
        for tap, starts in zip(taps, _tap_starts(size, dilation), strict=True)
    )
    return as_dtype(_spatial(primitives.window, reduce(add, spread), *_corner(padding), lengths), x.dtype)


@fused(contracts.pool)
def pool(x: Tensor, *, kind: str, size: Ints, strides: Ints, padding: Padding, relu: bool) -> Tensor:
    def taps(padded: Tensor) -> list[Tensor]:
        return _taps(padded, size, strides, (1,) * len(size))

    values = _padded(widened(x), padding)
    inside = _padded(elementwise.broadcast(scalar(1, values.dtype), shape=(1, *x.shape[1:-1], 1)), padding)
    if kind == "average":
        return as_dtype(reduce(add, taps(values)) / reduce(add, taps(inside)), x.dtype)
    values = where(inside > 0, values, scalar(-math.inf, values.dtype))
    y = as_dtype(reduce(_first_largest, taps(values)), x.dtype)
    return rectified(y) if relu else y


def _first_largest(best: Tensor, tap: Tensor) -> Tensor:
    """`maximum`, except that the first of equals gets all of the gradient, as in the kernels."""
    return where((tap > best) | (tap != tap), tap, best)


def grouped(depthwise: Tensor) -> Tensor:
    """A kernel (*size, channels, multiplier) as that of a convolution in which each channel is a group."""
    *size, channels, multiplier = depthwise.shape
    return as_shape(depthwise, (*size, 1, channels * multiplier))
