"""The backend operations that a layer's weights are bound to."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from mila.backend.buffer import Buffer, Spec
from mila.backend.context import DeviceContext
from mila.backend.operation import Operation
from mila.graph.tensor import Node
from mila.graph.variable import Variable
from mila.layers.arguments import to_tensor


class Binding(NamedTuple):
    type: str
    parameters: tuple[Variable | None, ...]


def bound_operations(
    bindings: tuple[Binding, ...], nodes: list[Node], context: DeviceContext
) -> Iterator[Operation[Any]]:
    """An operation for each binding, built for the shapes and settings with which the layer's trace uses that type."""
    unused = list(nodes)
    for binding in bindings:
        node = next((node for node in unused if node.op.contract.type == binding.type), None)
        if node is None or not node.op.has_kernel(node, context):
            continue
        unused.remove(node)
        operation = node.op.build(node, context, training=False)
        specs = node.specs[len(node.specs) - len(node.op.contract.parameters) :]
        operation.bind([_buffer(*pair, context) for pair in zip(binding.parameters, specs, strict=False)])
        yield operation


def _buffer(variable: Variable | None, spec: Spec | None, context: DeviceContext) -> Buffer | None:
    if variable is None or spec is None:
        return None
    stored = next((v for v in (variable, variable.narrow) if v is not None and v.spec.dtype == spec.dtype), None)
    source = to_tensor(variable.numpy(), spec.dtype) if stored is None else stored
    return source.buffer_on(context).view(spec)
