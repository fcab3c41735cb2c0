"""All that happens between the gradients and the update of the weights, and after it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from mila import ops
from mila.compiler.habits import Habits, are_all_ours, is_plainly_eager
from mila.graph import Tensor, Variable, faults, shards
from mila.graph.scope import eagerly, scope, scoped
from mila.graph.sharing import Share
from mila.layers.hooks import is_replaced
from mila.optimizers import ranks
from mila.optimizers.gradients import LARGEST_FACTOR, Gradients, checked
from mila.optimizers.state import master_of
from mila.registry import is_own

if TYPE_CHECKING:
    from mila.optimizers.optimizer import Optimizer


def cover(optimizer: "Optimizer", weights: Sequence[Variable]) -> None:
    """Builds it for these weights too. `build` then runs again, and is handed back the slots that it made before."""
    if optimizer.built and optimizer.mila_state.covers(weights):
        return
    given = set(weights)
    wanted = [*(weight for weight in optimizer.mila_state.weights if weight not in given), *weights]
    optimizer.built = False
    try:
        with eagerly():
            optimizer.build(wanted)
    except BaseException as error:
        optimizer.built = False  # `Optimizer.build` has said otherwise before a subclass made its slots.
        if isinstance(error, MemoryError):
            raise MemoryError(
                f"The slots of {scope.owner} do not fit beside the weights, at any batch size. Train fewer weights, as "
                "with `enable_lora`, use `Adafactor`, or spread them over several devices with "
                f'`DataParallel(shard="optimizer")`. {error}'
            ) from None
        raise
    shards.catch_up(wanted)


def replayed(optimizer: "Optimizer", habits: Habits, gradients: Gradients) -> bool:
    """Makes an eager step by a program, if it has become a habit. Accumulation takes a weight from the caller."""
    weights = gradients.weights

    def stand_in() -> Callable[..., None] | None:
        held = getattr(optimizer, "inner_optimizer", None), *(weight.constraint for weight in weights)
        parts = [part for part in held if part is not None]
        if not are_all_ours([optimizer, *parts]) or not all(map(is_own, parts)):
            return None
        return lambda *tensors: optimizer._step(Gradients(weights, list(tensors)), None)

    if not is_plainly_eager() or optimizer.mila_state.accumulator or optimizer.mila_state.is_sharded:
        return False
    if habit := habits.find(tuple(map(id, weights)), gradients.tensors, stand_in):
        habit.run(gradients.tensors)
    return habit is not None


def step(
    optimizer: "Optimizer", gradients: Gradients, share: Share | None, skip_overflow: bool = False
) -> tuple[Tensor | None, Tensor | None]:
    """Returns whether an update was due, where batches accumulate, and with `skip_overflow` whether it overflowed."""
    state, steps = optimizer.mila_state, optimizer.gradient_accumulation_steps or 1
    weights, gradients = gradients.weights, ranks.weighted(gradients, share)
    ranks.require_shardable(optimizer, weights)
    if state.is_sharded:
        gradients, share = ranks.scattered(gradients, share), None
    rate, due, overflowed = _checked_rate(optimizer), None, None
    if state.accumulator and steps > 1:
        if not skip_overflow:
            gradients.require_finite()
        gradients, due = state.accumulator.add(gradients, state.batches, steps)
    gradients = ranks.mean(gradients, share, due)
    if skip_overflow:
        overflowed = _both(due, ~gradients.are_finite())
    clips_itself = is_replaced(optimizer, "_clip_gradients")
    if clips_itself:
        clipped = checked([*optimizer._clip_gradients(gradients.scaled())], [*gradients.weights])
    else:
        clipped = gradients.clipped(optimizer.clipnorm, optimizer.clipvalue, optimizer.global_clipnorm)
        if steps == 1 and not skip_overflow:
            (clipped if optimizer.clipvalue else gradients).require_finite()  # Clipping a value tames infinity.
    with only_if(_both(due, None if overflowed is None else ~overflowed)):
        if clips_itself:
            clipped.require_finite()
        optimizer.mila_update(clipped, rate)
        _average(optimizer, gradients.weights)
        for weight in gradients.weights:
            if weight.constraint is not None:
                with scoped(trains=True):
                    master_of(weight).assign(weight.constraint(master_of(weight).value))
    if state.is_sharded:
        shards.rejoin(weights)
    # After an overflow, the count goes back to where the dropped batches began.
    state.batches.assign_add(1 if overflowed is None else ops.where(overflowed, 1 - steps, 1))
    return due, overflowed


def _checked_rate(optimizer: "Optimizer") -> Tensor:
    rate, decay = ops.convert_to_tensor(optimizer.learning_rate), optimizer.mila_state.decay.rate
    faults.require_finite([("The learning rate", rate)], LARGEST_FACTOR)
    if decay is not None:  # Beyond 2, decay makes the weights grow, whatever their gradients are.
        faults.require_finite([("The learning rate times the weight decay", rate * decay)], 2)
    return rate


def _average(optimizer: "Optimizer", weights: Sequence[Variable]) -> None:
    if optimizer.use_ema and (average := optimizer.mila_state.average):
        average.follow(weights, ops.where(optimizer.iterations == 0, 0.0, optimizer.ema_momentum))
        if optimizer.ema_overwrite_frequency:
            with only_if((optimizer.iterations + 1) % optimizer.ema_overwrite_frequency == 0):
                optimizer.finalize_variable_values(weights)


def only_if(condition: Tensor | None) -> scoped:
    """Inside the block, changes to variables count only if the condition holds. None always does."""
    return scoped(condition=_both(scope.condition, condition))


def _both(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    if first is None:
        return second
    return first if second is None else first & second
