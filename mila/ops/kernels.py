"""`custom_op`: a user's function of ops, with their own kernels for it."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from mila import dtypes, registry, tree
from mila.backend.contracts import custom as contracts
from mila.backend.contracts.custom import KERNELS, CustomCall
from mila.backend.core import DeviceContext, Operation
from mila.graph import Node, Op, Tensor, Trace, public
from mila.graph.eager import context_of
from mila.graph.op import Buffers, Gradients
from mila.graph.operators import Symbolic
from mila.graph.scope import eagerly, scoped
from mila.introspection.watching import Watched
from mila.ops.operands import tensor

Rule = TypeVar("Rule", bound=Callable[..., Any])
_TOLERANCES = {"bfloat16": 2e-2, "float16": 2e-3, "float32": 1e-5}


class _Custom(Op):
    def has_kernel(self, node: Node, context: DeviceContext) -> bool:
        return all(y.size for y in node.outputs) and super().has_kernel(node, context)

    def signature(self, node: Node) -> None:
        """A kernel on the CPU gets arrays, which cannot be pointed at other memory."""

    def label(self, node: Node) -> str:
        return str(node.settings["call"].name)


class _Checked(_Custom):
    """Clears its outputs first. Fresh memory may hold the right values from an earlier call."""

    def enqueue(self, node: Node, operation: Operation[Any], buffers: Buffers) -> None:
        for output in node.outputs:
            operation.context.clear(buffers(output))
        super().enqueue(node, operation, buffers)


def _body(*inputs: Tensor, call: CustomCall) -> tuple[Tensor, ...]:
    return tuple(map(tensor, tree.flatten(call.body(*inputs, **dict(call.settings)))))


_without_rule = _Custom(contracts.custom_op, _body)
_with_rule = _Custom(contracts.custom_op, _body)
_checked = _Checked(contracts.custom_op, _body)


@_with_rule.gradient
def _(dy: Any, y: Any, *inputs: Tensor, call: CustomCall) -> Gradients:
    assert call.rule is not None
    found = call.rule(dy, y, *inputs, **dict(call.settings))
    gradients = [g if g is None else tensor(g) for g in (found if isinstance(found, list | tuple) else [found])]
    fits = (g is None or _broadcasts(x.shape, g.shape) for g, x in zip(gradients, inputs, strict=False))
    if found is None or len(gradients) != len(inputs) or not all(fits):
        raise ValueError(
            f"The gradient rule of `{call.name}` must give a tensor or None for each of the inputs "
            f"{[x.spec for x in inputs]}, but gave {[g if g is None else g.spec for g in gradients]}."
        )
    return gradients


def _broadcasts(shape: Sequence[int], to: Sequence[int]) -> bool:
    return len(shape) <= len(to) and all(a in (1, b) for a, b in zip(reversed(shape), reversed(to), strict=False))


class _Definition(Watched):
    """Its attributes are watched, so a program that used it is traced again once it has another kernel or rule."""

    def __init__(self, body: Callable[..., Any]) -> None:
        self.name, self.body, self.signature = body.__name__, body, inspect.signature(body)
        self.rule: Callable[..., Any] | None = None
        self.kernels: dict[str, Any] = {}

    def kernel(self, device: str, /, *args: Any, **options: Any) -> None:
        if device not in KERNELS:
            raise ValueError(f"`{self.name}.kernel` needs one of the devices {list(KERNELS)}, but got {device!r}.")
        self.kernels = self.kernels | {device: KERNELS[device](*args, **options)}

    def gradient(self, rule: Rule) -> Rule:
        self.rule = rule
        return rule

    def check(self, /, *args: Any, tolerance: float | None = None, **kwargs: Any) -> None:
        with eagerly():
            node, _ = self._node(*self.split(args, kwargs))
            node.op = _checked
            context = context_of(node.reads)
            if not node.op.has_kernel(node, context):
                raise ValueError(f"`{self.name}` has no kernel for {node.specs} on {context.name}, so its body runs.")
            pairs = zip(node.op.emit(node).outputs, node.op.expand(node.inputs, node.settings), strict=True)
            for index, (found, expected) in enumerate(pairs):
                relative = _TOLERANCES.get(expected.dtype, 0) if tolerance is None else tolerance
                _compare(found, expected, relative, f"Output {index} of the {context.device} kernel of `{self.name}`")

    def split(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The inputs, and the settings: the parameters that have a default or follow a `*`."""
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        inputs, settings = [], {}
        for name, value in bound.arguments.items():
            parameter = self.signature.parameters[name]
            if parameter.kind is parameter.VAR_POSITIONAL:
                inputs += value
            elif parameter.default is parameter.empty and parameter.kind is not parameter.KEYWORD_ONLY:
                inputs.append(value)
            else:
                settings[name] = value.item() if isinstance(value, np.generic) else value
        return inputs, settings

    def apply(self, inputs: Sequence[Any], settings: dict[str, Any]) -> Any:
        node, traced = self._node(inputs, settings)
        for output, stand_in in zip(node.op.emit(node).outputs, tree.flatten(traced), strict=True):
            output.padding = stand_in.padding
        return tree.pack_sequence_as(traced, node.outputs)

    def _node(self, inputs: Sequence[Any], settings: dict[str, Any]) -> tuple[Node, Any]:
        """A node that is yet to be emitted, and what the body gives for stand-ins."""
        for name, value in settings.items():
            if not isinstance(value, int | float):
                raise TypeError(
                    f"`{self.name}` passes its setting `{name}` to kernels as a number, but got {value!r:.60}. "
                    "A tensor needs a positional parameter without a default."
                )
        tensors = tuple(map(tensor, inputs))
        traced = self._trace(tensors, settings)
        results = tuple((y.shape, y.dtype) for y in tree.flatten(traced))
        kernels = tuple(self.kernels.items())
        call = CustomCall(self.name, self.body, self.rule, kernels, tuple(settings.items()), results)
        op = _without_rule if self.rule is None else _with_rule
        return Node(op, tensors, {"call": call}, tuple(map(Tensor, call.outputs))), traced

    def _trace(self, inputs: Sequence[Tensor], settings: dict[str, Any]) -> Any:
        trace = Trace()
        for x in inputs:
            trace.input(x.spec).padding = x.padding
        with trace.active(), scoped(observers=()):
            traced = tree.map_structure(tensor, self.body(*trace.inputs, **settings))
        if variables := [*trace.stored, *trace.writes]:
            raise ValueError(
                f"`{self.name}` uses the variable '{variables[0].path}', which its kernels could not see. Pass weights "
                "and random numbers as inputs."
            )
        return traced


def _compare(found: Tensor, expected: Tensor, relative: float, who: str) -> None:
    ours, theirs = found.numpy(), expected.numpy()
    if dtypes.is_float(expected.dtype):
        ours, theirs = ours.astype("float64"), theirs.astype("float64")
        largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, 0, relative * largest, err_msg=f"{who} differs from the body's.")
    else:
        np.testing.assert_array_equal(ours, theirs, f"{who} differs from the body's.")


@public
def custom_call(op: Callable[..., Any], xs: Sequence[Any], settings: dict[str, Any]) -> Any:
    """The step by which a functional model holds a user's op."""
    if registry.is_own(op):
        raise ValueError(f"Expected a `custom_op`, but got mila's own {op!r}.")
    return op(*xs, **settings)


class CustomOp(Protocol):
    """A function, so that it is saved, pickled and copied by its name as any other is."""

    def __call__(self, *inputs: Any, **settings: Any) -> Any: ...
    def kernel(self, device: str, /, *args: Any, **options: Any) -> None: ...
    def gradient(self, rule: Rule) -> Rule: ...
    def check(self, /, *inputs: Any, tolerance: float | None = None, **settings: Any) -> None: ...


def custom_op(body: Callable[..., Any]) -> CustomOp:
    """A decorator for a function of ops that you have kernels for. [Your own kernels](kernels.md) has the details.

        @mila.custom_op
        def swish(x):
            return x * ops.sigmoid(x)

    The body gives the op's shapes, gradient and export, and runs wherever no kernel fits. Its parameters that have a
    default or follow a `*` are settings, which are numbers. The others are tensors.

    - `swish.kernel("cpu", function, items=None)` sets the Numba function `(*outputs, *inputs, *settings, first, last)`.
    - `swish.kernel("cuda", source, name, grid=None, block=256, sizes=None, shared_bytes=0)` sets the raw kernel
      `(*outputs, *inputs, *settings, *sizes)`.
    - `swish.gradient(rule)` sets `rule(dy, y, *inputs, **settings)`, which gives a gradient or None for each input.
    - `swish.check(*inputs, tolerance=None, **settings)` raises unless a kernel runs and agrees with the body.
    """
    definition = _Definition(body)

    @wraps(body)
    def op(*args: Any, **kwargs: Any) -> Any:
        inputs, settings = definition.split(args, kwargs)
        if any(isinstance(x, Symbolic) for x in inputs):
            return custom_call(op, inputs, settings)
        return definition.apply(inputs, settings)

    vars(op).update(kernel=definition.kernel, gradient=definition.gradient, check=definition.check)
    return cast(CustomOp, op)
