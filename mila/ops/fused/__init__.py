"""The ops that have tuned kernels. Each body is the op's definition, its fallback and the oracle for those kernels."""

from mila.graph.float8.linear import linear as float8_linear
from mila.ops.fused.activations import gelu, relu, residual, softmax
from mila.ops.fused.attention import multi_head_attention
from mila.ops.fused.decoding import cached_attention, cutoff
from mila.ops.fused.losses import cross_entropy, softmax_cross_entropy
from mila.ops.fused.normalization import layer_norm
from mila.ops.fused.products import encoder, linear, matmul_bias_gelu, matmul_bias_relu
from mila.ops.fused.quantized import scaled_columns, scaled_linear
from mila.ops.fused.updates import adamw

__all__ = [
    "adamw",
    "cached_attention",
    "cross_entropy",
    "cutoff",
    "encoder",
    "float8_linear",
    "gelu",
    "layer_norm",
    "linear",
    "matmul_bias_gelu",
    "matmul_bias_relu",
    "multi_head_attention",
    "relu",
    "residual",
    "scaled_columns",
    "scaled_linear",
    "softmax",
    "softmax_cross_entropy",
]
