"""A loop or a branch as a layer."""

from functools import partial
from typing import Any

from mila import checks, ops, tree
from mila.graph import PUBLIC_OPS
from mila.layers.building import Builder
from mila.models.graph import Enclosure
from mila.models.model import Functional, Model
from mila.models.wiring import Wiring
from mila.ops.control.turns import leaves

_OPS = ("cond", "switch", "while_loop", "fori_loop", "scan", "associative_scan", "map", "vectorized_map")


class ControlFlow(Enclosure):
    """Calls an op that takes functions. `functions` has a model for each, by the name of the op's parameter.

    A model's inputs are its function's arguments, and then the `closure`: all that the functions take from outside.
    """

    _convert_input_args = False

    def __init__(self, op: str, functions: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        checks.one_of(self, "op", op, _OPS)
        if not all(isinstance(model, Functional) for model in tree.flatten(functions)):
            raise ValueError(f"{self._owner} needs a functional model for each function, but got {functions!r:.200}.")
        self.op = op
        self.functions = dict(sorted(functions.items()))  # The order of the layers, and so of the weights.
        self.built, Builder.of(self).is_made_in_call = True, False

    def call(self, closure: list[Any], **arguments: Any) -> Any:
        functions = tree.map_structure(lambda model: partial(_run, model, closure), self.functions)
        return PUBLIC_OPS[self.op](**arguments, **functions)


def _run(model: Model, closure: list[Any], *arguments: Any) -> Any:
    """Unlike a model's call, a function's does not convert what it gets to the dtypes and ranks of its `Input`s."""
    graph = Wiring.of(model).graph
    assert graph is not None
    return graph.run([*map(ops.convert_to_tensor, leaves(arguments)), *closure])
