"""The memory plan: a fixed place for every tensor, in one arena or in the variable that it ends up in."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from mila.backend.core import ALIGNMENT, Buffer, Operation, round_up
from mila.compiler.errands import pair_errands
from mila.graph import Graph, Node, Tensor
from mila.graph.op import View


class Home(NamedTuple):
    """Memory outside the arena: a variable's, or a body's input or output. Without an `after`, it is only read."""

    memory: Buffer
    before: Tensor | None
    after: Tensor | None


@dataclass(eq=False)
class Block:
    """Memory in use from node `first` to node `last`: `fixed`, or at `offset` in the arena."""

    nbytes: int
    first: int
    last: int
    fixed: Buffer | None = None
    is_written: bool = False
    """It is fixed, and must hold a result in the end."""
    offset: int = 0


class Plan:
    def __init__(self, graph: Graph, operations: dict[Node, Operation[Any]], homes: Sequence[Home]) -> None:
        self._graph, self._end = graph, len(graph.nodes)
        self.blocks: dict[Tensor, Block] = {}
        self.scratch: dict[Node, list[tuple[Buffer, Block]]] = {}
        self._arena: list[Block] = []
        self._roots: dict[Tensor, Tensor] = {}
        self._last_read: dict[Tensor, int] = {}
        self._find_lifetimes()

        blocks = [self._fixed(home.before, home.memory, home.after is not None) for home in homes]
        written = [
            (home, home.after, block) for home, block in zip(homes, blocks, strict=True) if home.after is not None
        ]
        self._destinations = {self._root(y): block for _, y, block in written if self._root(y).size == y.size}
        if graph.writes and (pauses := [time for time, node in enumerate(graph.nodes) if node.op.contract.pauses]):
            for block in blocks:
                block.last = max(block.last, pauses[-1] + 1)
        for tensor in graph.trace.inputs:
            if tensor not in self.blocks:
                self.blocks[tensor] = self._fresh(tensor.spec.nbytes, -1, self._last_read.get(tensor, -1))
        for tensor in self._last_read:
            if tensor.node is None and tensor not in self.blocks:
                holder = tensor if tensor.trace is None or tensor.variable is None else tensor.variable
                self._fixed(tensor, holder.buffer_on(graph.context), False)
        for time, node in enumerate(graph.nodes):
            if node in operations:
                self._place_node(node, time, operations[node])
        self.late_writes = [home for home, y, block in written if self.block(y) is not block]
        """Those that could not be made in place, and are copied after the last node."""
        self.errands = pair_errands(operations, self.block) if graph.context.is_asynchronous else {}
        self._keep_errands_apart()
        self.nbytes = _assign_offsets(self._arena)
        self.unshared_bytes = sum(block.nbytes for block in self._arena)

    def block(self, tensor: Tensor) -> Block:
        return self.blocks[self._root(tensor)]

    def _keep_errands_apart(self) -> None:
        """Of two nodes that run at once, the later must not get memory that the earlier has just given up."""
        times = {node: time for time, node in enumerate(self._graph.nodes)}
        pairs = [sorted((times[host], times[errand])) for host, errand in self.errands.items()]
        until = {time: last for first, last in pairs for time in range(first, last)}
        for block in self._arena:
            block.last = until.get(block.last, block.last)

    def _root(self, tensor: Tensor) -> Tensor:
        return self._roots.get(tensor, tensor)

    def _find_lifetimes(self) -> None:
        for time, node in enumerate(self._graph.nodes):
            if isinstance(node.op, View):
                self._roots[node.outputs[0]] = self._root(node.inputs[0])
            self._last_read.update((self._root(x), time) for x in node.reads)
        self._last_read.update((self._root(x), self._end) for x in self._graph.results)

    def _fixed(self, tensor: Tensor | None, buffer: Buffer, is_written: bool) -> Block:
        block = Block(buffer.nbytes, -1, self._last_read.get(tensor, -1), buffer, is_written)  # type: ignore[arg-type]
        if tensor is not None:
            self.blocks[tensor] = block
        return block

    def _fresh(self, nbytes: int, first: int, last: int) -> Block:
        self._arena.append(Block(round_up(nbytes, ALIGNMENT), first, last))
        return self._arena[-1]

    def _place_node(self, node: Node, time: int, operation: Operation[Any]) -> None:
        readers: defaultdict[Block, set[Tensor]] = defaultdict(set)
        for x in node.reads:
            readers[self.block(x)].add(x)
        taken: set[Block] = set()
        for index, out in enumerate((*node.outputs, *node.saved)):
            if out is not None:
                allowed = (self.block(x) for x in node.op.overwritable(node, index) if len(readers[self.block(x)]) == 1)
                reusable = [block for block in allowed if block.last == time and block not in taken]
                self.blocks[out] = self._choose(out, time, reusable, taken)
                taken.add(self.blocks[out])
        self.scratch[node] = [(buffer, self._fresh(buffer.nbytes, time, time)) for buffer in operation.scratch_space]

    def _choose(self, out: Tensor, time: int, reusable: list[Block], taken: set[Block]) -> Block:
        last = self._last_read.get(out, time)
        home = self._destinations.get(out)
        if home is not None and home not in taken and (home.last < time or home in reusable):
            block = home
        else:
            # A home may hold an intermediate value only if it is free again for the final one.
            free = (b for b in reusable if b.fixed is None or (b.is_written and last < self._end))
            block = next(free, None) or self._fresh(out.spec.nbytes, time, last)
        block.last = last
        return block


class _FreeSpace:
    """The gaps below `top`, and all memory from there on."""

    def __init__(self) -> None:
        self.top = 0
        self._stops: dict[int, int] = {}
        self._starts: dict[int, int] = {}
        self._by_length: list[tuple[int, int]] = []

    def take(self, nbytes: int) -> int:
        """The start of the tightest gap that holds them."""
        at = bisect.bisect_left(self._by_length, (nbytes, 0))
        if at == len(self._by_length):
            self.top += nbytes
            return self.top - nbytes
        length, start = self._by_length[at]
        self._remove(start)
        if length > nbytes:
            self._add(start + nbytes, start + length)
        return start

    def give_back(self, start: int, stop: int) -> None:
        if stop in self._stops:
            stop = self._remove(stop)
        if start in self._starts:
            start = self._starts[start]
            self._remove(start)
        if stop == self.top:
            self.top = start
        else:
            self._add(start, stop)

    def _add(self, start: int, stop: int) -> None:
        self._stops[start], self._starts[stop] = stop, start
        bisect.insort(self._by_length, (stop - start, start))

    def _remove(self, start: int) -> int:
        stop = self._stops.pop(start)
        del self._starts[stop], self._by_length[bisect.bisect_left(self._by_length, (stop - start, start))]
        return stop


def _assign_offsets(blocks: list[Block]) -> int:
    """Gives each block, in order of birth, the tightest gap that holds it. Returns the arena's size."""
    space, size = _FreeSpace(), 0
    births = [(block.first, False, -block.nbytes, index) for index, block in enumerate(blocks) if block.nbytes]
    deaths = [(block.last, True, 0, index) for index, block in enumerate(blocks) if block.nbytes]
    for _, is_death, _, index in sorted(births + deaths):
        block = blocks[index]
        if is_death:
            space.give_back(block.offset, block.offset + block.nbytes)
        else:
            block.offset = space.take(block.nbytes)
            size = max(size, space.top)
    return size
