"""Keras's functions for convolution, pooling and normalization. Images are (batch, *lengths, channels)."""

from mila import dtypes
from mila.backend.core import Ints
from mila.graph import Tensor, TensorLike, as_dtype, as_shape, elementwise, public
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


def _spatial_rank(owner: str, x: Tensor, data_format: str | None) -> int:
    geometry.channels_last(owner, data_format)
    if not 3 <= x.ndim <= 5:
        raise ValueError(f"{owner} expected a batch axis, 1 to 3 spatial axes and channels, but got shape {x.shape}.")
    return x.ndim - 2


def _checked(
    owner: str,
    inputs: TensorLike,
    kernel: TensorLike,
    strides: IntOrInts,
    padding: str,
    data_format: str | None,
    dilation_rate: IntOrInts,
) -> tuple[Tensor, Tensor, Ints, str, Ints]:
    """A convolution's images, kernel, strides, mode of padding and dilation."""
    x, kernel = promoted(inputs, kernel, floating=True)
    rank = _spatial_rank(owner, x, data_format)
    if kernel.ndim != x.ndim:
        raise ValueError(f"{owner} expected a kernel with {x.ndim} axes for inputs {x.shape}, but got {kernel.shape}.")
    steps, dilation = per_axis(owner, "strides", strides, rank), per_axis(owner, "dilation_rate", dilation_rate, rank)
    return x, kernel, steps, geometry.padding_mode(owner, padding), dilation


@public
def conv(
    inputs: TensorLike,
    kernel: TensorLike,
    strides: IntOrInts = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: IntOrInts = 1,
) -> Tensor:
    """Slides a kernel (*size, channels, filters) over images. A kernel for a fraction of the channels makes groups."""
    x, kernel, steps, mode, dilation = _checked("conv", inputs, kernel, strides, padding, data_format, dilation_rate)
    groups = max(x.shape[-1] // kernel.shape[-2], 1)
    window = geometry.convolving(x.shape, kernel.shape, steps, mode, dilation, groups)
    return windows.convolution(x, kernel, None, **window)


@public
def depthwise_conv(
    inputs: TensorLike,
    kernel: TensorLike,
    strides: IntOrInts = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: IntOrInts = 1,
) -> Tensor:
    """Convolves each channel on its own, with a kernel (*size, channels, multiplier)."""
    x, kernel, steps, mode, dilation = _checked(
        "depthwise_conv", inputs, kernel, strides, padding, data_format, dilation_rate
    )
    window = geometry.convolving(x.shape, kernel.shape, steps, mode, dilation, groups=kernel.shape[-2])
    return windows.convolution(x, windows.grouped(kernel), None, **window)


@public
def separable_conv(
    inputs: TensorLike,
    depthwise_kernel: TensorLike,
    pointwise_kernel: TensorLike,
    strides: IntOrInts = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: IntOrInts = 1,
) -> Tensor:
    """A depthwise convolution, then one that mixes the channels."""
    return conv(
        depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate), pointwise_kernel
    )


@public
def conv_transpose(
    inputs: TensorLike,
    kernel: TensorLike,
    strides: IntOrInts = 1,
    padding: str = "valid",
    output_padding: IntOrInts | None = None,
    data_format: str | None = None,
    dilation_rate: IntOrInts = 1,
) -> Tensor:
    """The transpose of `conv`, with a kernel (*size, filters, channels). Strides enlarge the image."""
    owner = "conv_transpose"
    x, kernel, steps, mode, dilation = _checked(owner, inputs, kernel, strides, padding, data_format, dilation_rate)
    extra = geometry.output_padding_below(owner, output_padding, steps)
    lengths, pairs = geometry.transposed_extent(mode, x.shape[1:-1], kernel.shape[:-2], steps, dilation, extra)
    y: Tensor = windows.convolution_transpose(
        x, kernel, lengths=lengths, strides=steps, padding=pairs, dilation=dilation
    )
    return y


def _pool(
    kind: str,
    inputs: TensorLike,
    pool_size: IntOrInts,
    strides: IntOrInts | None,
    padding: str,
    data_format: str | None,
) -> Tensor:
    owner, x = f"{kind}_pool", floats(inputs)
    rank = _spatial_rank(owner, x, data_format)
    size = per_axis(owner, "pool_size", pool_size, rank)
    steps = size if strides is None else per_axis(owner, "strides", strides, rank)
    pairs = geometry.explicit_padding(geometry.padding_mode(owner, padding), x.shape[1:-1], size, steps, (1,) * rank)
    y: Tensor = windows.pool(x, kind=kind, size=size, strides=steps, padding=pairs, relu=False)
    return y


@public
def max_pool(
    inputs: TensorLike,
    pool_size: IntOrInts,
    strides: IntOrInts | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """The largest value in each window. By default the windows lie side by side."""
    return _pool("max", inputs, pool_size, strides, padding, data_format)


@public
def average_pool(
    inputs: TensorLike,
    pool_size: IntOrInts,
    strides: IntOrInts | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """The mean of each window, in which padding does not count."""
    return _pool("average", inputs, pool_size, strides, padding, data_format)


@public
def batch_normalization(
    x: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    axis: int,
    offset: TensorLike | None = None,
    scale: TensorLike | None = None,
    epsilon: float = 1e-3,
) -> Tensor:
    """`(x - mean) / √(variance + epsilon) · scale + offset`, with one value of each for every index along `axis`."""
    x = floats(x)
    axis = one_axis(axis, x.ndim)
    wide, shape = dtypes.accumulator(x.dtype), (x.shape[axis], *[1] * (x.ndim - axis - 1))

    def along_axis(values: TensorLike) -> Tensor:
        return as_shape(tensor(values, wide), shape)

    gain = (1 if scale is None else along_axis(scale)) / elementwise.sqrt(along_axis(variance) + epsilon)
    y = (as_dtype(x, wide) - along_axis(mean)) * gain
    return as_dtype(y if offset is None else y + along_axis(offset), x.dtype)
