"""What an optimizer does when several ranks share each batch."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mila import naming
from mila.backend.core import ranks
from mila.graph import Tensor, Variable, meetings, sharding, shards, sharing
from mila.graph.scope import scope
from mila.graph.sharing import Share
from mila.optimizers.gradients import Gradients
from mila.optimizers.state import master_of

if TYPE_CHECKING:
    from mila.optimizers.optimizer import Optimizer


def weighted(gradients: Gradients, share: Share | None) -> Gradients:
    """Such that the plain mean over the ranks is the batch's gradient. Even shares need no weighting."""
    if share is None or share.batch % share.ranks == 0:
        return gradients
    tensors = [tensor * (share.weight * share.ranks) for tensor in gradients.tensors]
    return Gradients(gradients.weights, tensors, gradients.scale)


def mean(gradients: Gradients, share: Share | None, due: Tensor | None = None) -> Gradients:
    """The mean of the ranks' weighted gradients, if an update is due."""
    if share is None:
        return gradients
    pending = _in_order_of_sending(gradients)
    sums = dict(zip(pending, sharing.summed(list(pending.values()), due), strict=True))
    combined = Gradients(gradients.weights, [sums[weight] for weight in gradients.weights], gradients.scale)
    combined.rescale(1 / share.ranks)
    return combined


def scattered(gradients: Gradients, share: Share | None) -> Gradients:
    """`mean`, for this rank's shards of the weights. Outside a shared step, all ranks count alike."""
    weights = gradients.weights
    if scope.trace is None:
        meetings.meet("updating sharded weights")
    if share is not None:
        # What this rank alone has assigned to a weight would otherwise count in its shard, and nowhere else.
        changed = [master for master in map(master_of, weights) if master in scope.changed]
        for master, value in zip(changed, sharing.summed([x.read() * share.weight for x in changed]), strict=True):
            master.assign(value)
    pending = _in_order_of_sending(gradients)
    sums = dict(zip(pending, sharding.scattered(list(pending.values())), strict=True))
    combined = Gradients(list(map(shards.own_part, weights)), [sums[weight] for weight in weights], gradients.scale)
    combined.rescale(1 / ranks.world.size)
    return combined


def _in_order_of_sending(gradients: Gradients) -> dict[Variable, Tensor]:
    """The weight first read is sent last."""
    first_read = {weight: time for time, weight in enumerate(scope.trace.stored if scope.trace else ())}
    pairs = zip(gradients.weights, gradients.tensors, strict=True)
    return dict(sorted(pairs, key=lambda pair: -first_read.get(pair[0], 0)))


def require_shardable(optimizer: "Optimizer", weights: Sequence[Variable]) -> None:
    """If the distribution shards, refuses an update that needs a whole weight."""
    state, who = optimizer.mila_state, naming.owner(optimizer)
    if state.weights and state.is_sharded != (meetings.mode is not None):
        how = "with" if state.is_sharded else "without"
        raise ValueError(
            f"{who} was built {how} sharding, under another distribution. Call `set_distribution` before making or "
            "loading the model, and leave it set."
        )
    if meetings.mode is None:
        return
    if not _is_elementwise(type(optimizer)):
        raise ValueError(
            f"{who} cannot be sharded, since its update may need a whole weight. Use another optimizer, or leave out "
            "`shard`. If its `update_step` treats each element on its own, set `is_elementwise = True` in its class."
        )
    if constrained := [weight.path for weight in weights if weight.constraint is not None]:
        raise ValueError(
            f"{who} cannot be sharded, since the constraints of {constrained} need whole weights. Remove them, or "
            "leave out `shard`."
        )


def _is_elementwise(cls: type) -> bool:
    """What a class says of its own update does not hold for a subclass's."""
    names = {"is_elementwise", "update_step", "mila_update", "_clip_gradients", "_apply_weight_decay"}
    lowest = next(base for base in cls.__mro__ if names & vars(base).keys())
    return bool(vars(lowest).get("is_elementwise"))


def local_variables(optimizer: "Optimizer") -> list[Variable]:
    """Between two updates, each rank has its own values in these."""
    state = optimizer.mila_state
    if state.is_sharded or state.accumulator is None or not optimizer.gradient_accumulation_steps:
        return []
    return list(state.accumulator.sums.values())


def pool_accumulators(optimizer: "Optimizer") -> None:
    """Gives all ranks the mean of theirs, which leads to the same update on any number of ranks."""
    if (steps := optimizer.gradient_accumulation_steps) and int(optimizer.mila_state.batches) % steps:
        for variable in local_variables(optimizer):
            variable.assign(sharing.summed([variable.value])[0] / ranks.world.size)
