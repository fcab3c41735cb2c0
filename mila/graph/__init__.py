"""Tensors, variables, ops and their bindings, tracing and differentiation."""

from mila.graph.arrays import host_array
from mila.graph.op import Op
from mila.graph.operators import PUBLIC_OPS, Readable, TensorLike, public
from mila.graph.primitives import as_dtype, as_shape
from mila.graph.sizes import Size
from mila.graph.tape import GradientTape
from mila.graph.tensor import Node, Tensor
from mila.graph.trace import Graph, Trace
from mila.graph.variable import Variable, value_of
