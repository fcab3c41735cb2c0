"""`Routine`: a graph with built operations and a memory plan, to be enqueued in whatever memory it is given."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from mila.backend.core import Buffer, Spec
from mila.compiler.plan import Block, Home, Plan
from mila.graph import Graph, Node, Tensor


class Routine:
    def __init__(self, graph: Graph, homes: Sequence[Home]) -> None:
        self.graph, self.context = graph, graph.context
        self.operations = {node: node.op.build(node, self.context) for node in graph.nodes if not node.op.is_view}
        self.plan = Plan(graph, self.operations, homes)
        self.memory: Buffer | None = None
        """For the blocks of its plan."""

    def enqueue(self) -> None:
        errands = self.plan.errands
        taken_along = set(errands.values())
        for node in self.operations:
            if node in errands:
                self.context.side_by_side(partial(self.enqueue_node, node), partial(self.enqueue_node, errands[node]))
            elif node not in taken_along:
                self.enqueue_node(node)
        for home in self.plan.late_writes:
            self.context.copy(home.memory, self.buffer(home.after))

    def enqueue_node(self, node: Node) -> None:
        for buffer, block in self.plan.scratch[node]:
            buffer.place(self._place(buffer, block))
        node.op.enqueue(node, self.operations[node], self.buffer)

    def buffer(self, tensor: Tensor | None) -> Any:
        return None if tensor is None else self._place(tensor.spec, self.plan.block(tensor))

    def release(self) -> None:
        self.memory = None
        for operation in self.operations.values():
            operation.release()

    def _place(self, spec: Spec, block: Block) -> Buffer:
        memory = block.fixed or self.memory
        assert memory is not None
        return Buffer(spec.shape, spec.dtype, self.context, memory.address + block.offset, memory.owner)
