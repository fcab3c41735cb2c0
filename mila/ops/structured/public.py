"""Keras's functions for convolution, pooling and normalization. Images are (batch, *lengths, channels)."""

from typing import Any

from mila import dtypes
from mila.graph import elementwise
from mila.graph.operators import public
from mila.graph.primitives import as_dtype, as_shape
from mila.graph.tensor import Tensor
from mila.ops.operands import floats, one_axis, promoted, tensor
from mila.ops.structured import geometry, windows
from mila.ops.structured.geometry import IntOrInts, per_axis

__all__ = [
    "average_pool",
    "batch_normalization",
    "conv",
    "conv_transpose",
    "depthwise_conv",
    "max_pool",
    "separable_conv",
]


def _checked_rank(owner: str, x: Tensor, kernel: Tensor | None, data_format: str | None) -> int:
    geometry.channels_last(owner, data_format)
    if not 3 <= x.ndim <= 5:
        raise ValueError(f"{owner} expected a batch axis, 1 to 3 spatial axes and channels, but got shape {x.shape}.")
    if kernel is not None and kernel.ndim != x.ndim:
        raise ValueError(f"{owner} expected a kernel with {x.ndim} axes for inputs {x.shape}, but got {kernel.shape}.")
    return x.ndim - 2


@public
def conv(
    inputs: Any,
    kernel: Any,
    strides: IntOrInts = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: IntOrInts = 1,
) -> Any:
    """Slides a kernel (*size, channels, filters) over images. A kernel for a fraction of the channels makes groups."""
    x, kernel = promoted(inputs, kernel, floating=True)
    rank = _checked_rank("conv", x, kernel, data_format)
    return windows.convolve(
        x,
        kernel,
        None,
        per_axis("conv", "strides", strides, rank),
        geometry.padding_mode("conv", padding),
        per_axis("conv", "dilation_rate", dilation_rate, rank),
        groups=max(x.shape[-1] // kernel.shape[-2], 1),
    )


@public
def depthwise_conv(
    inputs: Any,
    kernel: Any,
    strides: IntOrInts = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: IntOrInts = 1,
) -> Any:
    """Convolves each channel on its own, with a kernel (*size, channels, multiplier)."""
    x, kernel = promoted(inputs, kernel, floating=True)
    rank = _checked_rank("depthwise_conv", x, kernel, data_format)
    return windows.convolve_depthwise(
        x,
        kernel,
        None,
        per_axis("depthwise_conv", "strides", strides, rank),
        geometry.padding_mode("depthwise_conv", padding),
        per_axis("depthwise_conv", "dilation_rate", dilation_rate, rank),
    )


@public
def separable_conv(
    inputs: Any,
    depthwise_kernel: Any,
    pointwise_kernel: Any,
    strides: IntOrInts = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: IntOrInts = 1,
) -> Any:
    """A depthwise convolution, then one that mixes the channels."""
    return conv(
        depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate), pointwise_kernel
    )


@public
def conv_transpose(
    inputs: Any,
    kernel: Any,
    strides: IntOrInts = 1,
    padding: str = "valid",
    output_padding: IntOrInts | None = None,
    data_format: str | None = None,
    dilation_rate: IntOrInts = 1,
) -> Any:
    """The transpose of `conv`, with a kernel (*size, filters, channels). Strides enlarge the image."""
    x, kernel = promoted(inputs, kernel, floating=True)
    rank = _checked_rank("conv_transpose", x, kernel, data_format)
    steps = per_axis("conv_transpose", "strides", strides, rank)
    dilation = per_axis("conv_transpose", "dilation_rate", dilation_rate, rank)
    lengths, pairs = geometry.transposed_extent(
        geometry.padding_mode("conv_transpose", padding),
        x.shape[1:-1],
        kernel.shape[:-2],
        steps,
        dilation,
        geometry.output_padding_below("conv_transpose", output_padding, steps),
    )
    return windows.convolution_transpose(x, kernel, lengths=lengths, strides=steps, padding=pairs, dilation=dilation)


def _pool(kind: str, inputs: Any, pool_size: Any, strides: Any, padding: str, data_format: str | None) -> Any:
    owner, x = f"{kind}_pool", floats(inputs)
    rank = _checked_rank(owner, x, None, data_format)
    size = per_axis(owner, "pool_size", pool_size, rank)
    steps = size if strides is None else per_axis(owner, "strides", strides, rank)
    pairs = geometry.explicit_padding(geometry.padding_mode(owner, padding), x.shape[1:-1], size, steps, (1,) * rank)
    return windows.pool(x, kind=kind, size=size, strides=steps, padding=pairs, relu=False)


@public
def max_pool(
    inputs: Any,
    pool_size: IntOrInts,
    strides: IntOrInts | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Any:
    """The largest value in each window. By default the windows lie side by side."""
    return _pool("max", inputs, pool_size, strides, padding, data_format)


@public
def average_pool(
    inputs: Any,
    pool_size: IntOrInts,
    strides: IntOrInts | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Any:
    """The mean of each window, in which padding does not count."""
    return _pool("average", inputs, pool_size, strides, padding, data_format)


@public
def batch_normalization(
    x: Any, mean: Any, variance: Any, axis: int, offset: Any = None, scale: Any = None, epsilon: float = 1e-3
) -> Any:
    """`(x - mean) / √(variance + epsilon) · scale + offset`, with one value of each for every index along `axis`."""
    x = floats(x)
    axis = one_axis(axis, x.ndim)
    wide, shape = dtypes.accumulator(x.dtype), (x.shape[axis], *[1] * (x.ndim - axis - 1))

    def along_axis(values: Any) -> Tensor:
        return as_shape(tensor(values, wide), shape)

    gain = (1 if scale is None else along_axis(scale)) / elementwise.sqrt(along_axis(variance) + epsilon)
    y = (as_dtype(x, wide) - along_axis(mean)) * gain
    return as_dtype(y if offset is None else y + along_axis(offset), x.dtype)
