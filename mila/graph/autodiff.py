"""The differentiator: one backward walk over recorded nodes, whose rules call ops, eagerly or into a trace."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mila import dtypes
from mila.backend.core import DeviceContext
from mila.graph import primitives
from mila.graph.backward import backward
from mila.graph.op import Gradients
from mila.graph.scope import Tape, is_recorded, scope, scoped
from mila.graph.sites import Site
from mila.graph.slices import SliceGradients
from mila.graph.tensor import Node, Tensor

_BACKWARD = Site(is_backward=True)


def dependents(nodes: Sequence[Node], sources: Sequence[Tensor]) -> set[Tensor]:
    """The float tensors that vary with the sources."""
    reached = {source for source in sources if dtypes.is_float(source.dtype)}
    for node in nodes:
        if node.op.differentiable and not reached.isdisjoint(node.inputs):
            reached.update(x for x in node.outputs if x is not None and dtypes.is_float(x.dtype))
    return reached


def feeding(nodes: Sequence[Node], targets: Iterable[Tensor]) -> dict[Tensor, None]:
    """The tensors that the targets' gradients can reach."""
    reached = dict.fromkeys(targets)
    for node in reversed(nodes):
        if node.op.differentiable and any(x in reached and dtypes.is_float(x.dtype) for x in node.outputs):
            reached.update(dict.fromkeys(node.reads))
    return reached


def differentiate(
    nodes: Sequence[Node],
    targets: Sequence[Tensor],
    seeds: Gradients,
    sources: Sequence[Tensor],
    context: DeviceContext | None = None,
) -> Gradients:
    """The gradient of `sum(target * seed)` for each source. It may be wider than its source.

    `context` is the device of traced nodes. Eager nodes know whether a kernel ran them.
    """
    varying, kept = dependents(nodes, sources), set(sources)
    gradients: dict[Tensor, Tensor] = {}
    slices = SliceGradients(nodes, kept)

    def accumulate(tensor: Tensor | None, gradient: Tensor | None) -> None:
        if tensor is not None and gradient is not None and tensor in varying:
            gradient = _sum_to(gradient, tensor.shape)
            gradients[tensor] = gradients[tensor] + gradient if tensor in gradients else gradient

    with scoped(autocast=None, owner=scope.owner, site=_BACKWARD):
        for target, seed in zip(targets, seeds, strict=True):
            accumulate(target, seed)
        for node in reversed(nodes):
            for x in node.outputs if slices.are_waiting else ():
                accumulate(x, slices.release(x))
            arriving = [gradients.get(x) if x in kept else gradients.pop(x, None) for x in node.outputs]
            wanted = [x in varying for x in node.inputs]
            if any(wanted) and node.op.differentiable and any(dy is not None for dy in arriving):
                scope.owner, scope.site = node.owner, Site(node.site.places, is_backward=True)
                if node.op is primitives.window and (dy := arriving[0]) is not None:
                    found: Gradients = [slices.hold(node, dy)]
                else:
                    found = _pull_back(node, arriving, wanted, context)
                for x, gradient in zip(node.inputs, found, strict=True):
                    accumulate(x, gradient)
        for source in sources:
            accumulate(source, slices.release(source))
    return [gradients.get(source) for source in sources]


def _pull_back(node: Node, arriving: list[Any], wanted: list[bool], context: DeviceContext | None) -> Gradients:
    op = node.op
    if not op.moves:
        arriving = [
            dy if dy is None else primitives.as_dtype(dy, y.dtype) for dy, y in zip(arriving, node.outputs, strict=True)
        ]
    if op.pull_back is not None:
        return op.pull_back(node, arriving, wanted, context)
    if op.rule is not None:
        if len(arriving) == 1:
            return op.rule(arriving[0], node.outputs[0], *node.inputs, **node.settings)
        filled = [
            primitives.zeros(y.shape, y.dtype) if dy is None else dy
            for dy, y in zip(arriving, node.outputs, strict=True)
        ]
        return op.rule(tuple(filled), node.outputs, *node.inputs, **node.settings)
    if not is_recorded() and _saves_for_backward(node, context):
        if op.peel and context and not node.replaced_class:
            arriving[0], node = op.peel(arriving[0], node)
        return backward.of(node, arriving, wanted)
    # In a program, the two runs of the body are merged as common subexpressions.
    return through(lambda *inputs: op.expand(inputs, node.settings), node.inputs, arriving, wanted, context)


def _saves_for_backward(node: Node, context: DeviceContext | None) -> bool:
    """An eager node did so if a kernel ran it. A traced one is made to now, if a kernel can."""
    if (
        context is not None
        and not node.training
        and node.op.contract.has_backward
        and node.op.has_kernel(node, context)
    ):
        node.op.build_for_training(node, context)
        for x in node.saved:
            x.trace, x.node = node.results[0].trace, node
    return node.training


def through(
    function: Callable[..., Sequence[Tensor]],
    given: Sequence[Any],
    arriving: Gradients,
    wanted: Sequence[bool],
    context: DeviceContext | None,
) -> Gradients:
    """Runs a function of ops, and pulls the gradients of its outputs back to the inputs for which they are wanted."""
    inputs = [primitives.reshape(x, shape=x.shape) if want else x for x, want in zip(given, wanted, strict=True)]
    tape = Tape()
    with scoped(tapes=(*scope.tapes, tape)):
        outputs = function(*inputs)
    sources = [x for x, want in zip(inputs, wanted, strict=True) if want]
    found = iter(differentiate(tape.nodes, outputs, arriving, sources, context))
    return [next(found) if want else None for want in wanted]


def _sum_to(gradient: Tensor, shape: tuple[int, ...]) -> Tensor:
    if gradient.shape == shape:
        return gradient
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, length in enumerate(padded) if length == 1)
    return primitives.as_shape(primitives.reduce_axes(gradient, "sum", axes), shape)
