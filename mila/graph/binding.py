"""`Binding`: how a layer's weights meet the operations of its device."""

from operator import attrgetter
from typing import Any, Generic, TypeVar

from mila.backend.core import Buffer, DeviceContext, Operation, Spec
from mila.backend.core.operation import operations_of
from mila.graph.op import Op
from mila.graph.primitives import as_dtype
from mila.graph.scope import scope
from mila.graph.tensor import Node, Tensor
from mila.graph.variable import Variable, value_of
from mila.introspection.watching import Watched

R = TypeVar("R")


class Binding(Watched, Generic[R]):
    """An op, the class of operation that runs it on one device, and the attributes of `holder` that are its parameters.

    The nodes that it makes carry it, and programs and eager calls build their operations from `operation_class`.
    Parameters go by name, so that a weight which is replaced is followed. None stands for an absent one.
    """

    def __init__(self, holder: object, op: Op, names: tuple[str | None, ...], context: DeviceContext) -> None:
        self.op, self.names, self.context = op, names, context
        self.operation_class = self._registered_class = operations_of(context.device)[op.contract.type]
        self._holder = holder
        self._first_use: Node | None = None
        self._operation: Operation[Any] | None = None

    def __call__(self, *inputs: Tensor | None, **settings: Any) -> R:
        """The op, on these inputs and the parameters."""
        return self.apply(*inputs, *map(value_of, self._parameters()), **settings)

    def apply(self, *inputs: Tensor | None, **settings: Any) -> R:
        """For a layer that reshapes its weights, and so passes them itself."""
        _ = self.operation_class  # A program depends on what its trace has read.
        outputs: R = self.op.apply(inputs, settings, self)
        if self._first_use is None:
            blanks = tuple(None if x is None else Tensor(Spec(tuple(map(int, x.shape)), x.dtype)) for x in inputs)
            self._first_use = Node(self.op, blanks, settings, (), scope.owner, binding=self)
        return outputs

    @property
    def replaced_class(self) -> type[Operation[Any]] | None:
        return None if self.operation_class is self._registered_class else self.operation_class

    @property
    def is_used(self) -> bool:
        return self._first_use is not None

    def operation(self) -> Operation[Any] | None:
        """An operation that lasts, built for the first use and bound to the weights. None where no kernel serves."""
        use = self._first_use
        if use is None or not self.op.has_kernel(use, self.context):
            return None
        if type(self._operation) is not self.operation_class:
            self._operation = self.op.build(use, self.context)
        assert self._operation is not None
        specs = use.specs[len(use.specs) - len(self.names) :]
        self._operation.bind(list(map(self._memory_of, self._parameters(), specs)))
        return self._operation

    def _parameters(self) -> list[Variable | Tensor | None]:
        return [None if name is None else attrgetter(name)(self._holder) for name in self.names]

    def _memory_of(self, parameter: Variable | Tensor | None, spec: Spec | None) -> Buffer | None:
        """A weight's own, or that of its 16-bit copy. What is only computed from weights has memory of its own."""
        if parameter is None or spec is None:
            return None
        if isinstance(parameter, Variable):
            for stored in (parameter, parameter.narrow):
                if stored is not None and stored.spec.dtype == spec.dtype:
                    return stored.buffer_on(self.context).view(spec)
        return as_dtype(value_of(parameter), spec.dtype).buffer_on(self.context).view(spec)
