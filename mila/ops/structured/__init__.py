"""Convolution, pooling, batch normalization and recurrence."""

from mila.ops.structured import patterns as patterns
from mila.ops.structured.public import (
    average_pool,
    batch_normalization,
    conv,
    conv_transpose,
    depthwise_conv,
    max_pool,
    separable_conv,
)

__all__ = [
    "average_pool",
    "batch_normalization",
    "conv",
    "conv_transpose",
    "depthwise_conv",
    "max_pool",
    "separable_conv",
]
