"""When a float32 product runs on tensor cores."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mila import config

if TYPE_CHECKING:
    from mila.backend.cuda.runtime.context import CudaContext


def uses_tf32(context: CudaContext, multiplications: float, training: bool, convolves: bool = False) -> bool:
    """Whether a float32 product of this size rounds its operands.

    A small one stays exact, since that costs only microseconds. In a training step, those count sooner.
    Convolutions stay exact for longer, since their rounding adds up over deep stacks.
    """
    least_in_inference = 1 << (27 if convolves else 25)
    least = 1 << 16 if training else least_in_inference
    return config.tf32() and context.supports("tf32") and multiplications >= least
