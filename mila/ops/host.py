"""Host calls: Python that runs in each step, on NumPy arrays."""

import builtins
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from mila import dtypes, tree
from mila.backend.contracts import custom as contracts
from mila.backend.contracts.custom import HostCall, Results
from mila.backend.core import Ints, Spec
from mila.compiler.reads import runs_in_each_step
from mila.graph import Node, Op, Tensor, TensorLike, host_array, public
from mila.graph.op import Gradients
from mila.graph.operators import Operators
from mila.graph.scope import eagerly, scope
from mila.ops.operands import lengths, tensor

__all__ = ["numpy_function", "print"]


class _Host(Op):
    def has_effect(self, node: Node) -> bool:
        return True

    def label(self, node: Node) -> str:
        return f"{self.name}[{node.settings['call'].name}]"


_host = _Host(contracts.numpy_function)


def _call(
    name: str,
    function: Callable[..., Any],
    inputs: Sequence[Tensor],
    results: Results,
    enabled: Tensor | None,
    gradient: Callable[..., Any] | None = None,
) -> list[Tensor]:
    """`function` gives a list, which is checked against `results`."""

    def checked(*arrays: NDArray[Any]) -> list[NDArray[Any]]:
        with eagerly():
            found = function(*arrays)
        if len(found) != len(results):
            raise ValueError(f"`{name}` must return {len(results)} arrays, but returned {len(found)}.")
        return [_conformed(name, value, Spec(*result)) for value, result in zip(found, results, strict=True)]

    # Each call reads a token from the one before, which keeps them in order.
    earlier = [] if scope.trace is None else reversed(scope.trace.nodes)
    previous = next((node.outputs[-1] for node in earlier if node.op is _host), None)
    return list(_host(previous, enabled, *inputs, call=HostCall(name, checked, results, gradient))[:-1])


def _conformed(name: str, value: Any, spec: Spec) -> NDArray[Any]:
    """NumPy widens freely, so any float will do for a float, and any integer that fits for an integer."""
    array = np.asarray(value)
    if array.shape != spec.shape or _kind(array.dtype) != _kind(dtypes.NUMPY[spec.dtype]):
        found = "None" if value is None else f"{array.dtype}{list(array.shape)}"
        raise ValueError(f"`{name}` must return {spec}, but returned {found}. See `outputs` of `numpy_function`.")
    try:
        return host_array(array, spec.dtype)
    except ValueError as error:
        raise ValueError(f"`{name}` must return {spec}. {error}") from None


def _kind(dtype: np.dtype[Any]) -> str:
    return "f" if dtypes.is_float(dtype.name) else dtype.kind.replace("u", "i")


@_host.gradient
def _(dy: Any, y: Any, previous: Tensor | None, enabled: Tensor | None, *inputs: Tensor, call: HostCall) -> Gradients:
    if (gradient := call.gradient) is None:
        raise ValueError(
            f"A gradient is wanted through `numpy_function` of `{call.name}`, which has none. Pass "
            "`gradient=lambda dy, y, *inputs: ...`, or put `ops.stop_gradient` around its inputs or its result."
        )
    name, count = f"the gradient of {call.name}", len(call.results)
    floats = [dtypes.is_float(x.dtype) for x in inputs]

    def pull_back(*arrays: NDArray[Any]) -> list[Any]:
        arriving, outputs, given = arrays[:count], arrays[count : 2 * count], arrays[2 * count :]
        found = gradient(_one_or_all(arriving), _one_or_all(outputs), *given)
        found = list(found) if isinstance(found, list | tuple) else [found]
        if len(found) != len(given) or all(g is None for g in found):
            raise ValueError(f"`{name}` must return an array or None for each of its {len(given)} inputs.")
        return [np.zeros_like(x) if g is None else g for g, x in compress(zip(found, given, strict=True), floats)]

    results = tuple((x.shape, x.dtype) for x in compress(inputs, floats))
    gradients = iter(_call(name, pull_back, (*dy[:-1], *y[:-1], *inputs), results, enabled))
    return [None, None, *(next(gradients) if wanted else None for wanted in floats)]


def _one_or_all(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)


def _is_pair(output: Any) -> bool:
    """Whether it is `(shape, dtype)`, and not a list of two outputs."""
    is_shaped = isinstance(output, list | tuple) and len(output) == 2 and isinstance(output[0], list | tuple)
    return is_shaped and all(size is None or isinstance(size, int | np.integer) for size in output[0])


def _result(output: Any, inputs: Sequence[Tensor]) -> tuple[Ints, str]:
    """The shape and dtype that one of `numpy_function`'s `outputs` stands for."""
    if hasattr(output, "dtype") and not isinstance(output, type):
        output = output.shape, output.dtype
    shape, dtype = output if _is_pair(output) else (None, output)
    if shape is None or None in shape:
        if not inputs or (shape is not None and None in shape[inputs[0].ndim :]):
            raise ValueError(f"`numpy_function` has no first input to complete {output!r}. Give `(shape, dtype)`.")
        first = inputs[0]
        shape = first.shape if shape is None else [first.shape[i] if n is None else n for i, n in enumerate(shape)]
        dtype = first.dtype if dtype is None else dtype
    return lengths(shape), dtypes.standardize(dtype)


@public
def numpy_function(
    function: Callable[..., Any],
    inputs: TensorLike | Sequence[TensorLike],
    outputs: Any = None,
    gradient: Callable[..., Any] | None = None,
) -> Any:
    """Calls `function(*inputs)` on NumPy copies, each time that the step runs. It must not use mila itself.

    `outputs` says what it returns: `(shape, dtype)`, anything with those attributes, or only a dtype for the shape of
    the first input. A size of None is that of the first input's same axis. The default is one array like the first
    input, and a list stands for several or none.

    `gradient(dy, y, *inputs)` also works on arrays, and gives a gradient or None for each input.
    """
    if not callable(function) or not (gradient is None or callable(gradient)):
        raise TypeError(f"`numpy_function` needs functions, but got {function=} and {gradient=}.")
    tensors = [tensor(x) for x in (inputs if isinstance(inputs, list | tuple) else [inputs])]
    several = isinstance(outputs, list | tuple) and not _is_pair(outputs)
    results = tuple(_result(output, tensors) for output in (outputs if several else [outputs]))

    def as_list(*arrays: NDArray[Any]) -> list[Any]:
        found = function(*arrays)
        if not results:
            return []
        return list(found) if several and isinstance(found, list | tuple) else [found]

    runs_in_each_step(function, gradient)
    name = getattr(function, "__name__", None) or repr(function)
    found = _call(name, as_list, tensors, results, scope.condition, gradient)
    return found if several else found[0]


@public
def print(*values: Any, sep: str = " ", file: TextIO | None = None) -> Any:
    """Python's `print`, with the values that tensors have each time that the step runs.

    It returns the tensor among `values`, or a tuple of several. A functional model prints only if it uses that result.
    """
    leaves = tree.flatten(values)
    shown = [x for x in leaves if isinstance(x, Operators)]

    def show(*arrays: NDArray[Any]) -> list[Any]:
        remaining = iter(arrays)
        filled = [next(remaining) if isinstance(x, Operators) else x for x in leaves]
        builtins.print(*tree.pack_sequence_as(values, filled), sep=sep, file=file, flush=True)
        return []

    is_exported = scope.sizes_stand_in
    if not is_exported:
        _call("print", show, [tensor(x) for x in shown], (), scope.condition)
    return _one_or_all(shown) if shown else None
