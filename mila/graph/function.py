"""`jit`: trace a function once for each kind of input, and replay it from then on."""

import functools
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mila import dtypes, tree
from mila.backend.buffer import Spec
from mila.backend.context import DeviceContext
from mila.backend.policy import device, get_context
from mila.graph import passes
from mila.graph.arrays import host_array
from mila.graph.program import Program
from mila.graph.scope import scope, scoped
from mila.graph.tensor import Tensor
from mila.graph.trace import Graph, Trace
from mila.graph.variable import Variable, context_for

CACHED_PROGRAMS = 16
_OUTPUT = object()


@dataclass(eq=False)
class Compiled:
    """A program, how its outputs nest, and what must still hold for it to be right."""

    program: Program
    template: Any
    assumptions: list[tuple[object, str, Any]]

    def is_current(self) -> bool:
        return all(getattr(owner, name) == value for owner, name, value in self.assumptions)

    def pack(self, outputs: list[Any]) -> Any:
        """The function's result, with these values in the places of its tensors."""
        if self.template is _OUTPUT:
            return outputs[0]
        values = iter(outputs)
        return tree.map_structure(lambda leaf: next(values) if leaf is _OUTPUT else leaf, self.template)


def trace(function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Graph, Any]:
    """Calls the function with a stand-in for each `Spec` argument. Gives the graph and how its result nests."""
    recorded = Trace()
    with recorded.active():
        args, kwargs = tree.map_structure(lambda x: recorded.input(x) if isinstance(x, Spec) else x, (args, kwargs))
        result = tree.map_structure(lambda x: x.value if isinstance(x, Variable) else x, function(*args, **kwargs))
    outputs = tuple(leaf for leaf in tree.flatten(result) if isinstance(leaf, Tensor))
    context = context_for([*recorded.stored, *recorded.writes])
    template = tree.map_structure(lambda leaf: _OUTPUT if isinstance(leaf, Tensor) else leaf, result)
    return Graph(recorded, context, tuple(recorded.nodes), outputs, recorded.writes), template


class Function:
    """A function with a bounded cache of programs. It runs on the device of its variables, else on the policy's.

    Arrays and tensors among the arguments are the program's inputs. Any other argument is baked into it.
    """

    def __init__(self, function: Callable[..., Any], context: DeviceContext | None = None) -> None:
        functools.update_wrapper(self, function)
        self._function, self._context = function, context
        self._cache: OrderedDict[Hashable, list[Compiled]] = OrderedDict()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if scope.trace is not None or scope.tapes:
            return self._function(*args, **kwargs)
        compiled, inputs = self.prepare(*args, **kwargs)
        return compiled.pack(compiled.program.run(inputs))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def prepare(self, *args: Any, **kwargs: Any) -> tuple[Compiled, list[Any]]:
        """The program for these arguments, and its inputs. A `Spec` may stand for an array."""
        leaves = [host_array(x) if isinstance(x, np.ndarray | np.generic) else x for x in tree.flatten((args, kwargs))]
        specs = [_spec(leaf) for leaf in leaves]
        context = self._context or get_context()
        kinds = tuple(
            (spec.shape, spec.dtype) if spec else _Baked(leaf) for leaf, spec in zip(leaves, specs, strict=True)
        )
        key = tree.outline((args, kwargs)), kinds, context, context.settings(), passes.switched_off.get()
        inputs = [leaf for leaf, spec in zip(leaves, specs, strict=True) if spec]
        with context.lock:
            variants = self._cache.get(key, [])
            compiled = next((variant for variant in variants if variant.is_current()), None)
            if compiled is None:
                stand_ins = [spec or leaf for leaf, spec in zip(leaves, specs, strict=True)]
                compiled = self._compile(context, *tree.pack_sequence_as((args, kwargs), stand_ins))
                self._cache[key] = [compiled, *variants[:3]]
            self._cache.move_to_end(key)
            if len(self._cache) > CACHED_PROGRAMS:
                self._cache.popitem(last=False)
        return compiled, inputs

    def _compile(self, context: DeviceContext, args: Any, kwargs: Any) -> Compiled:
        with device(context.name), scoped(autocast=None, owner=None):
            graph, template = trace(self._function, args, kwargs)
            assumptions = list(graph.trace.assumptions.values())
            return Compiled(Program(passes.optimize(graph)), template, assumptions)

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (self._function,)


def _spec(leaf: Any) -> Spec | None:
    if isinstance(leaf, np.ndarray):
        return Spec(leaf.shape, dtypes.standardize(leaf.dtype))
    if isinstance(leaf, Tensor):
        return leaf.spec
    return leaf if isinstance(leaf, Spec) else None


class _Baked:
    """A cache key for any other argument: numbers and strings by value, objects by identity."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.key = (type(value), value) if isinstance(value, int | float | str) else id(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Baked) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


def jit(function: Callable[..., Any]) -> Function:
    """Compiles a function of ops, as `fit` does its step.

    Python runs only while it is traced: once for each combination of input shapes and of non-array arguments.
    Changes to variables take effect on every call.
    """
    return Function(function)
