"""Keeps the ranks' copies of a model alike."""

import zlib

from mila.backend.core import DeviceContext, ranks
from mila.backend.core.faults import FaultError
from mila.backend.policy import device
from mila.compiler.passes.sharded import ON_ANOTHER_RANK
from mila.graph import meetings, shards
from mila.layers import Layer
from mila.optimizers import Optimizer
from mila.optimizers.loss_scaling import unwrapped
from mila.optimizers.ranks import local_variables, pool_accumulators
from mila.optimizers.state import master_of
from mila.random import seeds
from mila.saving.state import paths


def align(model: Layer, context: DeviceContext) -> None:
    """Gives every rank the weights, optimizer state and random state of rank 0. What is sharded has them already."""
    world = ranks.world
    if world.size == 1:
        return
    variables = dict.fromkeys(map(master_of, model.variables))
    optimizers = paths.of_type(model, Optimizer)
    for optimizer in optimizers:
        variables |= dict.fromkeys([*optimizer.variables, *optimizer.mila_state.extras().values()])
    own = {variable for optimizer in optimizers for variable in local_variables(optimizer)}
    layout = zlib.crc32(repr([(variable.spec, variable.trainable) for variable in variables]).encode())
    what = f"starting on {context.device} with {len(variables)} variables (layout {layout:08x})"
    seeds.set_state(world.gather(what, seeds.get_state())[0])
    for variable in variables:
        if variable not in own and variable.shard is None:
            world.broadcast(value := variable.numpy())
            if world.rank and value.tobytes() != variable.numpy().tobytes():
                variable.assign(value)


def settle(model: Layer, context: DeviceContext) -> None:
    """Makes rank 0's state fit to save: all ranks have got this far, and it holds their accumulated gradients."""
    world = ranks.world
    if world.size == 1:
        return
    with context.lock, device(context.name):
        world.least("pausing between steps")
        for optimizer in dict.fromkeys(map(unwrapped, paths.of_type(model, Optimizer))):
            pool_accumulators(optimizer)


def must_stop(model: Layer, flag: str) -> bool:
    """Whether a callback has set `stop_training` or the like on any rank. It is then set on all."""
    stops = ranks.world.any(f"reading `{flag}`", getattr(model, flag))
    if stops:
        setattr(model, flag, True)
    return stops


def meet_for(model: Layer, method: str) -> None:
    """A method that computes with the weights needs all ranks, if none holds them whole."""
    if meetings.mode == "weights" and any(map(shards.is_spread, model.weights)):
        meetings.meet(f"calling `{method}`")


def common_cause(error: FaultError) -> FaultError:
    """A fault in a sharded program stops all ranks. They all get the error of the first that met it."""
    if meetings.mode is None:
        return error
    errors = ranks.world.gather("stopping at a fault", error)
    return next((each for each in errors if ON_ANOTHER_RANK not in str(each)), error)
