"""Optimizers that divide each step by a measure of how large the weight's gradients have been."""

from collections.abc import Iterable
from typing import Any

from mila import checks, initializers, ops
from mila.graph import Tensor, Variable
from mila.optimizers.gradients import Gradients
from mila.optimizers.moments import TwoMoments, bias_correction, blend, step_number
from mila.optimizers.optimizer import LearningRate, Optimizer


class RMSprop(Optimizer):
    """Divides the gradient by its running root mean square, or if `centered` by its running standard deviation."""

    is_elementwise = True

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        rho: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-7,
        centered: bool = False,
        weight_decay: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, weight_decay, **kwargs)
        self.rho = checks.number(self, "rho", rho, "[0, 1]")
        self.momentum = checks.number(self, "momentum", momentum, "[0, 1]")
        self.epsilon = checks.number(self, "epsilon", epsilon, "(0, inf)")
        self.centered = centered

    def build(self, variables: Iterable[Variable]) -> None:
        super().build(variables)
        weights = self._trainable_variables
        self._velocities = self.add_optimizer_variables(weights, "velocity")
        self._momentums = self.add_optimizer_variables(weights if self.momentum else [], "momentum")
        self._average_gradients = self.add_optimizer_variables(weights if self.centered else [], "average_gradient")

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        spread = blend(self._velocities[index], ops.square(gradient), self.rho).value
        if self.centered:
            mean = blend(self._average_gradients[index], gradient, self.rho)
            spread = ops.maximum(spread - ops.square(mean), 0)  # Rounding takes a steady gradient's below zero.
        step: Tensor | Variable = learning_rate * gradient / ops.sqrt(spread + self.epsilon)
        if self.momentum:
            step = self._momentums[index].assign(self.momentum * self._momentums[index] + step)
        variable.assign_sub(step)


class Adagrad(Optimizer):
    """Divides the gradient by the root of the sum of all its squares so far."""

    is_elementwise = True

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        initial_accumulator_value: float = 0.1,
        epsilon: float = 1e-7,
        weight_decay: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, weight_decay, **kwargs)
        self.initial_accumulator_value = checks.number(self, "initial_accumulator_value", initial_accumulator_value)
        self.epsilon = checks.number(self, "epsilon", epsilon)

    def build(self, variables: Iterable[Variable]) -> None:
        super().build(variables)
        start = initializers.Constant(self.initial_accumulator_value)
        self._accumulators = self.add_optimizer_variables(self._trainable_variables, "accumulator", start)

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        squares = self._accumulators[self._get_variable_index(variable)].assign_add(ops.square(gradient))
        divide = ops.divide if self.epsilon else ops.divide_no_nan
        variable.assign_sub(divide(learning_rate * gradient, ops.sqrt(squares + self.epsilon)))


class Adadelta(Optimizer):
    """Scales the gradient by the ratio of the running root mean squares of the steps and of the gradients."""

    is_elementwise = True

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        rho: float = 0.95,
        epsilon: float = 1e-7,
        weight_decay: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, weight_decay, **kwargs)
        self.rho = checks.number(self, "rho", rho, "[0, 1]")
        self.epsilon = checks.number(self, "epsilon", epsilon, "(0, inf)")

    def build(self, variables: Iterable[Variable]) -> None:
        super().build(variables)
        names = ["accumulated_grad", "accumulated_delta_var"]
        self._gradient_squares, self._step_squares = self.add_optimizer_variables(self._trainable_variables, names)

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        squares = blend(self._gradient_squares[index], ops.square(gradient), self.rho)
        step = ops.sqrt(self._step_squares[index] + self.epsilon) * gradient / ops.sqrt(squares + self.epsilon)
        blend(self._step_squares[index], ops.square(step), self.rho)
        variable.assign_sub(learning_rate * step)


class Adamax(TwoMoments):
    """Adam with a decaying maximum of the gradient's size in place of its root mean square."""

    is_elementwise = True

    def build(self, variables: Iterable[Variable]) -> None:
        super().build(variables)
        self._momentums, self._norms = self.add_optimizer_variables(self._trainable_variables, ["momentum", "norm"])

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        index, step = self._get_variable_index(variable), step_number(self, variable.dtype)
        m = blend(self._momentums[index], gradient, self.beta_1)
        norm = self._norms[index].assign(ops.maximum(self.beta_2 * self._norms[index], ops.abs(gradient)))
        variable.assign_sub(learning_rate / bias_correction(self.beta_1, step) * m / (norm + self.epsilon))


class Nadam(TwoMoments):
    """Adam with Nesterov momentum, which warms up from half of `beta_1`."""

    is_elementwise = True

    def build(self, variables: Iterable[Variable]) -> None:
        super().build(variables)
        names = ["momentum", "velocity"]
        self._momentums, self._velocities = self.add_optimizer_variables(self._trainable_variables, names)
        self._momentum_product = self.add_variable((), "ones", name="momentum_product")

    def _momentum_at(self, step: Tensor) -> Tensor:
        return self.beta_1 * (1 - 0.5 * 0.96**step)

    def mila_update(self, gradients: Gradients, rate: Tensor) -> None:
        product = self._momentum_product
        product.assign(product * self._momentum_at(step_number(self, product.dtype)))
        super().mila_update(gradients, rate)

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        index, step = self._get_variable_index(variable), step_number(self, variable.dtype)
        now, ahead, product = self._momentum_at(step), self._momentum_at(step + 1), self._momentum_product
        m = blend(self._momentums[index], gradient, self.beta_1)
        v = blend(self._velocities[index], ops.square(gradient), self.beta_2)
        direction = ahead / (1 - product * ahead) * m + (1 - now) / (1 - product) * gradient
        descent = learning_rate * direction
        variable.assign_sub(descent / (ops.sqrt(v / bias_correction(self.beta_2, step)) + self.epsilon))
