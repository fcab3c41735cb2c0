"""`Program`: a routine on variables and in the arena, recorded once and replayed."""

import weakref
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from mila.backend.core import Buffer, Recording
from mila.compiler.arena import Arena
from mila.compiler.feed import Feed
from mila.compiler.plan import Home
from mila.compiler.routine import Routine
from mila.graph import Graph, Node, Tensor, changes, meetings
from mila.graph.control.nodes import all_nodes
from mila.graph.storage import recall

_FEW = 256
_BYTES_OF_A_NODE = 6 << 10
"""With its tensors, operation and recorded launches, roughly."""


class Program(Routine):
    def __init__(self, graph: Graph) -> None:
        recall()
        homes = (Home(v.buffer_on(graph.context), graph.trace.initial(v), value) for v, value in graph.writes.items())
        super().__init__(graph, list(homes))
        graph.trace.nodes, graph.trace.writes = [], {}  # They would keep all that the passes have dropped.
        self.can_fault = any(node.op.contract.checks for node in graph.nodes)
        self.footprint = _footprint(graph)
        self._pauses = any(node.op.contract.pauses for node in graph.nodes)
        self.has_run = False
        self._arena = Arena.of(self.context)
        self._is_placed = False
        self._inputs: list[Buffer] = []
        self._outputs: list[Buffer] = []
        self._recordings: weakref.WeakKeyDictionary[object, Recording] = weakref.WeakKeyDictionary()

    def run(self, inputs: Sequence[NDArray[Any] | Tensor], caller: object = None) -> list[Tensor]:
        """Enqueues one run, and gives copies of its outputs. A fault in it belongs to `caller`."""
        with self.context.lock:
            self._launch(inputs, caller)
            return self._copy_outputs()

    def run_checked(self, inputs: Sequence[NDArray[Any] | Tensor]) -> list[Tensor]:
        """`run`, which waits for a fault if there can be one."""
        with self.context.lock:
            self._launch(inputs, caller=self if self.can_fault else None)
            if self.can_fault:
                self.context.raise_fault(self)
            return self._copy_outputs()

    def run_to_host(self, inputs: Sequence[NDArray[Any] | Tensor]) -> list[NDArray[Any]]:
        """`run`, for a caller that wants arrays at once."""
        with self.context.lock:
            self._launch(inputs, caller=self)
            return self.context.download_all(self._outputs, caller=self)

    def run_fed(self, feed: Feed, times: int, caller: object = None) -> list[Tensor]:
        """Enqueues runs on the feed's next batches, with no Python between them, and gives the last one's outputs."""
        rows = times * self.graph.trace.inputs[0].shape[0]
        assert rows <= feed.remaining
        with self.context.lock:
            self._meet()
            recording = self._recording(feed)
            self.context.work_for(caller)
            feed.remaining -= rows
            self.has_run = True
            recording.replay(times)
            return self._copy_outputs()

    def load_inputs(self, inputs: Sequence[NDArray[Any] | Tensor]) -> None:
        self._settle()
        for target, value in zip(self._inputs, inputs, strict=True):
            if isinstance(value, Tensor):
                self.context.copy(target, value.buffer_on(self.context))
            else:
                self.context.upload(target, value)

    def writes_variable(self, node: Node) -> bool:
        """Whether the plan puts one of the node's results into a variable's memory."""
        return node in self.operations and any(self.plan.block(x).is_written for x in node.outputs if x is not None)

    def evict(self) -> None:
        """Lets go of the arena's memory."""
        self._recordings.clear()
        self._is_placed, self._inputs, self._outputs = False, [], []
        self.release()

    def _launch(self, inputs: Sequence[NDArray[Any] | Tensor], caller: object) -> None:
        self._meet()
        recording = self._recording(self)
        self.load_inputs(inputs)
        self.context.work_for(caller)
        self.has_run = True
        recording.replay()

    def _meet(self) -> None:
        if self.graph.meeting:
            meetings.meet(self.graph.meeting)

    def _settle(self) -> None:
        if not self._is_placed:
            self.memory = self._arena.admit(self, self.plan.nbytes)
            self._inputs = [self.buffer(x) for x in self.graph.trace.inputs]
            self._outputs = [self.buffer(x) for x in self.graph.outputs]
            self._is_placed = True

    def _recording(self, source: "Feed | Program") -> Recording:
        self._settle()
        recall(self.graph.writes)
        changes.announce(self.graph.writes)
        recording = self._recordings.get(source)
        if recording is None:
            recording = self._recordings[source] = self.context.record(lambda: self._enqueue(source))
        return recording

    def _enqueue(self, source: "Feed | Program") -> None:
        """A small program runs with its feed as one. Any other is not recorded again for each `fit`."""
        if isinstance(source, Feed):
            source.enqueue(self._inputs)
        if source is self or (len(self.operations) <= _FEW and not self._pauses):
            self.enqueue()
        else:
            self.context.call_python(self._recording(self).replay)

    def _copy_outputs(self) -> list[Tensor]:
        copies = [self.context.allocate(output) for output in self._outputs]
        for copy, output in zip(copies, self._outputs, strict=True):
            self.context.copy(copy, output)
        return [Tensor(x.spec, copy) for x, copy in zip(self.graph.outputs, copies, strict=True)]


def _footprint(graph: Graph) -> int:
    """The memory that a program holds for itself. Variables and the arena are shared."""
    nodes = list(all_nodes(graph.nodes))
    constants = {x for node in nodes for x in node.inputs if x is not None and x.trace is None}
    return len(nodes) * _BYTES_OF_A_NODE + sum(x.spec.nbytes for x in constants)
