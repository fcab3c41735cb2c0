"""What ranks compute together. Every rank must run the same of these, in the same order."""

from mila.backend.core import Spec
from mila.backend.core.contract import contract, like, require

SUMMABLE = "float32", "float64", "int32", "int64"


@contract()
def all_reduce(enabled: Spec | None, *tensors: Spec) -> tuple[Spec, ...]:
    """Starts summing each tensor over the ranks, unless the boolean `enabled` is false, which leaves them as they are.

    Only `await_reduce` may read the outputs. Each may share the buffer of its input.
    """
    found = {tensor.dtype for tensor in tensors}
    require(len(found) == 1 and found <= set(SUMMABLE), f"Ranks sum one of {SUMMABLE} at a time, but got {found}.")
    return tuple(map(like, tensors))


@contract()
def await_reduce(*tensors: Spec) -> tuple[Spec, ...]:
    """The outputs of an `all_reduce`, once it has ended. Each may share the buffer of its input."""
    return tuple(map(like, tensors))
