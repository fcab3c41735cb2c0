"""Follow the regularized leader."""

from collections.abc import Iterable
from typing import Any

from mila import checks, initializers, ops
from mila.graph import Tensor, Variable
from mila.optimizers import stepping
from mila.optimizers.gradients import Gradients
from mila.optimizers.optimizer import LearningRate, Optimizer


class Ftrl(Optimizer):
    """Sets each weight to what best fits all its gradients so far. An L1 penalty makes many exactly zero.

    So is a weight that has had no gradient yet, whatever it started from. It is meant for wide linear models.
    """

    is_elementwise = True

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        learning_rate_power: float = -0.5,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: float = 0.0,
        l2_regularization_strength: float = 0.0,
        l2_shrinkage_regularization_strength: float = 0.0,
        beta: float = 0.0,
        weight_decay: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, weight_decay, **kwargs)
        self.learning_rate_power = checks.number(self, "learning_rate_power", learning_rate_power, "(-inf, 0]")
        self.initial_accumulator_value = checks.number(self, "initial_accumulator_value", initial_accumulator_value)
        self.l1_regularization_strength = checks.number(self, "l1_regularization_strength", l1_regularization_strength)
        self.l2_regularization_strength = checks.number(self, "l2_regularization_strength", l2_regularization_strength)
        self.l2_shrinkage_regularization_strength = checks.number(
            self, "l2_shrinkage_regularization_strength", l2_shrinkage_regularization_strength
        )
        self.beta = checks.number(self, "beta", beta)

    def build(self, variables: Iterable[Variable]) -> None:
        super().build(variables)
        self._accumulators, self._linears = self.add_optimizer_variables(
            self._trainable_variables,
            ["accumulator", "linear"],
            [initializers.Constant(self.initial_accumulator_value), "zeros"],
        )

    def _is_bounded(self, weight: Variable) -> bool:
        """It divides by the rate."""
        return False

    def mila_update(self, gradients: Gradients, rate: Tensor) -> None:
        with stepping.only_if(rate != 0):  # As at the start of a warm-up.
            super().mila_update(gradients, rate)

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        index, l1 = self._get_variable_index(variable), self.l1_regularization_strength
        squares, linear = self._accumulators[index], self._linears[index]
        before = squares**-self.learning_rate_power
        after = squares.assign_add(ops.square(gradient)) ** -self.learning_rate_power
        pull = 2 * self.l2_shrinkage_regularization_strength - (after - before) / learning_rate
        linear.assign_add(gradient + pull * variable)
        curvature = (after + self.beta) / learning_rate + 2 * self.l2_regularization_strength
        variable.assign(ops.divide_no_nan(ops.clip(linear, -l1, l1) - linear, curvature))
