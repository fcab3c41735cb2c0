"""Running means of gradients, which most optimizers keep."""

import math
from typing import Any

from mila import checks, ops
from mila.graph import Tensor, Variable
from mila.optimizers.optimizer import LearningRate, Optimizer


def blend(mean: Variable, value: Tensor, keep: Tensor | float) -> Variable:
    """Moves a running mean toward a value."""
    return mean.assign(keep * mean + (1 - keep) * value)


def step_number(optimizer: Optimizer, dtype: str) -> Tensor:
    """That of the update under way, counted from one."""
    return ops.cast(optimizer.iterations + 1, dtype)


def bias_correction(beta: float, step: Tensor) -> Tensor:
    """`1 - beta ** step`, without the cancellation that a `beta` near 1 would cause."""
    return ops.negative(ops.expm1(step * (math.log(beta) if beta else -math.inf)))


class TwoMoments(Optimizer):
    """The settings of Adam and its kin."""

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        weight_decay: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, weight_decay, **kwargs)
        self.beta_1 = checks.number(self, "beta_1", beta_1, "[0, 1)")
        self.beta_2 = checks.number(self, "beta_2", beta_2, "[0, 1)")
        self.epsilon = checks.number(self, "epsilon", epsilon, "(0, inf)")
