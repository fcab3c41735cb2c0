"""`Op`: something that a node can do. Calling one adds a node to the trace, or runs it at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from mila.backend.core import Buffer, DeviceContext, Operation, Spec
from mila.backend.core.contract import CONTRACTS, Contract, ShapeRule, like
from mila.backend.core.operation import operations_of
from mila.dtypes import HALVES, is_float
from mila.graph import eager, padding, rounding
from mila.graph.scope import scope, scoped
from mila.graph.tensor import Node, Tensor

if TYPE_CHECKING:
    from mila.graph.binding import Binding

Gradients: TypeAlias = Sequence[Tensor | None]
Rule = TypeVar("Rule", bound=Callable[..., Gradients])
Buffers: TypeAlias = Callable[[Any], Any]
"""Gives a tensor's buffer, and None for None."""


class Op:
    """A contract, with kernels on the devices that registered some, and perhaps a composite body and a gradient rule.

    Inputs are positional and are tensors or None. Settings are keywords and are hashable.
    """

    pointwise = False
    """Each element of its output depends on the same element of its inputs, which broadcast."""
    matrixwise = False
    """Its inputs are stacks of matrices, with the same leading axes, along which it keeps them apart."""
    is_view = False
    makes_versions = False
    """Each output is only ever the next version of one variable, and no tape sees it."""
    dissolves = False
    """In a program its body stands in for it, although it has an operation, so that it can join its neighbours."""
    pull_back: Callable[[Node, list[Any], list[bool], Any], Gradients] | None = None
    """In the place of a rule, takes the node, its outputs' gradients, which inputs' are wanted, and the context."""
    peel: Callable[[Tensor, Node], tuple[Tensor, Node]] | None = None
    """For an op that ends in an activation. Gives the gradient ahead of that, and a node without it to go on with."""

    def __init__(
        self, contract: Contract, body: Callable[..., Any] | None = None, *, moves: bool = False, name: str = ""
    ) -> None:
        self.contract = contract
        self.name = name or contract.type
        self.body = body
        self.rule: Callable[..., Gradients] | None = None
        self._is_never_shared = contract.pauses or (body is not None and contract.type not in CONTRACTS)
        self.moves = moves
        """It only moves or converts values, so a float32 gradient passes through its 16-bit output unrounded."""

    def gradient(self, rule: Rule) -> Rule:
        """Sets the rule `(dy, y, *inputs, **settings)`, which gives one gradient or None for each input.

        With several outputs, `dy` and `y` are tuples. The differentiator sums over broadcast axes.
        """
        self.rule = rule
        return rule

    @property
    def differentiable(self) -> bool:
        return self.rule is not None or self.body is not None or self.pull_back is not None

    def __call__(self, *inputs: Tensor | None, **settings: Any) -> Any:
        return self.apply(inputs, settings)

    def apply(self, inputs: tuple[Any, ...], settings: dict[str, Any], binding: Binding[Any] | None = None) -> Any:
        try:
            specs = self.contract.infer(*[None if x is None else x.spec for x in inputs], **settings)
        except ValueError as error:
            raise ValueError(f"{scope.owner or self.name}: {error}") from None
        if isinstance(specs, tuple):
            outputs = tuple(None if spec is None else Tensor(spec) for spec in specs)
            return self.emit(Node(self, inputs, settings, outputs, binding=binding)).outputs
        return self.emit(Node(self, inputs, settings, (Tensor(specs),), binding=binding)).outputs[0]

    def emit(self, node: Node) -> Node:
        """Adds a new node to the trace and the tapes. Without a trace, it runs now."""
        inputs = node.inputs
        trace, tapes = scope.trace, scope.tapes
        node.owner, node.tapes = scope.owner, tapes and tuple([tape.label for tape in tapes])
        node.site, is_followed = scope.site, False
        for x in inputs:
            if x is not None:
                is_followed = is_followed or x.padding is not None or x.unrounded is not None
                if x.trace is not trace and x.trace is not None and not (trace and x.trace in trace.lineage):
                    raise x.trace.ended()
        if trace is None:
            self.run(node)
        else:
            trace.add(node)
        for tape in tapes:
            tape.nodes.append(node)
        for observe in scope.observers:
            observe(node)
        if self.moves and len(inputs) == 1:
            x, y = inputs[0], node.outputs[0]
            if (x.activation or x.ledger) and is_float(y.dtype):
                y.activation, y.ledger = x.activation and x.activation.after(self.name), x.ledger
        if is_followed:
            padding.follow(node)
            rounding.follow(node)
        return node

    def has_effect(self, node: Node) -> bool:
        """Whether it does more than give results. Then it runs in every step, even if nothing reads those."""
        return False

    def can_repeat(self, node: Node) -> bool:
        """Whether this rank may run it once more, to have its results again."""
        return not self.has_effect(node)

    def is_indispensable(self, node: Node) -> bool:
        """A backward node relies on its forward node to check their ids."""
        return self.has_effect(node) or (node.training and self.contract.checks)

    def label(self, node: Node) -> str:
        return self.name

    def operation_class(self, node: Node, context: DeviceContext) -> type[Operation[Any]] | None:
        """That of the node's binding. On another device, or without a binding, the registered one."""
        if node.binding is not None and node.binding.context.device == context.device:
            return node.binding.operation_class
        return operations_of(context.device).get(self.contract.type)

    def has_kernel(self, node: Node, context: DeviceContext) -> bool:
        """Whether the device runs this node as one operation. Otherwise the body stands in for it."""
        if self.body is None:
            return True
        cls = self.operation_class(node, context)
        is_ordinary = all(x.dtype != "float64" and x.size for x in node.reads)
        return cls is not None and is_ordinary and cls.supports(context, *node.specs, **node.settings)

    def build(self, node: Node, context: DeviceContext) -> Operation[Any]:
        """A new operation, which serves this node alone."""
        cls = self.operation_class(node, context)
        assert cls is not None
        operation = cls(context, training=node.training, owner=node.owner)
        operation.build(*node.specs, **node.settings)
        return operation

    def build_for_training(self, node: Node, context: DeviceContext) -> Operation[Any]:
        """`build`, which also makes results of what the operation saves for `backward`."""
        node.training = True
        operation = self.build(node, context)
        node.saved = tuple(Tensor(like(buffer)) for buffer in operation.saved_state)
        return operation

    def enqueue(self, node: Node, operation: Operation[Any], buffers: Buffers) -> None:
        outputs, inputs = targets(node, buffers), [buffers(x) for x in node.inputs]
        for output, slot in zip(outputs, self.updated_slots(node), strict=False):
            if output is not None and slot is not None and output.address != inputs[slot].address:
                operation.context.copy(output, inputs[slot])
        passed = len(inputs) - len(self.contract.parameters)
        operation.bind(inputs[passed:])
        operation.place_saved([buffers(x) for x in node.saved])
        if any(output is not None and output.size for output in outputs):
            operation.forward(*outputs, *inputs[:passed])

    def updated_slots(self, node: Node) -> Sequence[int | None]:
        """For each output, the input whose values it starts from."""
        return self.contract.updates(len(node.inputs)) if self.contract.updates else []

    def overwritable(self, node: Node, index: int) -> list[Tensor]:
        """The tensors whose memory output `index` may take, if this node is their last reader."""
        if self.contract.overwrites and not index:
            return only_read_once(node, [node.inputs[self.contract.inputs.index(self.contract.overwrites)]])
        if self.contract.updates:
            return only_read_once(node, [node.inputs[self.contract.updates(len(node.inputs))[index]]])
        # Over a 16-bit addend cuBLASLt rounds the product, and then the sum, so the bits would depend on the plan.
        return [x for x in only_read_once(node, node.addends[index : index + 1]) if x.dtype not in HALVES]

    def absorbs(self, extra: str, node: Node, context: DeviceContext) -> bool:
        cls = self.operation_class(node, context)
        return cls is None or cls.absorbs(extra, context, *node.specs, **node.settings)

    def accumulates(self, node: Node, index: int, context: DeviceContext) -> bool:
        return "out" in self.contract.accumulates

    def run(self, node: Node) -> None:
        """Gives the outputs of an eager node their values."""
        if prepared := eager.prepared(node, trains=self.contract.has_backward and bool(scope.tapes)):
            prepared.run(node)
            return
        with scoped(tapes=()):
            for output, value in zip(node.outputs, self.expand(node.inputs, node.settings), strict=True):
                if output is not None:
                    output.share(value)

    def signature(self, node: Node) -> Hashable:
        """Equal for nodes that one operation can serve in turn. None if this one needs its own, or has none."""
        if self._is_never_shared or (node.binding and node.replaced_class):
            return None
        kinds = [None if x is None else (x.shape, x.dtype) for x in node.inputs]
        return self, self.contract.checks and node.owner, *kinds, *node.settings.items()

    def expand(self, inputs: Sequence[Tensor | None], settings: dict[str, Any]) -> tuple[Any, ...]:
        assert self.body is not None
        result = self.body(*inputs, **settings)
        return result if isinstance(result, tuple) else (result,)

    def __repr__(self) -> str:
        return f"<Op {self.name}>"


class Single(Op):
    """An op with one output."""

    if TYPE_CHECKING:

        def __call__(self, *inputs: Tensor | None, **settings: Any) -> Tensor: ...


class View(Single):
    """An op whose output is its input's memory."""

    is_view = True

    def run(self, node: Node) -> None:
        node.outputs[0].share(node.inputs[0])


def base_of(x: Tensor) -> Tensor:
    """The tensor whose memory it is."""
    while x.node is not None and isinstance(x.node.op, View):
        x = x.node.inputs[0]
    return x


def origins_of(x: Tensor) -> list[Tensor]:
    """`x`, and the tensors that it was cast or rearranged from, latest first."""
    origins = [x]
    while (node := origins[-1].node) and node.op.moves and len(node.inputs) == 1:
        origins.append(node.inputs[0])
    return origins


def targets(node: Node, buffers: Buffers) -> list[Buffer | None]:
    """The buffers of a node's outputs, with their addends."""
    outputs = [buffers(output) for output in node.outputs]
    for index, addend in enumerate(node.addends):
        if addend is not None:
            outputs[index] = outputs[index].adding(buffers(addend))
    return outputs


def only_read_once(node: Node, candidates: Sequence[Tensor | None]) -> list[Tensor]:
    if node.read_counts is None:
        node.read_counts = Counter(map(id, node.reads))
    return [x for x in candidates if x is not None and node.read_counts[id(x)] == 1]


def fused(contract: Contract) -> Callable[[Callable[..., Tensor]], Single]:
    """Declares an op with kernels. The body is its definition, its fallback and the oracle for those kernels."""
    return lambda body: Single(contract, body)


def fused_with_several_outputs(contract: Contract) -> Callable[[Callable[..., tuple[Any, ...]]], Op]:
    return lambda body: Op(contract, body)


def composite(shape: ShapeRule) -> Callable[[Callable[..., Tensor]], Single]:
    """Declares an op without kernels that stays one node until it is differentiated, for a rule or a pattern."""
    return lambda body: Single(Contract(shape), body, name=body.__name__.lstrip("_"))


def same_as_input(x: Spec, *_: Spec | None, **__: Any) -> Spec:
    return like(x)
