"""`Optimizer`: the settings and methods that users and their subclasses see."""

from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager
from numbers import Real
from typing import Any, ClassVar, Self, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

from mila import checks, dtypes, naming, ops, registry
from mila.ambient import setting
from mila.backend.policy import device
from mila.compiler.habits import Habits
from mila.graph import Readable, Tensor, TensorLike, Variable, shards, stateless
from mila.graph.scope import scope, scoped
from mila.graph.sharing import Share
from mila.graph.variable import context_for
from mila.initializers import InitializerLike
from mila.layers import hooks
from mila.optimizers import ranks, stepping
from mila.optimizers.accumulation import batch_count
from mila.optimizers.gradients import Gradients, checked
from mila.optimizers.schedules import LearningRateSchedule
from mila.optimizers.slots import Slots, copy_of
from mila.optimizers.state import MovingAverage, State, master_of
from mila.registry.configurable import Configurable, own_arguments
from mila.registry.custom import CustomObjects

LearningRate: TypeAlias = float | LearningRateSchedule | Callable[[], Tensor | float]
_Starts: TypeAlias = InitializerLike | list[InitializerLike] | tuple[InitializerLike, ...]
_NEEDING_SLOTS = ("use_ema", "gradient_accumulation_steps", "momentum", "amsgrad", "centered")


def _is_on(setting: object) -> bool:
    """A subclass may keep a slot, or anything else, under a name such as `momentum`."""
    return bool(setting) if isinstance(setting, Real | np.bool_ | None) else True


class Optimizer(Configurable):
    """The base of all optimizers. A subclass adds its slots in `build`, and changes one weight in `update_step`.

    This class adds weight decay, clipping, accumulation, averaging, constraints, and masters for 16-bit weights.
    """

    # Plain names are subclasses' to choose, so mila's collaborators and its hook have `mila_` in theirs.
    # `_iterations`, `_trainable_variables`, `_get_variable_index` and their like are Keras's, and subclasses use them.

    is_elementwise: ClassVar[bool] = False
    """Whether `update_step` treats each element of a weight on its own, so that ranks can shard its state. It counts
    only in the class that defines `update_step`, or in one below that.
    """

    def __init__(
        self,
        learning_rate: LearningRate,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        use_ema: bool = False,
        ema_momentum: float = 0.99,
        ema_overwrite_frequency: int | None = None,
        loss_scale_factor: float | None = None,
        gradient_accumulation_steps: int | None = None,
        name: str | None = None,
        **unknown: object,
    ) -> None:
        if unknown:
            cls: type = type(self)
            known = ", ".join(own_arguments(cls))
            raise ValueError(f"{cls.__name__} has no argument `{next(iter(unknown))}`. It takes {known}.")
        hooks.require_none_overridden(type(self), instead="apply")
        self.name = name or naming.unique(type(self).__name__)
        self.built = False
        self._mila_slots, self._mila_habits = Slots(self.name), Habits()
        self._iterations = self._mila_slots.unlisted("iteration", dtype="int32")
        self._learning_rate = self._mila_slots.unlisted("learning_rate")
        self._trainable_variables: list[Variable] = []
        self.mila_state = State(self._mila_slots, self._iterations)
        self._schedule: Callable[..., TensorLike] | None = None
        self.learning_rate = learning_rate
        self.first_rate = float(self._learning_rate) if self._schedule is None else None
        """The rate that its run began with, if that was a number."""
        self.weight_decay = weight_decay
        if sum(limit is not None for limit in (clipnorm, clipvalue, global_clipnorm)) > 1:
            raise ValueError(f"{type(self).__name__} takes only one of `clipnorm`, `clipvalue` and `global_clipnorm`.")
        self.clipnorm = clipnorm and checks.number(self, "clipnorm", clipnorm)
        self.clipvalue = clipvalue and checks.number(self, "clipvalue", clipvalue)
        self.global_clipnorm = global_clipnorm and checks.number(self, "global_clipnorm", global_clipnorm)
        self.use_ema = use_ema
        self.ema_momentum = checks.number(self, "ema_momentum", ema_momentum, "[0, 1]")
        period, scale, steps = ema_overwrite_frequency, loss_scale_factor, gradient_accumulation_steps
        self.ema_overwrite_frequency = period and checks.integer(self, "ema_overwrite_frequency", period)
        self.loss_scale_factor = None if scale is None else checks.number(self, "loss_scale_factor", scale, "(0, inf)")
        self.gradient_accumulation_steps = steps and checks.integer(self, "gradient_accumulation_steps", steps, least=2)

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("lr", "decay") and registry.is_own(type(self).__init__):
            raise AttributeError(f"{type(self).__name__} would ignore `{name}`. Set `learning_rate` or `weight_decay`.")
        if name in _NEEDING_SLOTS and _is_on(value) and not _is_on(getattr(self, name, True)):
            self.mila_state.outdate()
        if isinstance(value, Variable) and not isinstance(getattr(type(self), name, None), property):
            self._mila_slots.add(value)
        super().__setattr__(name, value)

    @property
    def iterations(self) -> Tensor | Variable:
        """How many updates have been made."""
        steps = self.gradient_accumulation_steps
        return self._iterations // steps if steps else self._iterations

    @property
    def variables(self) -> list[Variable]:
        """The step count, the learning rate unless it is a schedule, and the slots."""
        return [v for v in self._mila_slots.listed if self._schedule is None or v is not self._learning_rate]

    @property
    def learning_rate(self) -> Tensor | Variable:
        """The rate of the next step. Setting it takes effect from that step on."""
        if self._schedule is None:
            return self._learning_rate
        arguments = [ops.convert_to_tensor(self.iterations)] if isinstance(self._schedule, LearningRateSchedule) else []
        return ops.convert_to_tensor(self._schedule(*arguments), self._learning_rate.dtype)

    @learning_rate.setter
    def learning_rate(self, value: LearningRate | Readable) -> None:
        if callable(value):
            self._schedule = value
        elif self._schedule is not None:
            raise TypeError(
                f"{naming.owner(self)} follows a schedule, so its `learning_rate` cannot be set to a "
                "number. Give the optimizer a number, or drop the callback that sets the rate."
            )
        else:
            self._learning_rate.assign(self._checked("learning_rate", value))

    @property
    def weight_decay(self) -> float | Variable | None:
        """Each step shrinks the weights by `learning_rate * weight_decay`. It can be set between steps."""
        variable = self.mila_state.decay.rate
        if variable is None or scope.trace is not None:
            return variable
        return float(str(variable.numpy()))  # The shortest decimal: 0.004, not 0.004000000190.

    @weight_decay.setter
    def weight_decay(self, value: float | Readable | None) -> None:
        self.mila_state.decay.set_rate(None if value is None else self._checked("weight_decay", value))

    def _checked(self, name: str, value: float | Readable) -> float | Readable:
        if isinstance(value, Readable) and scope.trace is not None:
            return value
        return checks.number(self, name, value.item() if isinstance(value, Readable | np.ndarray) else value)

    def build(self, variables: Iterable[Variable]) -> None:
        """Makes the state for these weights. `apply` calls it when it needs to."""
        weights = list(variables)
        ranks.require_shardable(self, weights)
        self._trainable_variables = weights
        self._mila_slots.restart()
        self.mila_state.train(weights, self._keeps_masters())
        self.built = True
        if self.use_ema:
            averages = [self.add_variable_from_reference(weight, "average", copy_of(weight)) for weight in weights]
            self._model_variables_moving_average = averages
            self.mila_state.average = MovingAverage(dict(zip(map(shards.own_part, weights), averages, strict=True)))
        if self.gradient_accumulation_steps:
            self._accumulated_gradients = self.add_optimizer_variables(weights, "gradient_accumulator")
            self.mila_state.accumulate_in(self._accumulated_gradients)

    def _keeps_masters(self) -> bool:
        return True

    def _get_variable_index(self, variable: Variable) -> int:
        return self.mila_state.place_of(variable)

    def add_variable(
        self,
        shape: Sequence[int],
        initializer: InitializerLike = "zeros",
        dtype: dtypes.DTypeLike = None,
        aggregation: str = "none",
        name: str | None = None,
    ) -> Variable:
        """Adds a variable to the optimizer's state."""
        purpose = name, tuple(shape)
        return self._mila_slots.request(purpose, initializer, shape, dtype, name or naming.unique("variable"))

    def add_variable_from_reference(
        self, reference_variable: Variable, name: str | None = None, initializer: InitializerLike = "zeros"
    ) -> Variable:
        """Adds a slot with a weight's shape, on its device, and at least float32. A sharded weight gets a shard."""
        weight = reference_variable
        full_name = f"{weight.path.replace('/', '_')}_{name or 'var'}"
        dtype = dtypes.accumulator(weight.spec.dtype)
        slot = self._mila_slots.request((name, weight), initializer, weight.shape, dtype, full_name)
        if self.mila_state.is_sharded and weight.shard is not None:
            shards.split_slot(slot)
        if weight.context is not None:
            slot.place(weight.context)
        return shards.own_part(slot)

    @overload
    def add_optimizer_variables(
        self, trainable_variables: Iterable[Variable], name: str, initializer: InitializerLike = ...
    ) -> list[Variable]: ...
    @overload
    def add_optimizer_variables(
        self, trainable_variables: Iterable[Variable], name: list[str] | tuple[str, ...], initializer: _Starts = ...
    ) -> tuple[list[Variable], ...]: ...
    def add_optimizer_variables(
        self,
        trainable_variables: Iterable[Variable],
        name: str | list[str] | tuple[str, ...],
        initializer: _Starts = "zeros",
    ) -> list[Variable] | tuple[list[Variable], ...]:
        """Adds a slot for each weight, and returns their list. Several names give a tuple of such lists."""
        if isinstance(name, str):
            return self.add_optimizer_variables(trainable_variables, [name], initializer)[0]
        starts = initializer if isinstance(initializer, list | tuple) else [initializer] * len(name)
        rows = [
            [self.add_variable_from_reference(weight, *slot) for slot in zip(name, starts, strict=True)]
            for weight in trainable_variables
        ]
        return tuple([row[column] for row in rows] for column in range(len(name)))

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        """Changes one weight and its slots. For a 16-bit weight, `variable` is its float32 master."""
        raise NotImplementedError(f"{type(self).__name__} needs an `update_step(gradient, variable, learning_rate)`.")

    def exclude_from_weight_decay(
        self, var_list: Iterable[Variable] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        """Spares these variables, and those in whose `name` one of these regular expressions is found."""
        decay = self.mila_state.decay
        decay.spared = frozenset(var_list or ())
        decay.spared_names = (var_names,) if isinstance(var_names, str) else tuple(var_names or ())

    def _use_weight_decay(self, variable: Variable) -> bool:
        return self.mila_state.decay.applies_to(self.mila_state.weight_of(variable))

    def scale_loss(self, loss: Tensor) -> Tensor:
        """The loss whose gradients `apply` expects."""
        return loss if self.loss_scale_factor is None else loss * self.loss_scale_factor

    def weighing(self, count: Tensor | float) -> AbstractContextManager[None]:
        """Gradients applied in the block are means over `count` rows or tokens, and accumulate with that weight."""
        return setting(batch_count, count)

    def apply_gradients(self, grads_and_vars: Iterable[tuple[TensorLike | None, Variable]]) -> Variable:
        """`apply`, for pairs of a gradient and its weight. Returns the step count."""
        pairs = list(grads_and_vars)
        self.apply([gradient for gradient, _ in pairs], [variable for _, variable in pairs])
        return self._iterations

    def apply(self, grads: Iterable[TensorLike | None], trainable_variables: Iterable[Variable] | None = None) -> None:
        """Updates the weights, by default those that it was built for. A gradient of None leaves its weight alone.

        A gradient or a rate that is not finite changes nothing, and raises `ValueError`.
        """
        weights = list(self.mila_state.weights if trainable_variables is None else trainable_variables)
        grads = list(grads)  # A generator's code is part of the rank's own step.
        share = scope.share  # What changes below follows from combined gradients, so nothing may combine it again.
        with scoped(share=None, owner=naming.owner(self), autocast=None, tapes=(), trains=False):
            gradients = checked(grads, weights)
            if weights:
                with device(context_for(weights).name):
                    stepping.cover(self, weights)
                    if share is not None or not stepping.replayed(self, self._mila_habits, gradients):
                        self._step(gradients, share)

    def stateless_apply(
        self,
        optimizer_variables: Sequence[TensorLike],
        grads: Sequence[TensorLike | None],
        trainable_variables: Sequence[TensorLike],
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The values that `apply` would give the weights and its own variables, had they these. None is changed."""
        if not self.built:
            raise ValueError(f"{naming.owner(self)} must be built before `stateless_apply`. Call its `build` first.")
        _, (weights, own) = stateless.run_with(
            naming.owner(self),
            lambda: self.apply(grads),
            trainable_variables=(self.mila_state.weights, trainable_variables),
            optimizer_variables=(self.variables, optimizer_variables),
        )
        return weights, own

    def _step(self, gradients: Gradients, share: Share | None) -> None:
        if self.loss_scale_factor is not None:
            gradients.rescale(1 / self.loss_scale_factor)
        stepping.step(self, gradients, share)

    # Decays and updates all the weights, unless `scope.condition` is false. A docstring would put it in the reference.
    def mila_update(self, gradients: Gradients, rate: Tensor) -> None:
        decays_itself = hooks.is_replaced(self, "_apply_weight_decay")
        if decays_itself:
            self._apply_weight_decay([master_of(weight) for weight in gradients.weights])
        for gradient, given in zip(gradients.scaled(), gradients.weights, strict=True):
            weight = master_of(given)
            if not decays_itself:
                self._mila_decay(weight, rate)
            with scoped(trains=not self._is_bounded(given)):
                self.update_step(gradient, weight, ops.cast(rate, weight.dtype))

    def _mila_decay(self, weight: Variable, rate: Tensor) -> None:
        if self._use_weight_decay(weight):
            weight.assign_sub(weight * (rate * self.mila_state.decay.rate))

    def _apply_weight_decay(self, variables: Iterable[Variable]) -> None:
        """A hook. Unless it is overridden, each weight decays within its own update."""
        rate = ops.convert_to_tensor(self.learning_rate)
        for weight in variables:
            self._mila_decay(master_of(weight), rate)

    def _clip_gradients(self, grads: Sequence[TensorLike | None]) -> list[Tensor | None]:
        """A hook. Unless it is overridden, the update applies a global norm's factor itself."""
        given = Gradients([], [ops.convert_to_tensor(gradient) for gradient in grads if gradient is not None])
        clipped = iter(given.clipped(self.clipnorm, self.clipvalue, self.global_clipnorm).scaled())
        return [None if gradient is None else next(clipped) for gradient in grads]

    def _is_bounded(self, weight: Variable) -> bool:
        """Whether gradients and a rate that passed their checks keep it finite. Otherwise its new value is checked."""
        return not hooks.is_replaced(self, "update_step", "_apply_weight_decay") and weight.spec.dtype != "float16"

    def assign(self, variable: Variable, value: TensorLike) -> None:
        """Sets a weight or a slot, in `update_step`."""
        variable.assign(value)

    def assign_add(self, variable: Variable, value: TensorLike) -> None:
        """Adds to a weight or a slot, in `update_step`."""
        variable.assign_add(value)

    def assign_sub(self, variable: Variable, value: TensorLike) -> None:
        """Subtracts from a weight or a slot, in `update_step`."""
        variable.assign_sub(value)

    def finalize_variable_values(self, var_list: Iterable[Variable]) -> None:
        """With `use_ema`, replaces the weights by their moving averages. `fit` calls it at its end."""
        if self.use_ema and self.mila_state.average:
            self.mila_state.average.overwrite(var_list)

    def set_weights(self, weights: Sequence[ArrayLike]) -> None:
        """Sets all of `variables` from arrays, or none if their shapes differ."""
        expected, given = [v.shape for v in self.variables], [np.shape(weight) for weight in weights]
        if given != expected:
            raise ValueError(
                f"{naming.owner(self)} has variables of shapes {expected}, but was given {given}. "
                "Call `optimizer.build(model.trainable_variables)` first, with the model that they come from."
            )
        for variable, weight in zip(self.variables, weights, strict=True):
            variable.assign(weight)

    def save_own_variables(self, store: MutableMapping[str, ArrayLike]) -> None:
        """Puts `variables` into a dict, by their positions."""
        for index, variable in enumerate(self.variables):
            store[str(index)] = variable.numpy()

    def load_own_variables(self, store: Mapping[str, ArrayLike]) -> None:
        """The inverse of `save_own_variables`."""
        self.set_weights([store[str(index)] for index in range(len(store.keys()))])

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, with the learning rate and weight decay as they are now."""
        config = super().get_config()
        if "learning_rate" in config:
            rate = float(self._learning_rate) if self._schedule is None else self._schedule
            config["learning_rate"] = registry.serialize(rate)
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: CustomObjects = None) -> Self:
        """Rebuilds an optimizer from `get_config`, without its state."""
        with registry.custom_object_scope(custom_objects):
            return super().from_config(config)
