"""What an operation of some type takes, gives and may do, on every device."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from mila.backend.core.buffer import Spec

ShapeRule = Callable[..., Any]
CONTRACTS: dict[str, "Contract"] = {}


@dataclass(eq=False)
class Contract:
    """A shape rule, and the facts that the differentiator and the memory plan need.

    The rule's positional arguments are the inputs, any of which may be None; its keyword-only arguments are settings.
    It raises `ValueError` for inputs that do not fit, and returns a `Spec` or a tuple of them. The other fields name
    inputs by their argument names, and the outputs as `"out"`.
    """

    infer: ShapeRule
    parameters: tuple[str, ...] = ()
    """The last inputs, which are bound rather than passed. Their gradients are at least float32."""
    differentiates: tuple[str, ...] = ()
    """The other inputs that `backward` gives a gradient."""
    backward_reads: tuple[str, ...] = ()
    """What `backward` is passed after the gradients."""
    accumulates: tuple[str, ...] = ()
    """The output, and the gradients of these inputs, honour an addend. Parameters' gradients always do."""
    overwrites: str | None = None
    """The input whose buffer the first output may share."""
    gradient_overwrites: str | None = None
    """The buffer that the first gradient may share: an input, or `"dout"`."""
    updates: Callable[[int], list[int]] | None = None
    """Given the number of inputs, the input that each output is updated from, in place."""
    checks: bool = False
    """`forward` can report a fault."""
    stops_on_fault: bool = False
    """`forward` changes nothing after a fault."""
    pauses: bool = False
    """`forward` calls Python, which may raise or be interrupted. So a program changes no variable before it has run."""
    inputs: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        arguments = inspect.signature(self.infer).parameters.values()
        self.inputs = tuple(a.name for a in arguments if a.kind is a.POSITIONAL_OR_KEYWORD)

    @property
    def type(self) -> str:
        return self.infer.__name__

    @cached_property
    def has_backward(self) -> bool:
        return bool(self.differentiates or self.parameters)

    @cached_property
    def gradient_slots(self) -> list[int]:
        """The positions of the inputs that get a gradient."""
        return [self.inputs.index(name) for name in (*self.differentiates, *self.parameters)]


def contract(**facts: Any) -> Callable[[ShapeRule], Contract]:
    """Declares an operation type, named after the shape rule that this decorates."""

    def declare(infer: ShapeRule) -> Contract:
        CONTRACTS[infer.__name__] = Contract(infer, **facts)
        return CONTRACTS[infer.__name__]

    return declare


def like(x: Spec, dtype: str | None = None) -> Spec:
    return Spec(x.shape, dtype or x.dtype)


def require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)
