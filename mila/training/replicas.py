"""Keeps the ranks' copies of a model alike."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mila import dtypes, ops
from mila.backend.core import ranks
from mila.backend.policy import device
from mila.graph import sharing
from mila.graph.scope import scoped
from mila.graph.sharing import Share
from mila.graph.tensor import Tensor
from mila.graph.variable import Variable
from mila.optimizers import Optimizer
from mila.optimizers.state import master_of
from mila.random import seeds
from mila.saving import paths


def align(model: Any) -> None:
    """Gives every rank the weights, optimizer state and random state of rank 0."""
    world = ranks.world
    if world.size == 1:
        return
    variables = dict.fromkeys(map(master_of, model.variables))
    for optimizer in _optimizers(model):
        variables |= dict.fromkeys([*optimizer.variables, *optimizer._extra_state().values()])
    own = {variable for optimizer in _optimizers(model) for variable in optimizer._local_variables}
    layout = zlib.crc32(repr([(variable.spec, variable.trainable) for variable in variables]).encode())
    what = f"starting on {model._steps.context.device} with {len(variables)} variables (layout {layout:08x})"
    seeds.set_state(world.gather(what, seeds.get_state())[0])
    for variable in variables:
        if variable not in own:
            world.broadcast(value := variable.numpy())
            if world.rank and value.tobytes() != variable.numpy().tobytes():
                variable.assign(value)


def settle(model: Any) -> None:
    """Makes rank 0's state fit to save: all ranks have got this far, and it holds their accumulated gradients."""
    world, context = ranks.world, model._steps.context
    if world.size == 1:
        return
    with context.lock, device(context.name):
        world.least("pausing between steps")
        for optimizer in _optimizers(model):
            optimizer._pool_accumulators(world.size)


def must_stop(model: Any, flag: str) -> bool:
    """Whether a callback has set `stop_training` or the like on any rank. It is then set on all."""
    stops = vars(model)[flag] = ranks.world.any(f"reading `{flag}`", getattr(model, flag))
    return stops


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


def mean_logs(packed: Tensor | None, share: Share | None) -> Tensor | None:
    with scoped(share=share):
        return None if packed is None else sharing.mean(packed)


def _wide(x: Tensor) -> Tensor:
    return ops.cast(x, dtypes.accumulator(x.dtype) if dtypes.is_float(x.dtype) else "int64")


def _optimizers(model: Any) -> list[Optimizer]:
    return [owner for owner in paths.walk(model).values() if isinstance(owner, Optimizer)]
