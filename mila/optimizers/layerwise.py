"""Optimizers whose steps are in proportion to the size of the whole weight."""

from collections.abc import Iterable
from typing import Any

from mila import checks, dtypes, ops
from mila.graph import Tensor, Variable, faults
from mila.optimizers.gradients import LARGEST_FACTOR
from mila.optimizers.moments import TwoMoments, bias_correction, blend, step_number
from mila.optimizers.optimizer import LearningRate, Optimizer


def _checked_norm(name: str, x: Tensor | Variable) -> Tensor:
    """Such steps can grow a weight geometrically. Checking a norm stops that, and keeps no second copy of it."""
    norm = ops.sqrt(ops.sum(ops.square(x)))
    faults.require_finite([(f"The norm of {name}", norm)], LARGEST_FACTOR)
    return norm


class Lamb(TwoMoments):
    """Takes Adam's direction, and moves each weight by the learning rate times its own norm."""

    def build(self, variables: Iterable[Variable]) -> None:
        super().build(variables)
        names = ["momentum", "velocity"]
        self._momentums, self._velocities = self.add_optimizer_variables(self._trainable_variables, names)

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        index, step = self._get_variable_index(variable), step_number(self, variable.dtype)
        size = _checked_norm(f"'{variable.path}'", variable)
        m = blend(self._momentums[index], gradient, self.beta_1) / bias_correction(self.beta_1, step)
        v = blend(self._velocities[index], ops.square(gradient), self.beta_2) / bias_correction(self.beta_2, step)
        direction = m / (ops.sqrt(v) + self.epsilon)
        length = ops.sqrt(ops.sum(ops.square(direction)))
        is_scaled = (size > 0) & (length > 0)
        variable.assign_sub(learning_rate * ops.where(is_scaled, direction / length * size, direction))


class Adafactor(Optimizer):
    """Estimates a matrix's squared gradients from the running means of their rows and columns.

    A step is at most `min(learning_rate, 1 / sqrt(step))` times the weight's root mean square, whatever
    `relative_step` says. Keras's files hold the whole estimate too, so it takes half of Adam's memory and no less.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_2_decay: float = -0.8,
        epsilon_1: float = 1e-30,
        epsilon_2: float = 1e-3,
        clip_threshold: float = 1.0,
        relative_step: bool = True,
        weight_decay: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, weight_decay, **kwargs)
        self.beta_2_decay = checks.number(self, "beta_2_decay", beta_2_decay, "(-inf, 0]")
        self.epsilon_1 = checks.number(self, "epsilon_1", epsilon_1)
        self.epsilon_2 = checks.number(self, "epsilon_2", epsilon_2)
        self.clip_threshold = checks.number(self, "clip_threshold", clip_threshold, "(0, inf)")
        self.relative_step = relative_step
        self._estimates: list[tuple[Variable, Variable, Variable]] = []

    @property
    def variables(self) -> list[Variable]:
        """Two integers stand in for the means of a vector, as in Keras's files, unless the loss is scaled."""
        fillers = {x for *means, velocity in self._estimates if velocity.ndim < 2 for x in means}
        return [v for v in super().variables if not (self.mila_state.is_loss_scaled and v in fillers)]

    def build(self, variables: Iterable[Variable]) -> None:
        super().build(variables)
        self._estimates = []
        for weight in self._trainable_variables:
            rows, columns = self._add_means(weight, "rows", -1), self._add_means(weight, "columns", -2)
            self._estimates.append((rows, columns, self.add_variable_from_reference(weight, "velocity")))

    def _add_means(self, weight: Variable, name: str, axis: int) -> Variable:
        shape, dtype = [], "int32"
        if weight.ndim > 1:
            shape, dtype = list(weight.shape), dtypes.accumulator(weight.spec.dtype)
            del shape[axis]
        return self._mila_slots.request((name, weight), "zeros", shape, dtype, f"{weight.name}_{name}")

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        rows, columns, velocity = self._estimates[self._get_variable_index(variable)]
        step, root_of_size = step_number(self, variable.dtype), max(variable.size, 1) ** 0.5
        _checked_norm(f"the gradient of '{variable.path}'", gradient)
        scale = ops.maximum(_checked_norm(f"'{variable.path}'", variable) / root_of_size, self.epsilon_2)
        squares, keep = ops.square(gradient) + self.epsilon_1, 1 - step**self.beta_2_decay
        if variable.ndim > 1:
            blend(rows, ops.mean(squares, -1), keep)
            blend(columns, ops.mean(squares, -2), keep)
            shares = ops.divide_no_nan(rows, ops.mean(rows, -1, keepdims=True))
            velocity.assign(ops.expand_dims(shares, -1) * ops.expand_dims(columns, -2))
        else:
            blend(velocity, squares, keep)
        # Where a row and a column without gradients cross, the estimate is too small for float32.
        direction = ops.divide_no_nan(gradient, ops.sqrt(velocity))
        excess = ops.sqrt(ops.mean(ops.square(direction))) / self.clip_threshold
        rate = ops.minimum(learning_rate, ops.rsqrt(step))
        variable.assign_sub(rate * scale * (direction / ops.maximum(excess, 1)))
