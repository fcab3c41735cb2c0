"""AdamW with an average of its steps in the place of a decaying rate."""

from collections.abc import Iterable
from typing import Any

from mila import checks, ops
from mila.graph import Tensor, Variable
from mila.optimizers.gradients import Gradients
from mila.optimizers.moments import bias_correction, blend, step_number
from mila.optimizers.optimizer import LearningRate, Optimizer
from mila.optimizers.slots import copy_of
from mila.optimizers.state import master_of


class ScheduleFreeAdamW(Optimizer):
    """A hidden copy of each weight takes steps at the full rate. The weight is `beta_1` times the mean of all that
    copy's values so far, plus `1 - beta_1` times its latest.

    As in Keras, nothing is swapped: validation, `predict` and saved files see the weights that training does.
    """

    is_elementwise = True

    def __init__(
        self,
        learning_rate: LearningRate = 0.0025,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        warmup_steps: int = 0,
        weight_decay: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, weight_decay, **kwargs)
        self.beta_1 = checks.number(self, "beta_1", beta_1, "[0, 1]")
        self.beta_2 = checks.number(self, "beta_2", beta_2, "[0, 1)")
        self.epsilon = checks.number(self, "epsilon", epsilon, "(0, inf)")
        checks.number(self, "warmup_steps", warmup_steps)
        self.warmup_steps = warmup_steps

    def build(self, variables: Iterable[Variable]) -> None:
        super().build(variables)
        self._momentums: list[Variable] = []
        self._velocities: list[Variable] = []
        for weight in self._trainable_variables:
            self._momentums.append(self.add_variable_from_reference(weight, "momentum", copy_of(master_of(weight))))
            self._velocities.append(self.add_variable_from_reference(weight, "velocity"))

    def mila_update(self, gradients: Gradients, rate: Tensor) -> None:
        # The first step puts the copy in the weight's place, which would undo whatever was loaded since `build`.
        for weight in gradients.weights:
            copy = self._momentums[self._get_variable_index(weight)]
            copy.assign(ops.where(self.iterations == 0, master_of(weight), copy))
        super().mila_update(gradients, rate)

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        index, step = self._get_variable_index(variable), step_number(self, variable.dtype)
        if self.warmup_steps:
            learning_rate = learning_rate * ops.minimum(step / self.warmup_steps, 1)
        v = blend(self._velocities[index], ops.square(gradient), self.beta_2) / bias_correction(self.beta_2, step)
        copy, descent = self._momentums[index], learning_rate * gradient / (ops.sqrt(v) + self.epsilon)
        variable.assign_add((copy - variable) / step - (1 - self.beta_1 * (1 - 1 / step)) * descent)
        copy.assign_sub(descent)
