"""Dynamic loss scaling, which keeps small float16 gradients from flushing to zero."""

import math
from collections.abc import Iterable
from typing import Any

from mila import checks, ops
from mila.graph import Tensor, Variable, faults
from mila.graph.sharing import Share
from mila.optimizers import ranks, stepping
from mila.optimizers.gradients import Gradients
from mila.optimizers.optimizer import Optimizer

SMALLEST_SCALE, LARGEST_SCALE = 2.0**-24, 2.0**100
"""Limits that keep the scale and its inverse finite through any run of overflows, or of zero gradients."""
_IDLE = {
    **dict.fromkeys(("weight_decay", "clipnorm", "clipvalue", "global_clipnorm", "loss_scale_factor")),
    **dict.fromkeys(("ema_overwrite_frequency", "gradient_accumulation_steps")),
    "use_ema": False,
    "ema_momentum": 0.99,
    "dynamic": True,
}
"""Arguments that the configs of earlier releases of Keras 3 have, with the values that ask for nothing."""


def _advice(argument: str) -> str:
    if argument == "dynamic":
        return "For a fixed scale, give a plain optimizer a `loss_scale_factor`."
    return "Give it to the optimizer inside." if argument in _IDLE else "Leave it out."


def _of_inner(name: str) -> Any:
    """A property that is the inner optimizer's. What the base constructor sets, before there is one, is dropped."""

    def set_value(self: "LossScaleOptimizer", value: object) -> None:
        if "inner_optimizer" in vars(self):
            setattr(self.inner_optimizer, name, value)

    return property(lambda self: getattr(self.inner_optimizer, name), set_value)


class LossScaleOptimizer(Optimizer):
    """Wraps an optimizer for float16. A step whose gradients overflow is skipped and halves the loss scale, and
    `dynamic_growth_steps` good ones in a row double it. All of that is decided on the device. Gradients that no scale
    makes finite raise `ValueError`.
    """

    learning_rate = _of_inner("learning_rate")
    first_rate = _of_inner("first_rate")
    weight_decay = _of_inner("weight_decay")
    iterations = _of_inner("iterations")
    clipnorm = _of_inner("clipnorm")
    clipvalue = _of_inner("clipvalue")
    global_clipnorm = _of_inner("global_clipnorm")
    use_ema = _of_inner("use_ema")
    ema_momentum = _of_inner("ema_momentum")
    ema_overwrite_frequency = _of_inner("ema_overwrite_frequency")
    gradient_accumulation_steps = _of_inner("gradient_accumulation_steps")

    def __init__(
        self,
        inner_optimizer: Optimizer,
        initial_scale: float = 2.0**15,
        dynamic_growth_steps: int = 2000,
        name: str | None = None,
        **kwargs: object,
    ) -> None:
        for key, value in kwargs.items():
            if key not in _IDLE or value != _IDLE[key]:
                raise ValueError(f"LossScaleOptimizer cannot take {key}={value!r}. {_advice(key)}")
        if not isinstance(inner_optimizer, Optimizer) or isinstance(inner_optimizer, LossScaleOptimizer):
            raise ValueError(f"LossScaleOptimizer needs a plain optimizer to wrap, but got {inner_optimizer!r}.")
        super().__init__(0.0, name=name)
        self.inner_optimizer, self.mila_state = inner_optimizer, inner_optimizer.mila_state
        self.initial_scale = checks.number(self, "initial_scale", initial_scale, "(0, inf)")
        self.dynamic_growth_steps = checks.integer(self, "dynamic_growth_steps", dynamic_growth_steps)
        self.step_counter = self._mila_slots.unlisted("step_counter", dtype="int32")
        self.dynamic_scale = self._mila_slots.unlisted("dynamic_scale", self.initial_scale, "float32")
        self.mila_state.is_loss_scaled = True
        inner_optimizer.loss_scale_factor = None

    def __getattr__(self, name: str) -> Any:
        if not self._is_inners(name):
            raise AttributeError(f"LossScaleOptimizer has no attribute '{name}', nor has the optimizer inside.")
        return getattr(self.inner_optimizer, name)

    def __setattr__(self, name: str, value: object) -> None:
        if self._is_inners(name):
            setattr(self.inner_optimizer, name, value)
        else:
            super().__setattr__(name, value)

    def _is_inners(self, name: str) -> bool:
        """`compile` wraps an optimizer unasked, and a callback that sets its `momentum` must still reach it."""
        own = vars(self)
        if name.startswith("_") or name in own or "inner_optimizer" not in own:
            return False
        return name in vars(self.inner_optimizer)

    @property
    def variables(self) -> list[Variable]:
        """Its own variables, then those of the inner optimizer."""
        return super().variables + self.inner_optimizer.variables

    def build(self, variables: Iterable[Variable]) -> None:
        stepping.cover(self.inner_optimizer, list(variables))
        self._trainable_variables, self.built = list(self.mila_state.weights), True

    def exclude_from_weight_decay(
        self, var_list: Iterable[Variable] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        self.inner_optimizer.exclude_from_weight_decay(var_list, var_names)

    def finalize_variable_values(self, var_list: Iterable[Variable]) -> None:
        self.inner_optimizer.finalize_variable_values(var_list)

    def scale_loss(self, loss: Tensor) -> Tensor:
        return ops.multiply(loss, self.dynamic_scale)

    def get_config(self) -> dict[str, Any]:
        return {key: value for key, value in super().get_config().items() if key not in (*_IDLE, "learning_rate")}

    def _step(self, gradients: Gradients, share: Share | None) -> None:
        inner = self.inner_optimizer
        gradients.rescale(1 / self.dynamic_scale)
        if type(inner).apply is Optimizer.apply:
            due, overflowed = stepping.step(inner, gradients, share, skip_overflow=True)
            assert overflowed is not None
        else:
            gradients = ranks.mean(ranks.weighted(gradients, share), share)
            due, overflowed = None, ~gradients.are_finite()
            with stepping.only_if(~overflowed):
                inner.apply(gradients.scaled(), gradients.weights)
        with stepping.only_if(due):
            hopeless = ops.where(overflowed & (self.dynamic_scale <= SMALLEST_SCALE), math.nan, 0)
            faults.require_finite([("Even at the smallest loss scale, a gradient", hopeless)])
            grows = self.step_counter + 1 >= self.dynamic_growth_steps
            factor = ops.where(overflowed, 0.5, ops.where(grows, 2.0, 1.0))
            self.dynamic_scale.assign(ops.clip(self.dynamic_scale * factor, SMALLEST_SCALE, LARGEST_SCALE))
            self.step_counter.assign(ops.where(overflowed | grows, 0, self.step_counter + 1))


def unwrapped(optimizer: Optimizer) -> Optimizer:
    """The one that makes the updates, whether or not the loss is scaled."""
    return optimizer.inner_optimizer if isinstance(optimizer, LossScaleOptimizer) else optimizer
