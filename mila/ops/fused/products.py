"""Lookups and products with weights."""

import math

from mila.backend.contracts import fused as contracts
from mila.backend.contracts.fused import ID_ADVICE
from mila.graph import Node, Tensor, as_shape, primitives
from mila.graph.op import fused
from mila.ops.fused.activations import gelu, relu, through_gelu, through_relu


@fused(contracts.encoder)
def encoder(ids: Tensor, tokens: Tensor, positions: Tensor) -> Tensor:
    # `cropped_to` would add no node at the full length, and an export needs the same nodes for every length.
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


def _as_linear(node: Node) -> Node:
    return Node(linear, node.inputs, {}, node.outputs, node.owner, training=True)


def _peel_gelu(dy: Tensor, node: Node) -> tuple[Tensor, Node]:
    return through_gelu(dy, as_shape(node.saved[0], dy.shape), **node.settings), _as_linear(node)


matmul_bias_gelu.peel = _peel_gelu
matmul_bias_relu.peel = lambda dy, node: (through_relu(dy, node.outputs[0]), _as_linear(node))
