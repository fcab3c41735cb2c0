"""Combines what the ranks each change in a step whose batch they share."""

from collections.abc import Iterator
from contextlib import contextmanager

from mila import dtypes, ops
from mila.graph import Tensor, Variable, sharing
from mila.graph.scope import scoped
from mila.graph.sharing import Share


@contextmanager
def sharing_a_batch(share: Share | None) -> Iterator[None]:
    """The block is a step on this rank's rows.

    Optimizers combine their gradients themselves. Whatever else the step changes is combined here: a metric's sums
    gain what all ranks have added, and other floats, such as moving statistics, move by the ranks' mean change.
    """
    before: dict[Variable, Tensor] = {}
    with scoped(share=share, changed=before):
        yield
    if share is None:
        return
    variables = [v for v in before if v.aggregation == "sum" or dtypes.is_float(v.dtype)]
    changes = [
        (_wide(v.read()) - _wide(before[v])) * (int(share.weight > 0) if v.aggregation == "sum" else share.weight)
        for v in variables
    ]
    for variable, change in zip(variables, sharing.summed(changes), strict=True):
        variable.assign(_wide(before[variable]) + change)


def _wide(x: Tensor) -> Tensor:
    return ops.cast(x, dtypes.accumulator(x.dtype) if dtypes.is_float(x.dtype) else "int64")
