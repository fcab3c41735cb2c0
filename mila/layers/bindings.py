"""The backend operations that a layer's weights are bound to."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from mila import tree
from mila.backend.core.buffer import Buffer, Spec
from mila.backend.core.context import DeviceContext
from mila.backend.core.operation import Operation
from mila.compiler.passes import patterns
from mila.graph.tensor import Node, Tensor
from mila.graph.trace import Graph, Trace
from mila.graph.variable import Variable
from mila.layers.arguments import to_tensor

_FUSED_FROM = {"matmul_bias_gelu": "linear", "matmul_bias_relu": "linear"}


class Row(NamedTuple):
    """One row of a weight."""

    variable: Variable
    number: int


Parameter: TypeAlias = Variable | Row | None


class Binding(NamedTuple):
    type: str
    parameters: tuple[Parameter, ...]


def bound_operations(
    bindings: tuple[Binding, ...], trace: Trace, outputs: Any, context: DeviceContext
) -> Iterator[Operation[Any]]:
    """An operation for each binding, built for the shapes and settings with which the layer's trace uses that type.

    Where a pattern fuses the layer's activation into it, this is the fused operation.
    """
    results = tuple(x for x in tree.flatten(outputs) if isinstance(x, Tensor))
    matched = patterns.fuse(Graph(trace, context, tuple(trace.nodes), results, trace.writes))
    unused = [*(node for node in matched.nodes if node.op.contract.type in _FUSED_FROM), *trace.nodes]
    for binding in bindings:
        node = next((node for node in unused if _plain_type(node) == binding.type), None)
        if node is None or not node.op.has_kernel(node, context):
            continue
        unused.remove(node)
        operation = node.op.build(node, context, training=False)
        specs = node.specs[len(node.specs) - len(node.op.contract.parameters) :]
        operation.bind([_buffer(*pair, context) for pair in zip(binding.parameters, specs, strict=False)])
        yield operation


def _plain_type(node: Node) -> str:
    return _FUSED_FROM.get(node.op.contract.type, node.op.contract.type)


def _buffer(parameter: Parameter, spec: Spec | None, context: DeviceContext) -> Buffer | None:
    if parameter is None or spec is None:
        return None
    variable, row = parameter if isinstance(parameter, Row) else (parameter, 0)
    stored = next((v for v in (variable, variable.narrow) if v is not None and v.spec.dtype == spec.dtype), None)
    if stored is None or row:  # A later row may not be aligned as kernels need.
        values = variable.numpy()[row] if isinstance(parameter, Row) else variable.numpy()
        return to_tensor(values, spec.dtype).buffer_on(context).view(spec)
    return stored.buffer_on(context).view(spec)
