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


@contract()
def reduce_scatter(*tensors: Spec) -> tuple[Spec, ...]:
    """Starts summing vectors that consist of one run for each rank. Each rank gets the sums of its own run only.

    Only `await_scatter` may read the outputs. Each may share the buffer of its input.
    """
    return all_reduce.infer(None, *tensors)  # type: ignore[no-any-return]


@contract()
def await_scatter(*tensors: Spec, parts: int) -> tuple[Spec, ...]:
    """This rank's runs of the outputs of a `reduce_scatter` among `parts` ranks, once it has ended."""
    assert all(tensor.size % parts == 0 for tensor in tensors)
    return tuple(Spec((tensor.size // parts,), tensor.dtype) for tensor in tensors)


@contract()
def all_gather(*runs: Spec, parts: int) -> tuple[Spec, ...]:
    """Starts joining the vectors of `parts` ranks end to end. Only `await_gather` may read the outputs."""
    assert len({run.dtype for run in runs}) == 1
    return tuple(Spec((run.size * parts,), run.dtype) for run in runs)


@contract()
def await_gather(*tensors: Spec) -> tuple[Spec, ...]:
    """The outputs of an `all_gather`, once it has ended. Each may share the buffer of its input."""
    return tuple(map(like, tensors))
