"""`GradientTape`, the one way to ask for gradients."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any, Self

from numpy.typing import ArrayLike

from mila import dtypes, tree
from mila.backend.core import DeviceContext, Spec
from mila.backend.core.contract import Contract
from mila.graph import autodiff, elementwise, primitives
from mila.graph.op import Op
from mila.graph.operators import PUBLIC_OPS
from mila.graph.scope import Tape, require_unrolled, scope, scoped
from mila.graph.tensor import Node, Tensor
from mila.graph.variable import Variable
from mila.tree import Nested


def _one_for_each_source(*inputs: Spec, targets: int, tape: object, rows: int | None) -> tuple[Spec, ...]:
    return tuple(Spec(x.shape if rows is None else (rows, *x.shape), x.dtype) for x in inputs[2 * targets :])


class _Request(Op):
    """Inputs: targets, their seeds, sources. A pass answers it once the patterns have seen the forward nodes.

    With `rows`, it gives so many rows of a Jacobian. The seed then says for each element of the target whose row it is.
    """

    @property
    def differentiable(self) -> bool:
        return True


request = _Request(Contract(_one_for_each_source), name="gradients")


def answer(
    nodes: Sequence[Node], inputs: Sequence[Tensor], targets: int, rows: int | None, context: DeviceContext | None
) -> list[Tensor]:
    """The outputs of a `request`, from the nodes on its tape."""
    sources = inputs[2 * targets :]
    if rows is not None:
        target, numbers = inputs[:2]

        def row(number: Tensor) -> list[Tensor]:
            seed = primitives.as_dtype(numbers == number, target.dtype)
            return answer(nodes, (target, seed, *sources), 1, None, context)

        return list(PUBLIC_OPS["map"](row, elementwise.index(shape=(rows,))))
    found = autodiff.differentiate(nodes, inputs[:targets], inputs[targets : 2 * targets], sources, context)
    return [
        primitives.zeros(source.shape, source.dtype)
        if gradient is None
        else primitives.as_dtype(gradient, source.dtype)
        for gradient, source in zip(found, sources, strict=True)
    ]


class GradientTape:
    """Records the ops in a `with` block, and differentiates them. It works eagerly and in traced functions.

        with mila.GradientTape() as tape:
            loss = loss_function(y, model(x, training=True))
        gradients = tape.gradient(loss, model.trainable_weights)

    Tapes nest, for higher derivatives. Unless `persistent`, `gradient` can be called once. A persistent tape also
    records the gradients that are taken inside its own block.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent = persistent
        self._watches_all = watch_accessed_variables
        self._watched: set[Variable | Tensor] = set()
        self._tape: Tape | None = Tape()
        self._trace = scope.trace

    def __enter__(self) -> Self:
        scope.tapes = (*scope.tapes, self._unspent())
        self._entered, self._trace = self._tape, scope.trace
        return self

    def __exit__(self, *_: object) -> None:
        scope.tapes = tuple(tape for tape in scope.tapes if tape is not self._entered)
        self._entered = None

    def watch(self, tensor: Nested[Variable | Tensor]) -> None:
        """Asks for gradients of variables that are not watched by default. Tensors need no watching."""
        for leaf in tree.flatten(tensor):
            self._watched.add(_checked_source(leaf))

    def gradient(
        self,
        target: Nested[Variable | Tensor],
        sources: Nested[Variable | Tensor],
        output_gradients: Nested[Tensor | ArrayLike | None] = None,
        unconnected_gradients: str = "none",
    ) -> Any:
        """The gradient of the sum of `target` for each source, or None or zeros where it has no effect."""

        def seeds(targets: list[Tensor]) -> list[Tensor]:
            given = [None] * len(targets) if output_gradients is None else tree.flatten(output_gradients)
            return [_seed(x, seed) for x, seed in zip(targets, given, strict=True)]

        return self._derivatives(target, sources, seeds, None, unconnected_gradients)

    def jacobian(self, target: Tensor, sources: Nested[Variable | Tensor], unconnected_gradients: str = "none") -> Any:
        """For each source, the derivatives of all of `target`, in the shape `(*target.shape, *source.shape)`."""
        shape = _checked_target(target).shape
        numbers = elementwise.index(shape=shape)
        found = self._derivatives(target, sources, lambda _: [numbers], math.prod(shape), unconnected_gradients)
        return tree.map_structure(lambda rows: None if rows is None else rows.reshape(shape + rows.shape[1:]), found)

    def batch_jacobian(self, target: Tensor, source: Variable | Tensor, unconnected_gradients: str = "none") -> Any:
        """The Jacobian of each row of `target` by its own row of `source`. No row may depend on another one.

        Its shape is `(*target.shape, *source.shape[1:])`.
        """
        shape, source_shape = _checked_target(target).shape, _checked_source(source).shape
        if not shape or shape[:1] != source_shape[:1]:
            raise ValueError(f"`batch_jacobian` needs equally many rows, but got shapes {shape} and {source_shape}.")
        numbers = elementwise.broadcast(elementwise.index(shape=shape[1:]), shape=shape)
        rows = self._derivatives(target, source, lambda _: [numbers], math.prod(shape[1:]), unconnected_gradients)
        return None if rows is None else rows.swapaxes(0, 1).reshape(shape + source_shape[1:])

    def _derivatives(
        self,
        target: Any,
        sources: Any,
        seeds: Callable[[list[Tensor]], list[Tensor]],
        rows: int | None,
        unconnected: str,
    ) -> Any:
        if unconnected not in ("none", "zero"):
            raise ValueError(f"`unconnected_gradients` must be 'none' or 'zero', but got {unconnected!r}.")
        if scope.trace is not self._trace:
            require_unrolled("asks a tape from outside its loop or branch")
        tape, flat_sources = self._unspent(), [_checked_source(source) for source in tree.flatten(sources)]
        self._tape = tape if self._persistent else None
        recording = tuple(other for other in scope.tapes if other is not tape or self._persistent)
        with scoped(tapes=recording, autocast=None):
            targets = [PUBLIC_OPS["convert_to_tensor"](leaf) for leaf in tree.flatten(target)]
            given, versions = seeds(targets), self._versions(tape, targets, flat_sources)
            connected = list(dict.fromkeys(x for group in versions for x in group))
            inputs = (*targets, *given, *connected)
            if scope.trace is None:
                found = answer(list(tape.nodes), inputs, len(targets), rows, None)
            else:
                found = request(*inputs, targets=len(targets), tape=tape.label, rows=rows)
            by_version = dict(zip(connected, found, strict=True))
            gradients = [reduce(add, map(by_version.__getitem__, group)) if group else None for group in versions]
            if unconnected == "zero":
                zeros = (primitives.zeros(x.shape if rows is None else (rows, *x.shape), x.dtype) for x in flat_sources)
                gradients = [zero if g is None else g for g, zero in zip(gradients, zeros, strict=True)]
        return tree.pack_sequence_as(sources, gradients)

    def _versions(self, tape: Tape, targets: list[Tensor], sources: list[Variable | Tensor]) -> list[list[Tensor]]:
        """For each source, the tensors that stand for it and that the targets depend on."""
        versions: defaultdict[Any, list[Tensor]] = defaultdict(list)
        for tensor in autodiff.feeding(tape.nodes, targets):
            if dtypes.is_float(tensor.dtype):
                versions[tensor].append(tensor)
                is_trainable = tensor.variable is not None and tensor.variable.trainable
                if tensor.variable in self._watched or (self._watches_all and is_trainable):
                    versions[tensor.variable].append(tensor)
        return [versions[source] for source in sources]

    def _unspent(self) -> Tape:
        if self._tape is None:
            raise RuntimeError("This tape has given its gradients. To ask again, make it with `persistent=True`.")
        return self._tape


def _checked_source(source: Any) -> Variable | Tensor:
    if not isinstance(source, Variable | Tensor):
        raise TypeError(
            f"GradientTape differentiates with respect to tensors and variables, but got {type(source).__name__}. "
            "Convert it with `ops.convert_to_tensor` before the `with` block."
        )
    return source


def _checked_target(target: Any) -> Variable | Tensor:
    if not isinstance(target, Variable | Tensor) or not target.size:
        raise TypeError(f"A Jacobian needs one tensor with elements as its target, but got {repr(target)[:80]}.")
    return target


def _seed(target: Tensor, given: Any) -> Tensor:
    seed = PUBLIC_OPS["convert_to_tensor"](1 if given is None else given, target.dtype)
    return seed if seed.shape == target.shape else elementwise.broadcast(seed, shape=target.shape)
