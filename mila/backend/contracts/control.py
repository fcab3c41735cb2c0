"""Loops and branches. Their operations run the operations of a body, and so serve every device."""

from typing import Any

from mila.backend.core import Spec
from mila.backend.core.contract import contract, like


@contract(checks=True)
def subroutine(*inputs: Spec, body: Any) -> tuple[Spec, ...]:
    """Runs the body once."""
    return tuple(like(y.spec) for y in body.outputs)


@contract(checks=True, pauses=True)
def scan(
    *inputs: Spec, body: Any, carries: int, sequences: int, length: int, reverse: bool, vectorized: bool
) -> tuple[Spec, ...]:
    """Inputs: the carries, the sequences, and constants. Outputs: the last carries, and the stacks.

    The body gets a slice of each sequence, and gives a slice of each stack, at the same place on the first axis.
    `vectorized` asks for as much as possible to be done for all turns at once, whatever memory that takes.
    """
    return *map(like, inputs[:carries]), *(Spec((length, *y.shape), y.dtype) for y in body.outputs[carries:])


@contract(checks=True, pauses=True)
def repeat(*inputs: Spec, body: Any, carries: int, limit: int | None) -> tuple[Spec, ...]:
    """Inputs: the carries, and constants. It runs the body while the first carry holds, and gives the last carries.

    `limit` is the most turns that it can take, if that is known.
    """
    return tuple(map(like, inputs[:carries]))


@contract(checks=True, pauses=True)
def branch(index: Spec, *operands: Spec, bodies: tuple[Any, ...]) -> tuple[Spec, ...]:
    """Runs `bodies[index]` on the operands. An output that this body gives as None is left unwritten."""
    columns = zip(*(body.outputs for body in bodies), strict=True)
    return tuple(next(like(y.spec) for y in column if y is not None) for column in columns)
