"""Gathers sharded weights shortly before they are read, and again where their last gather lies far back.

Distance is counted in buckets of weights. A gathered weight serves while its own bucket and the next are in use, and a
third is on its way meanwhile. What light ops make of variables alone, such as a cast, 8-bit codes or the gradient of a
penalty, is put off until it is read, and made again from each gather.
"""

from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from mila.backend.core import Ints, ranks
from mila.graph import Graph, Node, Tensor, primitives, sharding, sharing
from mila.graph.elementwise import Elementwise
from mila.graph.float8 import encoding

Key: TypeAlias = tuple[int, int]
"""What all ranks call a weight's value: the number of its shard, and how many changes in this graph lie before it."""
_KEPT = 2
_DEEPEST = 16
"""The longest chain of ops that is made again."""
_LIGHT = primitives.split, primitives.reduce, encoding.transpose
_OTHER_COLLECTIVES = sharing.all_reduce, sharding.reduce_scatter


class _Bucket(NamedTuple):
    keys: list[Key]
    after: int
    """How many other collectives start before it."""


def whole_of(flat: Tensor, shape: Ints) -> Tensor:
    """From all runs, end to end."""
    return primitives.leading(flat, shape=shape)


def gather_when_needed(graph: Graph) -> Graph:
    weights = _Weights(graph)
    agenda = _agenda(weights)
    if agenda and any(node.op in _OTHER_COLLECTIVES for node in graph.nodes):
        agenda = _agreed(agenda)
    with graph.trace.capture() as nodes:
        gathers = _Gathers(weights, agenda, nodes)
        for node in weights.other_nodes:
            gathers.add(node)
        outputs = tuple(map(gathers.value, graph.outputs))
        writes = {variable: gathers.value(x) for variable, x in graph.writes.items()}
        gathers.finish()
    return replace(graph, nodes=tuple(nodes), outputs=outputs, writes=writes)


class _Weights:
    """The whole values that a graph reads and no rank holds, and the tensors that follow from variables alone."""

    def __init__(self, graph: Graph) -> None:
        self.keys: dict[Tensor, Key] = {}
        self.runs: dict[Key, Tensor] = {}
        self.recipes: dict[Tensor, Node] = {}
        self.other_nodes: list[Node] = []
        self.results = graph.results
        self._depths: dict[Tensor, int] = {}
        trace = graph.trace
        # Another rank may read a 16-bit copy that this one does not.
        for variable in dict.fromkeys(twin for each in trace.stored for twin in (each, each.narrow)):
            if variable is not None and (shard := variable.shard) is not None and shard.copy is None:
                self._add(trace.initial(variable), (shard.number, 0), trace.initial(shard))
                del trace.stored[variable]
        versions = Counter[int]()
        pinned = {*graph.results, *(node.inputs[0] for node in graph.nodes if node.op is sharding.joined)}
        for node in graph.nodes:
            depth = 1 + max((self._depths.get(x, 0) for x in node.reads), default=0)
            if node.op is sharding.joined:
                versions[number := node.settings["number"]] += 1
                self._add(node.outputs[0], (number, versions[number]), node.inputs[0])
            elif self._is_derived(node) and depth <= _DEEPEST and pinned.isdisjoint(node.results):
                self.recipes |= dict.fromkeys(node.results, node)
                self._depths |= dict.fromkeys(node.results, depth)
            else:
                self.other_nodes.append(node)

    def _add(self, whole: Tensor, key: Key, run: Tensor) -> None:
        self.keys[whole], self.runs[key] = key, run

    def __contains__(self, x: object) -> bool:
        return x in self.keys or x in self.recipes

    def _is_derived(self, node: Node) -> bool:
        """Beside such tensors, it may read only what costs nothing to keep."""
        is_light = isinstance(node.op, Elementwise) or node.op.is_view or node.op.moves or node.op in _LIGHT
        return is_light and node.outputs[0].size > 1 and all(x in self or _is_free(x) for x in node.reads)

    def behind(self, tensors: Iterable[Tensor]) -> list[Key]:
        """The weights that these are made of."""
        found, pending = dict[Tensor, None](), list(tensors)[::-1]
        while pending:
            if (x := pending.pop()) in self and x not in found:
                found[x] = None
                pending += self.recipes[x].reads[::-1] if x in self.recipes else []
        return [self.keys[x] for x in found if x in self.keys]


def _is_free(x: Tensor) -> bool:
    """A scalar, a constant or a variable as it is stored."""
    return x.size == 1 or x.trace is None or (x.node is None and x.variable is not None)


def _agenda(weights: _Weights) -> list[_Bucket]:
    """Each bucket starts when the one before it is first read, or if its runs do not exist by then, when it is."""
    nodes = weights.other_nodes
    times = {node: time for time, node in enumerate(nodes)}
    collectives = [time for node, time in times.items() if node.op in _OTHER_COLLECTIVES]
    buckets: list[_Bucket] = []
    filled = start = first_read = 0
    for time, reads in enumerate([*(node.reads for node in nodes), weights.results]):
        for key in weights.behind(reads):
            if any(key in bucket.keys for bucket in buckets[-_KEPT:]):
                continue
            run = weights.runs[key]
            made, nbytes = -1 if run.node is None else times[run.node], run.spec.nbytes * ranks.world.size
            if not buckets or made >= start or filled + nbytes > sharing.BUCKET_BYTES:
                filled, start, first_read = 0, first_read if made < first_read else time, time
                buckets.append(_Bucket([], bisect_left(collectives, start)))
            buckets[-1].keys.append(key)
            filled += nbytes
    return buckets


def _agreed(own: list[_Bucket]) -> list[_Bucket]:
    """Ranks with other numbers of rows may have other graphs, but all must send the same messages: rank 0's."""
    first, *others = ranks.world.gather("compiling a step on sharded weights", own)
    listed = {key for bucket in first for key in bucket.keys}
    further = sorted({key for agenda in others for bucket in agenda for key in bucket.keys} - listed)
    return [_Bucket(further, 0), *first] if further else first


class _Gathers:
    """Writes out the nodes, with an agenda's gathers among them."""

    def __init__(self, weights: _Weights, agenda: list[_Bucket], nodes: list[Node]) -> None:
        self._weights, self._nodes = weights, nodes
        self._unstarted = deque(agenda)
        self._started: deque[tuple[_Bucket, list[tuple[list[Key], Sequence[Tensor]]]]] = deque()
        self._recent: deque[list[Key]] = deque(maxlen=_KEPT)
        self._flat: dict[Key, Tensor] = {}
        """The latest gather of each weight."""
        self._made: dict[tuple[object, ...], Any] = {}
        self._added: set[Node | None] = {None}
        self._passed = 0

    def add(self, node: Node) -> None:
        if any(x in self._weights for x in node.reads):
            self._fetch(node.reads)
            node.inputs, node.addends = tuple(map(self._made_of, node.inputs)), tuple(map(self._made_of, node.addends))
        if node.op in _OTHER_COLLECTIVES:
            while self._unstarted and self._unstarted[0].after <= self._passed:
                self._start()
            self._passed += 1
        self._nodes.append(node)
        self._added.add(node)

    def value(self, x: Tensor) -> Tensor:
        self._fetch([x])
        made: Tensor = self._made_of(x)
        return made

    def finish(self) -> None:
        while self._started or self._unstarted:
            self._await()

    def _fetch(self, tensors: Sequence[Tensor]) -> None:
        """Where another rank's agenda has no gather at hand, an older one serves."""
        for key in self._weights.behind(tensors):
            while not any(key in keys for keys in self._recent) and (key not in self._flat or self._is_near(key)):
                self._await()
                if not self._started and self._unstarted and self._can_start(self._unstarted[0]):
                    self._start()

    def _is_near(self, key: Key) -> bool:
        coming = [bucket for bucket, _ in self._started]
        coming += [bucket for bucket in list(self._unstarted)[:1] if self._can_start(bucket)]
        return any(key in bucket.keys for bucket in coming)

    def _can_start(self, bucket: _Bucket) -> bool:
        runs = map(self._weights.runs.get, bucket.keys)
        return bucket.after <= self._passed and all(run is not None and run.node in self._added for run in runs)

    def _start(self) -> None:
        if not self._unstarted or not self._can_start(bucket := self._unstarted.popleft()):
            raise RuntimeError(
                "The ranks' steps read their sharded weights in orders that cannot be reconciled. Run the same code on "
                "every rank, and give each equally many rows."
            )
        runs, messages = [self._weights.runs[key] for key in bucket.keys], []
        for alike in sharing.buckets(runs, float("inf")):
            pending = sharding.all_gather(*(runs[index] for index in alike), parts=ranks.world.size)
            messages.append(([bucket.keys[index] for index in alike], pending))
        self._started.append((bucket, messages))

    def _await(self) -> None:
        if not self._started:
            self._start()
        bucket, messages = self._started.popleft()
        for keys, pending in messages:
            self._flat.update(zip(keys, sharding.await_gather(*pending), strict=True))
        self._recent.append(bucket.keys)

    def _made_of(self, x: Any) -> Any:
        """The tensor as the latest gathers give it."""
        if x not in self._weights:
            return x
        origin = x, *(self._flat[key] for key in self._weights.behind([x]))
        if origin not in self._made:
            if recipe := self._weights.recipes.get(x):
                again = recipe.op.emit(recipe.on(map(self._made_of, recipe.inputs)))
                again.owner, again.site = recipe.owner, recipe.site
                self._made |= {(old, *origin[1:]): new for old, new in zip(recipe.results, again.results, strict=True)}
            else:
                self._made[origin] = whole_of(origin[1], x.shape)
        return self._made[origin]
