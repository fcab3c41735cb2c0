"""How far a signal is from its original."""

from mila.graph import Tensor, TensorLike, public
from mila.ops import reductions
from mila.ops.functions import log10
from mila.ops.operands import promoted, tensor, widened

__all__ = ["psnr"]


@public
def psnr(x1: TensorLike, x2: TensorLike, max_val: TensorLike) -> Tensor:
    """The peak signal-to-noise ratio in decibels, over all elements, for signals that may reach `max_val`."""
    a, b = promoted(x1, x2, floating=True)
    if a.shape != b.shape:
        raise ValueError(f"`psnr` compares signals of one shape, but got {a.shape} and {b.shape}.")
    noise = widened(a) - widened(b)
    return tensor(20 * log10(tensor(max_val, noise.dtype)) - 10 * log10(reductions.mean(noise * noise)), a.dtype)
