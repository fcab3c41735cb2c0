"""Optimizers that keep at most a running mean of the gradient."""

from collections.abc import Iterable
from typing import Any

from mila import checks, ops
from mila.graph import Tensor, Variable
from mila.optimizers.optimizer import LearningRate, Optimizer


class SGD(Optimizer):
    """Gradient descent, with plain or Nesterov momentum."""

    is_elementwise = True

    def __init__(
        self,
        learning_rate: LearningRate = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, weight_decay, **kwargs)
        self.momentum = checks.number(self, "momentum", momentum, "[0, 1]")
        self.nesterov = nesterov

    def build(self, variables: Iterable[Variable]) -> None:
        super().build(variables)
        self.momentums = self.add_optimizer_variables(self._trainable_variables if self.momentum else [], "momentum")

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        descent = gradient * learning_rate
        if self.momentum:
            m = self.momentums[self._get_variable_index(variable)]
            m.assign(m * self.momentum - descent)
            variable.assign_add(m * self.momentum - descent if self.nesterov else m)
        else:
            variable.assign_sub(descent)


class Lion(Optimizer):
    """Moves each weight by the learning rate, against the sign of a blend of its gradient and momentum."""

    is_elementwise = True

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.99,
        weight_decay: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, weight_decay, **kwargs)
        self.beta_1 = checks.number(self, "beta_1", beta_1, "(0, 1]")
        self.beta_2 = checks.number(self, "beta_2", beta_2, "[0, 1]")

    def build(self, variables: Iterable[Variable]) -> None:
        super().build(variables)
        self._momentums = self.add_optimizer_variables(self._trainable_variables, "momentum")

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        m = self._momentums[self._get_variable_index(variable)]
        variable.assign_sub(learning_rate * ops.sign(m * self.beta_1 + gradient * (1 - self.beta_1)))
        m.assign(m * self.beta_2 + gradient * (1 - self.beta_2))
