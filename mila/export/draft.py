"""An ONNX graph as plain Python values, which can be compared with another and edited."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mila import dtypes, tree
from mila.graph import Size, Tensor, Trace, Variable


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


def exported(dtype: str) -> np.dtype[Any]:
    """16-bit floats become float32, which every runtime has kernels for."""
    return dtypes.NUMPY[dtypes.accumulator(dtype)]


def has_size(values: object) -> bool:
    """Whether any number in this nest follows a free axis."""
    return any(isinstance(x, Size) for x in tree.flatten(values))


class Draft:
    """Values are numbered as they are made, so the drafts of one model at two sizes use the same names."""

    def __init__(self, trace: Trace, input_names: Sequence[str]) -> None:
        self.trace = trace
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
        self.owner = "the model"
        self._count = 0

    def add(self, type: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a step. Its inputs are names, tensors, arrays, int64 numbers or lists, or None for an absent one."""
        return self.add_several(1, type, *inputs, **attributes)[0]

    def add_several(self, outputs: int, type: str, *inputs: Any, **attributes: Any) -> tuple[str, ...]:
        reads, gives = tuple(map(self.name_of, inputs)), tuple(self._new_name(type) for _ in range(outputs))
        self.steps.append(OnnxStep(type, reads, gives, attributes, self.owner))
        return gives

    def cast(self, x: Any, dtype: str) -> str:
        return self.add("Cast", x, to=exported(dtype))

    def reshape(self, x: Any, shape: Sequence[int]) -> str:
        return self.add("Reshape", x, shape, allowzero=1)

    def name_of(self, x: Any) -> str:
        if x is None or isinstance(x, str):
            return x or ""
        if not isinstance(x, Tensor):
            name = self._new_name("constant")
            self.constants[name] = x if isinstance(x, np.ndarray) else np.array(x, "int64")
            if not isinstance(x, np.ndarray):
                self.integers[name] = [x] if isinstance(x, int) else x
            return name
        if x not in self.names and x.trace is None:
            self.names[x] = self.name_of(x.numpy().astype(exported(x.dtype)))
        elif x not in self.names:
            assert x.variable is not None
            self.names[x] = self._new_name(x.variable.path)
            self.weights[self.names[x]] = x.variable
        return self.names[x]

    def _new_name(self, stem: str) -> str:
        """No layer's name has a slash, so this is not the name of an input or output."""
        self._count += 1
        return f"{stem}/{self._count}"

    def require(self, holds: str, what: str) -> None:
        """Makes a run fail unless all of these booleans are true. ONNX can fail only on a bad index."""
        failures = self.add("ReduceSum", self.cast(self.add("Not", holds), "int64"), keepdims=0)
        self._conditions.append(self._new_name(f"requires {what}"))
        self.steps.append(OnnxStep("Gather", (self.name_of([0]), failures), (self._conditions[-1],), {}, self.owner))

    def give(self, names: Sequence[str], outputs: Sequence[Tensor]) -> None:
        self._results = [self.add("Identity", x) for x in outputs]
        self.outputs = {name: Port(x.dtype, x.shape) for name, x in zip(names, outputs, strict=True)}
        self._drop_dead_steps([*self._results, *self._conditions])

    def finish(self) -> None:
        """Names the outputs, and makes them wait for the conditions, which a runtime would drop otherwise."""
        zero = reduce(partial(self.add, "Add"), self._conditions) if self._conditions else None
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
