import math
from itertools import pairwise

import numpy as np

from mila import ops
from tests.ops.table import Bad, Call, Case, floats, ints, positive


def windows(x, size, strides, padding, dilation=1, fill=0.0):
    """(batch, *positions, *size, channels)"""
    rank = x.ndim - 2
    size, strides, dilation = (np.broadcast_to(value, rank) for value in (size, strides, dilation))
    spans, lengths = (size - 1) * dilation + 1, np.array(x.shape[1:-1])
    if padding == "same":
        totals = np.maximum((-(-lengths // strides) - 1) * strides + spans - lengths, 0)
        x = np.pad(x, [(0, 0), *zip(totals // 2, totals - totals // 2, strict=True), (0, 0)], constant_values=fill)
    views = np.moveaxis(np.lib.stride_tricks.sliding_window_view(x, spans, tuple(range(1, rank + 1))), rank + 1, -1)
    return views[:, *(slice(None, None, step) for step in (*strides, *dilation))]


def conv(x, kernel, strides=1, padding="valid", dilation_rate=1):
    groups = x.shape[-1] // kernel.shape[-2]
    patches = np.split(windows(x, kernel.shape[:-2], strides, padding, dilation_rate), groups, -1)
    pairs = zip(patches, np.split(kernel, groups, -1), strict=True)
    return np.concatenate([np.tensordot(*pair, x.ndim - 1) for pair in pairs], -1)


def depthwise_conv(x, kernel, **window):
    return conv(x, kernel.reshape(*kernel.shape[:-2], 1, -1), **window)


def separable_conv(x, depthwise, pointwise, **window):
    return conv(depthwise_conv(x, depthwise, **window), pointwise)


def conv_transpose(x, kernel, strides, padding="valid"):
    """Multiplies by the transpose of the convolution's matrix."""
    lengths = np.array(x.shape[1:-1]) * strides
    if padding == "valid":
        lengths += np.maximum(np.array(kernel.shape[:-2]) - strides, 0)
    shape = (*lengths, kernel.shape[-2])
    matrix = conv(np.eye(math.prod(shape)).reshape(-1, *shape), kernel, strides, padding).reshape(math.prod(shape), -1)
    return (x.reshape(len(x), -1) @ matrix.T).reshape(-1, *shape)


def pooling(reduce):
    def pool(x, pool_size, strides=None, padding="valid"):
        patches = windows(x, pool_size, strides or pool_size, padding, fill=np.nan)
        return reduce(patches, tuple(range(x.ndim - 1, patches.ndim - 1)))

    return pool


def batch_normalization(x, mean, variance, axis, offset=0, scale=1, epsilon=1e-3):
    return np.moveaxis((np.moveaxis(x, axis, -1) - mean) / np.sqrt(variance + epsilon) * scale + offset, -1, axis)


def adaptive(reduce):
    def pool(x, output_size):
        for axis, count in enumerate(np.broadcast_to(output_size, x.ndim - 2), 1):
            bounds = np.arange(count + 1) * x.shape[axis] / count
            spans = (np.arange(math.floor(start), math.ceil(stop)) for start, stop in pairwise(bounds))
            x = np.stack([reduce(x.take(span, axis), axis) for span in spans], axis)
        return x

    return in_either_layout(pool)


def unfold(x, kernel_size, dilation=1, padding=0, stride=1):
    padded = np.pad(x, [(0, 0), (0, 0), *((margin, margin) for margin in np.broadcast_to(padding, 2))])
    patches = windows(np.moveaxis(padded, 1, -1), kernel_size, stride, "valid", dilation)
    return patches.transpose(0, 5, 3, 4, 1, 2).reshape(len(x), -1, math.prod(patches.shape[1:3]))


def fold(x, output_size, kernel_size, **window):
    """Multiplies by the transpose of `unfold`'s matrix."""
    pixels = math.prod(output_size)
    matrix = unfold(np.eye(pixels, dtype=x.dtype).reshape(pixels, 1, *output_size), kernel_size, **window)
    return (x.reshape(-1, matrix[0].size) @ matrix.reshape(pixels, -1).T).reshape(len(x), -1, *output_size)


def space_to_depth(x, n, data_format="channels_last"):
    corners = [(row, column) for row in range(n) for column in range(n)]
    if data_format == "channels_last":
        return np.concatenate([x[:, row::n, column::n] for row, column in corners], 3)
    return np.stack([x[:, c, row::n, column::n] for c in range(x.shape[1]) for row, column in corners], 1)


def depth_to_space(x, n, data_format="channels_last"):
    """Puts each value where `space_to_depth` takes it from."""
    scales = (1, 1 / n**2, n, n) if data_format == "channels_first" else (1, n, n, 1 / n**2)
    shape = np.multiply(x.shape, scales).round().astype(int)
    return x.ravel()[space_to_depth(np.arange(x.size).reshape(shape), n, data_format).argsort(None)].reshape(shape)


def in_either_layout(reference):
    def laid_out(x, *args, data_format="channels_last", **kwargs):
        axis = 1 if data_format == "channels_first" else -1
        return np.moveaxis(reference(np.moveaxis(x, axis, -1), *args, **kwargs), -1, axis)

    return laid_out


FIRST = {"data_format": "channels_first"}
IMAGES = floats(2, 7, 6, 4)
POOLS = (
    Call(IMAGES, 2),
    Call(IMAGES, (3, 2), strides=2, **FIRST),
    Call(IMAGES, (3, 2), **FIRST),
    Call(IMAGES, (3, 2), strides=(2, 1), padding="same"),
    Bad("does not fit", IMAGES, 7),
    Bad("pool_size=0", IMAGES, 0),
)
ADAPTIVE = (
    Call(IMAGES, (3, 2)),
    Call(IMAGES, (4, 9), **FIRST),
    Call(floats(2, 11, 3), 4),
    Call(floats(2, 3, 4, 5, 2), 1),
    Bad("output_size=0", IMAGES, 0),
    Bad("a tuple of 2", IMAGES, (2, 2, 2)),
    Bad("something to pool", floats(2, 0, 3), 1),
)
CASES = [
    Case(ops.adaptive_average_pool, adaptive(np.mean), *ADAPTIVE),
    Case(ops.adaptive_max_pool, adaptive(np.max), *ADAPTIVE),
    Case(
        ops.unfold,
        unfold,
        Call(IMAGES, (3, 2), dilation=(1, 2), padding=(1, 0), stride=(2, 1)),
        Call(ints(1, 2, 3, 3), 2),
        Bad("cannot fit a window", IMAGES, 5),
        Bad("expected 4 axes", floats(2, 3, 4), 1),
    ),
    Case(
        ops.fold,
        fold,
        Call(floats(2, 12, 6), (6, 4), (3, 2), dilation=(1, 2), padding=(1, 0), stride=(2, 1)),
        Call(ints(1, 8, 4), (3, 3), 2),
        Bad("a multiple of 4, 9", floats(1, 8, 4), 4, 2),
        Bad("a multiple of 4, 4", floats(1, 7, 4), 3, 2),
    ),
    Case(
        ops.space_to_depth,
        space_to_depth,
        Call(floats(2, 6, 9, 2), 3),
        Call(IMAGES, 2, **FIRST),
        Bad("into blocks of 2", IMAGES, 2),
        Bad("block_size=1", IMAGES, 1),
    ),
    Case(
        ops.depth_to_space,
        depth_to_space,
        Call(floats(2, 3, 2, 18), 3),
        Call(floats(2, 8, 3, 5), 2, **FIRST),
        Bad("a multiple of 9 channels", IMAGES, 3),
    ),
    Case(
        ops.conv,
        in_either_layout(conv),
        Call(IMAGES, floats(3, 2, 7, 5), **FIRST),
        Call(IMAGES, floats(3, 2, 4, 5), strides=2, padding="same"),
        Call(floats(2, 9, 4), floats(3, 2, 6), dilation_rate=2),
        Bad("Expected 3 input channels", IMAGES, floats(1, 1, 3, 2)),
        Bad("a kernel with 4 axes", IMAGES, floats(1, 4, 2)),
        Bad("channels_last", IMAGES, floats(1, 1, 4, 2), data_format="NCHW"),
    ),
    Case(
        ops.depthwise_conv,
        in_either_layout(depthwise_conv),
        Call(IMAGES, floats(3, 2, 7, 2), **FIRST),
        Call(IMAGES, floats(2, 3, 4, 1), padding="same"),
        Call(IMAGES, floats(2, 2, 4, 3), strides=2),
        Bad("Expected 2 input channels", IMAGES, floats(1, 1, 2, 2)),
    ),
    Case(
        ops.separable_conv,
        in_either_layout(separable_conv),
        Call(IMAGES, floats(2, 2, 4, 2), floats(1, 1, 8, 3), strides=2),
        Call(IMAGES, floats(2, 2, 7, 1), floats(1, 1, 7, 3), **FIRST),
    ),
    Case(
        ops.conv_transpose,
        in_either_layout(conv_transpose),
        Call(floats(2, 3, 4), floats(2, 5, 3), strides=2, **FIRST),
        Call(floats(2, 3, 4, 3), floats(3, 2, 2, 3), strides=2, padding="same"),
        Call(floats(2, 4, 3), floats(2, 5, 3), strides=3),
        Bad("output_padding=2", IMAGES, floats(3, 3, 1, 4), strides=2, output_padding=2),
    ),
    Case(ops.max_pool, in_either_layout(pooling(np.nanmax)), *POOLS),
    Case(ops.average_pool, in_either_layout(pooling(np.nanmean)), *POOLS),
    Case(
        ops.batch_normalization,
        batch_normalization,
        Call(IMAGES, floats(4), positive(4), -1),
        Call(IMAGES, floats(7), positive(7), 1, floats(7), floats(7), epsilon=0.1),
        Bad("no axis 4", IMAGES, floats(4), positive(4), 4),
        Bad("a `mean` for each index along axis 3", IMAGES, floats(7), positive(4), -1),
    ),
]
