"""Combines what the ranks each change in a step whose batch they share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import Enum, auto

from mila import dtypes, ops
from mila.callbacks.callback import Logs
from mila.graph import Node, Tensor, Variable, sharing
from mila.graph.control.body import replay
from mila.graph.scope import scope, scoped
from mila.graph.sharing import Share


class Rule(Enum):
    """What a variable becomes, from the values that the ranks have given it."""

    ADDED = auto()
    """It gains what all have added, as a metric's sums do."""
    MEAN = auto()
    """It moves by their mean change, as moving statistics do."""
    SUM = auto()
    MAX = auto()
    MIN = auto()
    KEPT = auto()
    """All have given it the same, as they do a seed's counter."""

    @classmethod
    def declared(cls, variable: Variable) -> "Rule":
        """For where the graph does not tell."""
        if variable.aggregation == "sum":
            return cls.ADDED
        return cls.MEAN if dtypes.is_float(variable.dtype) else cls.KEPT


class Pool:
    """For one step. Optimizers combine their gradients themselves, and all else that it changes is combined here."""

    def __init__(self, share: Share | None, rules: Mapping[Variable, Rule]) -> None:
        self._share, self._rules = share, rules
        self._before: dict[Variable, Tensor] = {}
        self._readings: list[Node] = []
        """The nodes that follow from a metric's variables while those hold only this rank's rows."""
        self._read: set[Tensor] = set()

    @contextmanager
    def step(self) -> Iterator[None]:
        """The block is the step on this rank's rows."""
        share = self._share
        observers = scope.observers if share is None else (*scope.observers, self._observe)
        with scoped(share=share, changed=self._before, observers=observers):
            yield
        if share is None:
            return
        rules = {variable: rule for variable in self._before if (rule := self._rule(variable)) is not Rule.KEPT}
        sums = sharing.summed([self._part(variable, rule, share) for variable, rule in rules.items()])
        for (variable, rule), total in zip(rules.items(), sums, strict=True):
            variable.assign(self._combined(variable, rule, total))

    def updated(self, logs: Logs) -> Logs:
        """After the step, its logs with the metrics' results computed again, from all ranks' rows."""
        wanted, nodes = {x for x in logs.values() if isinstance(x, Tensor)}, []
        for node in reversed(self._readings):
            if any(y in wanted and y.variable is None for y in node.results):
                wanted.update(node.reads)
                nodes.append(node)
        values = {x: x.variable.read() for x in wanted if x.variable is not None and self._is_partial(x)}
        replay(reversed(nodes), values)
        return {name: values.get(x, x) if isinstance(x, Tensor) else x for name, x in logs.items()}

    def _rule(self, variable: Variable) -> Rule:
        return self._rules.get(variable) or Rule.declared(variable)

    def _part(self, variable: Variable, rule: Rule, share: Share) -> Tensor:
        """What this rank adds to the ranks' sum. For an extreme, each fills a row of its own."""
        value = _wide(variable.read())
        if rule in (Rule.MAX, Rule.MIN):
            return ops.stack([value if rank == share.rank else ops.zeros_like(value) for rank in range(share.ranks)])
        change = value if rule is Rule.SUM else value - _wide(self._before[variable])
        if rule is Rule.MEAN:
            return change * share.weight
        return change * (1 if share.weight else 0)  # A rank without rows of its own runs on another's.

    def _combined(self, variable: Variable, rule: Rule, total: Tensor) -> Tensor:
        """The variable's new value, from the sum of the ranks' parts."""
        match rule:
            case Rule.MAX:
                return ops.max(total, 0)
            case Rule.MIN:
                return ops.min(total, 0)
            case Rule.SUM:
                return total
        return _wide(self._before[variable]) + total

    def _is_partial(self, x: Tensor) -> bool:
        if (variable := x.variable) is None or x is self._before.get(variable, x):
            return False
        return not variable.trainable and self._rule(variable) is not Rule.KEPT

    def _observe(self, node: Node) -> None:
        if any(x in self._read or self._is_partial(x) for x in node.reads):
            self._readings.append(node)
            self._read.update(node.results)


def _wide(x: Tensor) -> Tensor:
    return ops.cast(x, dtypes.accumulator(x.dtype) if dtypes.is_float(x.dtype) else "int64")
