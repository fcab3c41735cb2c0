"""From the functions of one loop or branch to its layer."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mila import naming, ops, tree
from mila.layers import Input, KerasTensor
from mila.layers.symbolic import Call, noting_calls, symbols_in
from mila.layers.tracking import Tracker
from mila.models.control.layer import ControlFlow
from mila.models.graph import layers_of
from mila.models.model import Model
from mila.ops.control.turns import each, leaves, nested


def symbols_like(structure: Any, without_axes: int = 0) -> Any:
    def like(x: Any) -> KerasTensor:
        x = x if isinstance(x, KerasTensor) else ops.convert_to_tensor(x)
        symbol = Input(batch_shape=x.shape[without_axes:], dtype=x.dtype, name=naming.unique("argument"))
        if isinstance(x, KerasTensor) and not without_axes:
            symbol.mask_like = x.mask_like
        return symbol

    return each(like, structure)


class Ends(NamedTuple):
    """The symbols that a function ran on, and its results as the op is to get them."""

    arguments: Any
    outputs: Any


def _is_ends(x: object) -> bool:
    return isinstance(x, Ends)


class Functions:
    """Those of one use of `op`. They have one closure."""

    def __init__(self, op: str) -> None:
        self.op = op
        self._closure: dict[KerasTensor, Any] = {}
        """For each symbol that they take from outside, its value there: itself, or a constant that they return."""
        self._start = Tracker().birth

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """What it gives for these new symbols. Constants among that become symbols too."""
        with noting_calls() as calls:
            result = function(*arguments)
        outputs: list[Any] = [x if isinstance(x, KerasTensor) else self._constant(x) for x in leaves(result)]
        self._close_over(outputs, set(calls), symbols_in(arguments))
        return nested(result, outputs)

    def _constant(self, value: Any) -> KerasTensor:
        symbol: KerasTensor = symbols_like(value)
        self._closure[symbol] = value
        return symbol

    def _close_over(self, outputs: list[KerasTensor], inside: set[Call], arguments: list[KerasTensor]) -> None:
        seen, pending = set(arguments), list(outputs)
        while pending:
            if (x := pending.pop()) not in seen:
                seen.add(x)
                if x.made_by in inside:
                    pending += x.made_by.inputs
                else:
                    self._closure.setdefault(x, x)

    def record(self, functions: dict[str, Any], **arguments: Any) -> Any:
        """Calls a new layer. `functions` has each one's `Ends`, and `arguments` are the op's others."""
        if not any(leaves(ends.outputs) for ends in tree.flatten(functions, is_leaf=_is_ends)):
            return []
        models = tree.map_structure(self._model, functions, is_leaf=_is_ends)
        layer = ControlFlow(self.op, models, name=naming.unique(self.op))
        if self.op not in ("cond", "switch"):
            self._require_older(layer)
        return layer(list(self._closure.values()), **arguments)

    def _model(self, ends: Ends) -> Model:
        return Model([*leaves(ends.arguments), *self._closure], ends.outputs)

    def _require_older(self, loop: ControlFlow) -> None:
        for layer in layers_of(loop):
            if layer.weights and Tracker.of(layer).birth > self._start:
                raise ValueError(
                    f"The function of `{self.op}` makes {naming.owner(layer)}, so each turn would have weights of its "
                    "own, but the number of turns is not known. Make the layer before the loop."
                )
