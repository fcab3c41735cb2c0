"""Finds where in a program a value that is not finite first appears."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mila import dtypes
from mila.compiler.program import Program
from mila.graph import Tensor, elementwise, faults, primitives
from mila.graph.op import View


class Origin(NamedTuple):
    owner: str | None
    """The layer or loss that first gave such a value, or whose gradient did."""
    input: int | None = None
    """The input of the program that held one already."""


def find_origin(program: Program, inputs: Sequence[Any]) -> Origin | None:
    """Runs the program node by node, up to the check that fails or the first change of a variable.

    A model may make NaN and drop it again, so only the values that reach that check count.
    """
    context, origins = program.context, dict[Tensor, Origin]()

    def is_finite(x: Tensor) -> bool:
        if not dtypes.is_float(x.dtype) or not x.size:
            return True
        values = Tensor(x.spec, program.buffer(x))
        nans = elementwise.not_equal(values - values, elementwise.scalar(0, x.dtype))
        return not context.read(primitives.reduce_axes(nans, "max", tuple(range(x.ndim))).buffer_on(context))

    def inherited(tensors: Sequence[Tensor]) -> Origin | None:
        """Where several meet, it is likelier one that has come some way than a gap in the targets."""
        found = [origins[x] for x in tensors if x in origins]
        return min(found, key=lambda origin: origin.owner is None, default=None)

    with context.lock:
        program.load_inputs(inputs)
        origins |= {x: Origin(None, i) for i, x in enumerate(program.graph.trace.inputs) if not is_finite(x)}
        for node in program.graph.nodes:
            if node.op is faults.check:
                if found := inherited(node.reads):
                    return found
            elif program.writes_variable(node):
                return None
            else:
                if not isinstance(node.op, View):
                    program.enqueue_node(node)
                before = inherited(node.reads) or Origin(None)
                origin = Origin(before.owner or node.owner, before.input)
                origins |= {x: origin for x in node.outputs if x is not None and not is_finite(x)}
    return None
