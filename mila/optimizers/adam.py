"""Adam and AdamW, which update all weights with one fused operation."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

from mila import checks, dtypes, ops
from mila.graph import Tensor, Variable, elementwise, faults
from mila.graph.scope import scope
from mila.layers.hooks import is_replaced
from mila.ops import fused
from mila.optimizers.gradients import Gradients
from mila.optimizers.moments import TwoMoments, bias_correction, step_number
from mila.optimizers.optimizer import LearningRate
from mila.optimizers.pairs import Pairs
from mila.optimizers.state import master_of
from mila.random import seeds
from mila.registry.custom import CustomObjects

_FLOAT16_RATE, _FLOAT16_WEIGHT = 100.0, 6e4
"""The fused update cannot be taken back. A step is at most some tens of rates, so below these it cannot overflow."""


class Adam(TwoMoments):
    """Scales each step by running means of the gradient and of its square. `amsgrad` uses the largest such square."""

    is_elementwise = True

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        weight_decay: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, weight_decay, **kwargs)
        self.amsgrad = amsgrad

    def build(self, variables: Iterable[Variable]) -> None:
        super().build(variables)
        weights = self._trainable_variables
        self._momentums, self._velocities = self.add_optimizer_variables(weights, ["momentum", "velocity"])
        if self.amsgrad:
            self._velocity_hats = self.add_optimizer_variables(weights, "velocity_hat")

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        m, v = self._momentums[index], self._velocities[index]
        m.assign_add((gradient - m) * (1 - self.beta_1))
        v.assign_add((ops.square(gradient) - v) * (1 - self.beta_2))
        if self.amsgrad:
            v = self._velocity_hats[index].assign(ops.maximum(self._velocity_hats[index], v))
        step_size, velocity_scale, epsilon = self._coefficients(learning_rate)
        variable.assign_sub(step_size * m / (velocity_scale * ops.sqrt(v) + epsilon))

    def _coefficients(self, learning_rate: Tensor) -> tuple[Tensor, Tensor, Tensor | float]:
        """The step is `step_size * m / (velocity_scale * sqrt(v) + epsilon)`."""
        step = step_number(self, learning_rate.dtype)
        velocity_scale = 1 / ops.sqrt(bias_correction(self.beta_2, step))
        return learning_rate / bias_correction(self.beta_1, step), velocity_scale, self._epsilon(velocity_scale)

    def _epsilon(self, velocity_scale: Tensor) -> Tensor | float:
        return self.epsilon * velocity_scale

    def _can_fuse(self, weights: Sequence[Variable]) -> bool:
        overridden = is_replaced(self, "update_step", "_apply_weight_decay")
        return not (self.amsgrad or overridden or any(weight.spec.dtype == "float64" for weight in weights))

    def _rounding_key(self) -> Tensor:
        if (seed := self.mila_state.rounding_seed) is None:
            return elementwise.scalar(0, "int64")
        return elementwise.scramble(seed + ops.cast(self._iterations, "int64"))

    def mila_update(self, gradients: Gradients, rate: Tensor) -> None:
        weights, decay = gradients.weights, self.mila_state.decay.rate
        if not self._can_fuse(weights):
            super().mila_update(gradients, rate)
            return
        rate = ops.cast(rate, "float32")
        scale = 1.0 if gradients.scale is None else gradients.scale
        shrinkage = 0.0 if decay is None else rate * decay
        if fragile := [weight for weight in weights if weight.spec.dtype == "float16"]:
            faults.require_finite([("The learning rate of float16 weights", rate)], _FLOAT16_RATE)
            faults.require_finite([(f"'{w.path}'", master_of(w).read()) for w in fragile], _FLOAT16_WEIGHT)
        inputs: list[Tensor | None] = []
        updated: list[Variable | None] = []
        for gradient, weight in zip(gradients.tensors, map(master_of, weights), strict=True):
            index = self._get_variable_index(weight)
            state = weight, self._momentums[index], self._velocities[index], weight.narrow
            inputs += [gradient, None, *(None if variable is None else variable.read() for variable in state)]
            updated += state
        values = fused.adamw(
            ops.convert_to_tensor(True if scope.condition is None else scope.condition),
            *(ops.convert_to_tensor(x, "float32") for x in (scale, *self._coefficients(rate), shrinkage)),
            self._rounding_key(),
            *inputs,
            beta_1=self.beta_1,
            beta_2=self.beta_2,
            decayed=tuple(map(self._use_weight_decay, weights)),
        )
        for variable, value in zip(updated, values, strict=True):
            if variable is not None:
                variable.commit(value)


class AdamW(Adam):
    """Adam with decoupled weight decay: `θ -= lr * (m̂ / (sqrt(v̂) + epsilon) + weight_decay * θ)`.

    Weights stored in 16 bits get a float32 copy, or with `master_weights=False` are rounded stochastically.
    """

    _mila_arguments: ClassVar[tuple[str, ...]] = ("master_weights",)

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        weight_decay: float = 0.004,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        *,
        master_weights: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, amsgrad, weight_decay, **kwargs)
        checks.number(self, "weight_decay", self.weight_decay)
        if not callable(learning_rate):
            checks.number(self, "learning_rate", float(learning_rate), "(0, inf)")
        self.master_weights = master_weights
        self._pairs = Pairs()

    def _epsilon(self, velocity_scale: Tensor) -> Tensor | float:
        return self.epsilon

    def _keeps_masters(self) -> bool:
        return self.master_weights

    def build(self, variables: Iterable[Variable]) -> None:
        weights = list(variables)
        if not self.master_weights and any(weight.spec.dtype in dtypes.HALVES for weight in weights):
            if not self._can_fuse(weights):
                raise ValueError(
                    "AdamW cannot round stochastically with `amsgrad`, with float64 weights or with an `update_step` "
                    "of your own. Leave `master_weights=True`."
                )
            if self.mila_state.rounding_seed is None:
                seed = seeds.host_rng().integers(1 << 62)
                self.mila_state.rounding_seed = self._mila_slots.unlisted("rounding_seed", seed, "int64")
        super().build(weights)

    @property
    def parameter_count(self) -> int:
        """How many variables it updates."""
        return len(self._trainable_variables)

    def add_parameter(self, variable: Variable, gradient: Variable) -> None:
        """Registers a weight, and the variable in which `step` will find its gradient."""
        self._pairs.add(self, variable, gradient)

    def step(self) -> None:
        """Updates the weights given to `add_parameter` from their gradients."""
        self._pairs.step()

    def zero_grad(self) -> None:
        """Sets the gradients given to `add_parameter` to zero."""
        self._pairs.zero_grad()

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: CustomObjects = None) -> Self:
        """Rebuilds an optimizer from `get_config`, also one whose rate a scheduler had brought down to 0."""
        if config.get("learning_rate") != 0:
            return super().from_config(config, custom_objects)
        optimizer = super().from_config(config | {"learning_rate": 1.0}, custom_objects)
        optimizer.learning_rate = 0.0
        return optimizer
