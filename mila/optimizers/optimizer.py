"""`Optimizer`: all that happens between the gradients and `update_step`, and after it."""

import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, Self

from mila import checks, dtypes, ops, registry
from mila.ambient import setting
from mila.backend.policy import device
from mila.graph import faults, sharing
from mila.graph.scope import scope, scoped
from mila.graph.sharing import Share
from mila.graph.tensor import Tensor
from mila.graph.variable import Variable, context_for
from mila.optimizers.gradients import LARGEST_FACTOR, Gradients
from mila.optimizers.state import LearningRate, OptimizerState, master_of

_RENAMED = {"lr": "Call it `learning_rate`.", "decay": "Use `optimizers.schedules.InverseTimeDecay`."}
_count: ContextVar[Any] = ContextVar("what the gradients are a mean over", default=1)


class Optimizer(OptimizerState):
    """The base of all optimizers. A subclass adds its slots in `build`, and changes one weight in `update_step`.

    This class adds weight decay, clipping, accumulation, averaging, constraints, and masters for 16-bit weights.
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
        **unknown: Any,
    ) -> None:
        for argument in unknown:
            raise ValueError(
                f"{type(self).__name__} has no argument `{argument}`. {_RENAMED.get(argument, '')}".strip()
            )
        super().__init__(learning_rate, weight_decay, name)
        if sum(limit is not None for limit in (clipnorm, clipvalue, global_clipnorm)) > 1:
            raise ValueError(f"{type(self).__name__} takes only one of `clipnorm`, `clipvalue` and `global_clipnorm`.")
        self.clipnorm = clipnorm and checks.number(self, "clipnorm", clipnorm)
        self.clipvalue = clipvalue and checks.number(self, "clipvalue", clipvalue)
        self.global_clipnorm = global_clipnorm and checks.number(self, "global_clipnorm", global_clipnorm)
        self.use_ema = use_ema
        self.ema_momentum = checks.number(self, "ema_momentum", ema_momentum, "[0, 1]")
        self.ema_overwrite_frequency = ema_overwrite_frequency and checks.integer(
            self, "ema_overwrite_frequency", ema_overwrite_frequency
        )
        self.loss_scale_factor = (
            None
            if loss_scale_factor is None
            else checks.number(self, "loss_scale_factor", loss_scale_factor, "(0, inf)")
        )
        self.gradient_accumulation_steps = gradient_accumulation_steps and checks.integer(
            self, "gradient_accumulation_steps", gradient_accumulation_steps, least=2
        )
        self._undecayed: tuple[frozenset[Variable], tuple[str, ...]] = frozenset(), ()

    def build(self, variables: Iterable[Variable]) -> None:
        """Makes the state for these weights. `apply` calls it when it needs to."""
        super().build(variables)
        weights = self._trainable_variables
        if self.use_ema:
            self._model_variables_moving_average = [
                self.add_variable_from_reference(weight, "average", lambda *_, w=weight, **__: w.numpy())
                for weight in weights
            ]
        if self.gradient_accumulation_steps:
            self._accumulated_gradients = self.add_optimizer_variables(weights, "gradient_accumulator")
            self._extra.setdefault("accumulated_count", self._new_variable(-1, (), "float32", "accumulated_count"))

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        """Changes one weight and its slots. For a 16-bit weight, `variable` is its float32 master."""
        raise NotImplementedError(f"{type(self).__name__} needs an `update_step(gradient, variable, learning_rate)`.")

    def exclude_from_weight_decay(
        self, var_list: Iterable[Variable] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        """Spares these variables, and those in whose `name` one of these regular expressions is found."""
        patterns = (var_names,) if isinstance(var_names, str) else tuple(var_names or ())
        self._undecayed = frozenset(var_list or ()), patterns

    def _use_weight_decay(self, variable: Variable) -> bool:
        variable = self._trainable_variables[self._get_variable_index(variable)]
        variables, patterns = self._undecayed
        spared = variable in variables or any(re.search(pattern, variable.name) for pattern in patterns)
        return self._decay is not None and not spared

    def scale_loss(self, loss: Any) -> Any:
        """The loss whose gradients `apply` expects."""
        return loss if self.loss_scale_factor is None else loss * self.loss_scale_factor

    def weighing(self, count: Any) -> AbstractContextManager[None]:
        """Gradients applied in the block are means over `count` rows or tokens, and accumulate with that weight."""
        return setting(_count, count)

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Variable]]) -> Variable:
        """`apply`, for pairs of a gradient and its weight. Returns the step count."""
        pairs = list(grads_and_vars)
        self.apply([gradient for gradient, _ in pairs], [variable for _, variable in pairs])
        return self._iterations

    def apply(self, grads: Iterable[Any], trainable_variables: Iterable[Variable] | None = None) -> None:
        """Updates the weights, by default those that it was built for. A gradient of None leaves its weight alone.

        A gradient or a rate that is not finite changes nothing, and raises `ValueError`.
        """
        variables = list(self._trainable_variables if trainable_variables is None else trainable_variables)
        share = scope.share
        with scoped(owner=f"{type(self).__name__} '{self.name}'", autocast=None, tapes=(), share=None, trains=False):
            if gradients := _by_weight(list(grads), variables):
                with device(context_for(variables).name):
                    self._cover(variables)
                    scale = None if self.loss_scale_factor is None else 1 / self.loss_scale_factor
                    self._step(gradients, scale, share)

    def _step(
        self, given: dict[Variable, Tensor], scale: Any, share: Share | None, skip_overflow: bool = False
    ) -> tuple[Any, Any]:
        """Applies `scale` times the gradients. Returns whether an update was due, and whether it overflowed."""
        weights, gradients = list(given), Gradients(list(given.values()), scale).weighted(share)
        steps = self.gradient_accumulation_steps or 1
        rate, due, overflowed = self._checked_rate(), None, None
        if steps > 1:
            if not skip_overflow:
                gradients.require_finite(weights)
            due = (self._iterations + 1) % steps == 0
            gradients = Gradients(self._accumulate(gradients, weights, due), 1 / steps)
        gradients = self._combine(gradients, weights, share, due)
        if skip_overflow:
            overflowed = _both(due, ~gradients.are_finite())
        clipped = self._clip(gradients)
        if steps == 1 and not skip_overflow:
            (clipped if self.clipvalue else gradients).require_finite(weights)
        with only_if(_both(due, None if overflowed is None else ~overflowed)):
            self._update(clipped, weights, rate)
            self._average(weights)
            for weight in weights:
                if weight.constraint is not None:
                    with scoped(trains=True):
                        master_of(weight).assign(weight.constraint(master_of(weight).value))
        self._iterations.assign_add(1 if overflowed is None else ops.where(overflowed, 1 - steps, 1))
        return due, overflowed

    def _accumulate(self, gradients: Gradients, weights: Sequence[Variable], due: Tensor) -> list[Tensor]:
        """The weighted mean of the batches since the last update, times their number. It starts anew if one is due.

        With equal counts that is their plain sum, which is what Keras's files hold. There the count is unknown: -1.
        """
        counted, count = self._extra["accumulated_count"], ops.convert_to_tensor(_count.get(), "float32")
        batches = ops.cast(self._iterations % self.gradient_accumulation_steps, "float32")
        before = ops.where((counted < 0) | (batches == 0), batches * count, counted)
        old = ops.divide_no_nan((batches + 1) * before, batches * (before + count))
        new = ops.divide_no_nan((batches + 1) * count, before + count)
        counted.assign(before + count)
        accumulators = [self._accumulated_gradients[self._get_variable_index(weight)] for weight in weights]
        sums = [old * accumulator + new * g for accumulator, g in zip(accumulators, gradients.scaled(), strict=True)]
        for accumulator, total in zip(accumulators, sums, strict=True):
            accumulator.assign(ops.where(due, 0.0, total))
        return sums

    def _combine(
        self, gradients: Gradients, weights: Sequence[Variable], share: Share | None, due: Tensor | None = None
    ) -> Gradients:
        """The mean of the ranks' weighted gradients, if an update is due. The weight first read is sent last."""
        if share is None:
            return gradients
        first_read = {weight: time for time, weight in enumerate(scope.trace.stored if scope.trace else ())}
        pending = dict(zip(weights, gradients.tensors, strict=True))
        order = sorted(weights, key=lambda weight: -first_read.get(weight, 0))
        sums = dict(zip(order, sharing.summed([pending[weight] for weight in order], due), strict=True))
        combined = Gradients([sums[weight] for weight in weights], gradients.scale)
        combined.rescale(1 / share.ranks)
        return combined

    @property
    def _local_variables(self) -> list[Variable]:
        """Between two updates, each rank has its own values in these."""
        return self._accumulated_gradients if self.built and self.gradient_accumulation_steps else []

    def _pool_accumulators(self, ranks: int) -> None:
        """Gives all ranks the mean of theirs, which leads to the same update on any number of ranks."""
        if self._local_variables and int(self._iterations) % (self.gradient_accumulation_steps or 1):
            for accumulator in self._local_variables:
                accumulator.assign(sharing.summed([accumulator.value])[0] / ranks)

    def _clip(self, gradients: Gradients) -> Gradients:
        if self.clipnorm:
            return gradients.with_clipped_norms(self.clipnorm)
        if self.clipvalue:
            return gradients.with_clipped_values(self.clipvalue)
        if self.global_clipnorm:
            gradients.clip_global_norm(self.global_clipnorm)
        return gradients

    def _update(self, gradients: Gradients, weights: Sequence[Variable], rate: Tensor) -> None:
        """Decays and updates the weights, unless `scope.condition` is false."""
        decay = rate * self._decay if self._decay is not None else None
        for gradient, given in zip(gradients.scaled(), weights, strict=True):
            weight = master_of(given)
            if self._use_weight_decay(weight):
                weight.assign_sub(weight * decay)
            with scoped(trains=not self._is_bounded(given)):
                self.update_step(gradient, weight, ops.cast(rate, weight.dtype))

    def _is_bounded(self, weight: Variable) -> bool:
        """Whether gradients and a rate that passed their checks keep it finite. Otherwise its new value is checked."""
        return registry.is_own(type(self).update_step) and weight.spec.dtype != "float16"

    def _checked_rate(self) -> Tensor:
        rate: Tensor = ops.convert_to_tensor(self.learning_rate)
        faults.require_finite([("The learning rate", rate)], LARGEST_FACTOR)
        if self._decay is not None:  # Beyond 2, decay makes the weights grow, whatever their gradients are.
            faults.require_finite([("The learning rate times the weight decay", rate * self._decay)], 2)
        return rate

    def _average(self, weights: Sequence[Variable]) -> None:
        if not self.use_ema:
            return
        momentum = ops.where(self.iterations == 0, 0.0, self.ema_momentum)
        for weight in weights:
            average = self._model_variables_moving_average[self._get_variable_index(weight)]
            average.assign(momentum * average + (1 - momentum) * master_of(weight))
        if self.ema_overwrite_frequency:
            with only_if((self.iterations + 1) % self.ema_overwrite_frequency == 0):
                self.finalize_variable_values(weights)

    def finalize_variable_values(self, var_list: Iterable[Variable]) -> None:
        """With `use_ema`, replaces the weights by their moving averages. `fit` calls it at its end."""
        for weight in var_list if self.use_ema else ():
            if weight in self._indices:
                master_of(weight).assign(self._model_variables_moving_average[self._get_variable_index(weight)])

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, with the learning rate and weight decay as they are now."""
        config = super().get_config()
        if "learning_rate" in config:
            rate = float(self._learning_rate) if self._schedule is None else self._schedule
            config["learning_rate"] = registry.serialize(rate)
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: dict[str, Any] | None = None) -> Self:
        """Rebuilds an optimizer from `get_config`, without its state."""
        with registry.custom_object_scope(custom_objects):
            return super().from_config(config)


def only_if(condition: Tensor | None) -> scoped:
    """Inside the block, changes to variables count only if the condition holds. None always does."""
    return scoped(condition=_both(scope.condition, condition))


def _both(first: Tensor | None, second: Tensor | None) -> Any:
    return second if first is None else first if second is None else first & second


def _by_weight(gradients: list[Any], weights: list[Variable]) -> dict[Variable, Tensor]:
    """The gradients that exist, checked, and at least float32."""
    if len(gradients) != len(weights) or not all(isinstance(weight, Variable) for weight in weights):
        kinds = ", ".join(sorted({type(weight).__name__ for weight in weights})) or "none"
        raise ValueError(
            f"{scope.owner} needs one Variable for each gradient, but got {len(gradients)} gradients and "
            f"{len(weights)} weights ({kinds}). Call `apply(gradients, model.trainable_variables)`."
        )
    found: dict[Variable, Tensor] = {}
    for gradient, weight in zip(gradients, weights, strict=True):
        if weight in found:
            raise ValueError(f"{scope.owner} got '{weight.path}' twice. List a shared weight only once.")
        if gradient is not None:
            found[weight] = ops.convert_to_tensor(gradient, dtypes.accumulator(weight.dtype))
            if found[weight].shape != weight.shape:
                raise ValueError(
                    f"{scope.owner} got a gradient of shape {found[weight].shape} for '{weight.path}', which has "
                    f"shape {weight.shape}. Pass the gradients in the order of their weights."
                )
    if missing := [weight.path for weight in weights if weight not in found]:
        message = (
            f"{scope.owner} got no gradients for {missing}, so the loss does not depend on them. Check that it is "
            "computed from the model's outputs with differentiable ops, or freeze the weights that it does not use."
        )
        if not found:
            raise ValueError(message)
        warnings.warn(message, stacklevel=3)
    return found
