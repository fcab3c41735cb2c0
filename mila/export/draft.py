"""An ONNX graph as plain Python values, which can be compared with another and edited."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mila import dtypes, tree
from mila.graph import Size, Tensor, Trace, Variable

BEGIN, END = "Begin", "End"
"""The types of the steps around a subgraph. The first gives its inputs, and the last reads its outputs."""


class OnnxStep(NamedTuple):
    """An ONNX node, and the layer that it comes from."""

    type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    owner: str


class Port(NamedTuple):
    """An input or output of the graph. The size of a free axis is its name, or None."""

    dtype: str
    shape: tuple[Any, ...]


TURN, GOING = Port("int64", ()), Port("bool", ())
"""The first two inputs of a `Loop`'s body: the number of the turn, and whether to go on."""


class Subgraph(NamedTuple):
    name: str
    checks: bool
    """Whether it requires anything."""


def exported(dtype: str) -> np.dtype[Any]:
    """16-bit floats become float32, which every runtime has kernels for."""
    return dtypes.NUMPY[dtypes.accumulator(dtype)]


def has_size(values: object) -> bool:
    """Whether any number in this nest follows a free axis."""
    return any(isinstance(x, Size) for x in tree.flatten(values))


class Draft:
    """Values are numbered as they are made, so the drafts of one model at two sizes use the same names."""

    def __init__(self, trace: Trace, input_names: Sequence[str]) -> None:
        self.names: dict[Tensor, str] = dict(zip(trace.inputs, input_names, strict=True))
        self.inputs = {name: Port(x.dtype, x.shape) for x, name in self.names.items()}
        self.outputs: dict[str, Port] = {}
        self.steps: list[OnnxStep] = []
        self.constants: dict[str, NDArray[Any]] = {}
        self.integers: dict[str, Sequence[int]] = {}
        """The elements of the constants that were given as integers, which may be stand-in sizes."""
        self.weights: dict[str, Variable] = {}
        self._results: list[str] = []
        self._conditions: list[str] = []
        """Zeros that a run can compute only if what was required holds."""
        self.owner = "the model"
        """The layer that new steps come from."""
        self._count = 0

    def add(self, type: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a step. Its inputs are names, tensors, arrays, int64 numbers or lists, or None for an absent one."""
        return self.add_several(1, type, *inputs, **attributes)[0]

    def add_several(self, outputs: int, type: str, *inputs: Any, **attributes: Any) -> tuple[str, ...]:
        reads = tuple(map(self.name_of, inputs))
        gives = tuple(self._new_name(type) for _ in range(outputs))
        self.steps.append(OnnxStep(type, reads, gives, attributes, self.owner))
        return gives

    def cast(self, x: Any, dtype: str) -> str:
        return self.add("Cast", x, to=exported(dtype))

    def reshape(self, x: Any, shape: Sequence[int]) -> str:
        return self.add("Reshape", x, shape, allowzero=1)

    def floor_divide(self, a: Any, b: Any) -> str:
        """Of integers. ONNX's own division rounds toward zero."""
        return self.add("Div", self.add("Sub", a, self.add("Mod", a, b)), b)

    def name_of(self, x: Any) -> str:
        if x is None or isinstance(x, str):
            return x or ""
        if not isinstance(x, Tensor):
            return self._constant(x)
        if x not in self.names and x.trace is None:
            self.names[x] = self.name_of(x.numpy().astype(exported(x.dtype)))
        elif x not in self.names:
            assert x.variable is not None
            self.names[x] = self._new_name(x.variable.path)
            self.weights[self.names[x]] = x.variable
        return self.names[x]

    def _constant(self, value: NDArray[Any] | int | Sequence[int]) -> str:
        name = self._new_name("constant")
        if isinstance(value, np.ndarray):
            self.constants[name] = value
        else:
            self.constants[name] = np.array(value, "int64")
            self.integers[name] = [value] if isinstance(value, int) else value
        return name

    def _new_name(self, stem: str) -> str:
        """No layer's name has a slash, so this is not the name of an input or output."""
        self._count += 1
        return f"{stem}/{self._count}"

    def require(self, holds: str, what: str) -> None:
        """Makes a run fail unless all of these booleans are true. ONNX can fail only on a bad index."""
        failures = self.add("ReduceSum", self.cast(self.add("Not", holds), "int64"), keepdims=0)
        self._conditions.append(self._new_name(f"requires {what}"))
        self.steps.append(OnnxStep("Gather", (self.name_of([0]), failures), (self._conditions[-1],), {}, self.owner))

    def subgraph(
        self, role: str, takes: Sequence[Port], gives: Sequence[Port], compute: Callable[..., Any]
    ) -> Subgraph:
        """The attribute `role` of a later step: what `compute(*inputs)` adds. It may read all that came before.

        It has one more output, a zero that waits for its conditions.
        """
        outer, self._conditions = self._conditions, []
        begin, *inputs = self.add_several(1 + len(takes), BEGIN, ports=takes)
        outputs = [self.add("Identity", x) for x in (*compute(*inputs), self._zero())]
        checks, self._conditions = bool(self._conditions), outer
        return Subgraph(self.add(END, begin, *outputs, role=role, ports=[*gives, Port("int64", ())]), checks)

    def add_with_subgraphs(self, outputs: int, type: str, *inputs: Any, subgraphs: Sequence[Subgraph]) -> list[str]:
        """Adds a `Loop` or an `If`. What its subgraphs require, a run requires."""
        *results, zeros = self.add_several(outputs + 1, type, *inputs, *(graph.name for graph in subgraphs))
        if any(graph.checks for graph in subgraphs):
            self._conditions.append(self.add("ReduceSum", zeros, keepdims=0))
        return results

    def _zero(self) -> str:
        return reduce(partial(self.add, "Add"), self._conditions or [self.name_of(0)])

    def give(self, names: Sequence[str], outputs: Sequence[Tensor]) -> None:
        self._results = [self.add("Identity", x) for x in outputs]
        self.outputs = {name: Port(x.dtype, x.shape) for name, x in zip(names, outputs, strict=True)}
        self._drop_dead_steps([*self._results, *self._conditions])

    def finish(self) -> None:
        """Names the outputs, and makes them wait for the conditions, which a runtime would drop otherwise."""
        zero = self._zero() if self._conditions else None
        for name, x in zip(self.outputs, self._results, strict=True):
            if zero is not None:
                x = self.add("Reshape", x, self.add("Add", self.add("Shape", x), zero), allowzero=1)
            self.steps.append(OnnxStep("Identity", (x,), (name,), {}, self.owner))
        self._drop_dead_steps(self.outputs)

    def _drop_dead_steps(self, needed: Iterable[str]) -> None:
        live, kept = set(needed), []
        for step in reversed(self.steps):
            if not live.isdisjoint(step.outputs):
                live.update(step.inputs)
                kept.append(step)
        self.steps = kept[::-1]
        self.constants = {name: value for name, value in self.constants.items() if name in live}
        self.weights = {name: value for name, value in self.weights.items() if name in live}
