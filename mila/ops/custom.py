"""`custom_gradient`: a user's own rule for a function of ops."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeAlias, TypeVar

import numpy as np

from mila import tree
from mila.backend.core import Spec
from mila.backend.core.contract import Contract, like
from mila.graph import Op, Tensor, Trace, Variable, primitives
from mila.graph.op import Gradients
from mila.graph.scope import scope
from mila.ops.operands import tensor

T = TypeVar("T")
Pullback: TypeAlias = Callable[[Sequence[Tensor], Sequence[Tensor]], Gradients]
"""From the results' gradients, and the tensors that the rule reads, to the arguments' gradients."""


def _results(*inputs: Spec, results: int, **_: Any) -> tuple[Spec, ...]:
    return tuple(like(x) for x in inputs[:results])


def _pass_on(*inputs: Tensor, results: int, arguments: int, pullback: Pullback) -> tuple[Tensor, ...]:
    """Passes on a function's results. After them come its arguments, and then the tensors that its rule reads."""
    return inputs[:results]


_custom_gradient = Op(Contract(_results), _pass_on, name="custom_gradient")


@_custom_gradient.gradient
def _(dy: Any, y: Any, *inputs: Tensor, results: int, arguments: int, pullback: Pullback) -> Gradients:
    read = inputs[results + arguments :]
    return [*[None] * results, *pullback(dy if results > 1 else [dy], read), *[None] * len(read)]


def _recorded(trace: Trace, pullback: Pullback, results: list[Tensor]) -> tuple[Pullback, list[Tensor]]:
    """Traces a rule now, since the passes will have replaced the tensors in its closure by the time it is needed."""
    seeds = [trace.stand_in(y.spec) for y in results]
    with trace.capture() as nodes:
        gradients = pullback(seeds, ())
    own = {*seeds, *(x for node in nodes for x in node.results)}
    used = dict.fromkeys([*(x for node in nodes for x in node.reads), *gradients])
    closure = [x for x in used if x is not None and x not in own]

    def replay(arriving: Sequence[Tensor], read: Sequence[Tensor]) -> Gradients:
        new: dict[Any, Tensor] = dict(zip([*seeds, *closure], [*arriving, *read], strict=True))
        for node in nodes:
            copy = node.op.emit(node.on(map(new.get, node.inputs)))
            new.update(zip(node.outputs, copy.outputs, strict=True))
        return [new.get(gradient) for gradient in gradients]

    return replay, closure


def custom_gradient(f: Callable[..., tuple[T, Callable[..., object]]]) -> Callable[..., T]:
    """A decorator for a function that returns its result and a function `grad(upstream)`.

    `grad` gives a gradient, or None, for each tensor among the positional arguments. Nothing else gets one.
    """

    @wraps(f)
    def decorated(*args: Any, **kwargs: Any) -> Any:
        args = tree.map_structure(lambda x: tensor(x) if isinstance(x, Variable | np.ndarray) else x, args)
        leaves = tree.flatten(args)
        arguments = [x for x in leaves if isinstance(x, Tensor)]
        result, grad = f(*args, **kwargs)
        results = [primitives.stop_gradient(tensor(y)) for y in tree.flatten(result)]

        def pullback(arriving: Sequence[Tensor], read: Sequence[Tensor]) -> Gradients:
            gradients = tree.flatten(grad(tree.pack_sequence_as(result, arriving)))
            if len(gradients) == len(leaves):
                gradients = [g for g, x in zip(gradients, leaves, strict=True) if isinstance(x, Tensor)]
            if len(gradients) != len(arguments):
                raise ValueError(
                    f"The gradient function of `{f.__name__}` must give one value for each of its {len(arguments)} "
                    f"tensor arguments, but gave {len(gradients)}."
                )
            return [None if g is None else tensor(g, x.dtype) for g, x in zip(gradients, arguments, strict=True)]

        rule, read = (pullback, []) if scope.trace is None else _recorded(scope.trace, pullback, results)
        passed_on = _custom_gradient(
            *results, *arguments, *read, results=len(results), arguments=len(arguments), pullback=rule
        )
        return tree.pack_sequence_as(result, passed_on)

    return decorated
