"""Keras's functions for convolution, pooling and normalization. Kernels are alike for either `data_format`."""

from mila import dtypes
from mila.backend.core import Ints
from mila.graph import Tensor, TensorLike, as_dtype, as_shape, elementwise, public
from mila.ops.channels import data_format_of, from_last, to_last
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


def images_of(owner: str, x: Tensor, data_format: str | None) -> tuple[Tensor, str]:
    """With their channels last, and the layout to give the result."""
    if not 3 <= x.ndim <= 5:
        raise ValueError(f"{owner} expected a batch axis, 1 to 3 spatial axes and channels, but got shape {x.shape}.")
    layout = data_format_of(owner, data_format)
    return to_last(x, layout), layout


def _checked(
    owner: str,
    inputs: TensorLike,
    kernel: TensorLike,
    strides: IntOrInts,
    padding: str,
    data_format: str | None,
    dilation_rate: IntOrInts,
) -> tuple[Tensor, str, Tensor, Ints, str, Ints]:
    """A convolution's images, layout, kernel, strides, mode of padding and dilation."""
    x, kernel = promoted(inputs, kernel, floating=True)
    (x, layout), rank = images_of(owner, x, data_format), x.ndim - 2
    if kernel.ndim != x.ndim:
        raise ValueError(f"{owner} expected a kernel with {x.ndim} axes, as its inputs have, but got {kernel.shape}.")
    steps, dilation = per_axis(owner, "strides", strides, rank), per_axis(owner, "dilation_rate", dilation_rate, rank)
    return x, layout, kernel, steps, geometry.padding_mode(owner, padding), dilation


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
    x, layout, kernel, steps, mode, dilation = _checked(
        "conv", inputs, kernel, strides, padding, data_format, dilation_rate
    )
    groups = max(x.shape[-1] // kernel.shape[-2], 1)
    window = geometry.convolving(x.shape, kernel.shape, steps, mode, dilation, groups)
    return from_last(windows.convolution(x, kernel, None, **window), layout)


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
    x, layout, kernel, steps, mode, dilation = _checked(
        "depthwise_conv", inputs, kernel, strides, padding, data_format, dilation_rate
    )
    window = geometry.convolving(x.shape, kernel.shape, steps, mode, dilation, groups=kernel.shape[-2])
    return from_last(windows.convolution(x, windows.grouped(kernel), None, **window), layout)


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
    x = depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return conv(x, pointwise_kernel, data_format=data_format)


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
    x, layout, kernel, steps, mode, dilation = _checked(
        owner, inputs, kernel, strides, padding, data_format, dilation_rate
    )
    extra = geometry.output_padding_below(owner, output_padding, steps)
    lengths, pairs = geometry.transposed_extent(mode, x.shape[1:-1], kernel.shape[:-2], steps, dilation, extra)
    y = windows.convolution_transpose(x, kernel, lengths=lengths, strides=steps, padding=pairs, dilation=dilation)
    return from_last(y, layout)


def _pool(
    kind: str,
    inputs: TensorLike,
    pool_size: IntOrInts,
    strides: IntOrInts | None,
    padding: str,
    data_format: str | None,
) -> Tensor:
    owner = f"{kind}_pool"
    x, layout = images_of(owner, floats(inputs), data_format)
    rank = x.ndim - 2
    size = per_axis(owner, "pool_size", pool_size, rank)
    steps = size if strides is None else per_axis(owner, "strides", strides, rank)
    pairs = geometry.explicit_padding(geometry.padding_mode(owner, padding), x.shape[1:-1], size, steps, (1,) * rank)
    y = windows.pool(x, kind=kind, size=size, strides=steps, padding=pairs, relu=False)
    return from_last(y, layout)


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
