"""Keras's functions for convolution and pooling. Kernels are alike for either `data_format`."""

from mila.backend.core import Ints
from mila.graph import Tensor, TensorLike, public
from mila.ops.channels import from_last, images_of
from mila.ops.operands import floats, promoted
from mila.ops.structured import geometry, windows
from mila.ops.structured.geometry import IntOrInts, per_axis

__all__ = ["average_pool", "conv", "conv_transpose", "depthwise_conv", "max_pool", "separable_conv"]


def _operands(
    owner: str, inputs: TensorLike, kernel: TensorLike, data_format: str | None
) -> tuple[Tensor, Tensor, str]:
    """The images with their channels last, the kernel, and the layout to give the result."""
    x, kernel = promoted(inputs, kernel, floating=True)
    x, layout = images_of(owner, x, data_format)
    if kernel.ndim != x.ndim:
        raise ValueError(f"{owner} expected a kernel with {x.ndim} axes, as its inputs have, but got {kernel.shape}.")
    return x, kernel, layout


def _window(
    owner: str, x: Tensor, strides: IntOrInts, padding: str, dilation_rate: IntOrInts
) -> tuple[Ints, str, Ints]:
    """The strides, the mode of padding and the dilation."""
    rank = x.ndim - 2
    steps, dilation = per_axis(owner, "strides", strides, rank), per_axis(owner, "dilation_rate", dilation_rate, rank)
    return steps, geometry.padding_mode(owner, padding), dilation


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
    x, kernel, layout = _operands("conv", inputs, kernel, data_format)
    steps, mode, dilation = _window("conv", x, strides, padding, dilation_rate)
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
    x, kernel, layout = _operands("depthwise_conv", inputs, kernel, data_format)
    steps, mode, dilation = _window("depthwise_conv", x, strides, padding, dilation_rate)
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
    x, kernel, layout = _operands(owner, inputs, kernel, data_format)
    steps, mode, dilation = _window(owner, x, strides, padding, dilation_rate)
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
