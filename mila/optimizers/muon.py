"""Muon, which makes each step of a matrix nearly orthogonal."""

import re
from collections.abc import Iterable
from typing import Any

from mila import checks, ops
from mila.graph import Tensor, TensorLike, Variable, faults
from mila.layers.hooks import is_replaced
from mila.optimizers.gradients import Gradients
from mila.optimizers.moments import bias_correction, blend, step_number
from mila.optimizers.optimizer import LearningRate, Optimizer

_A, _B, _C = 3.4445, -4.7750, 2.0315
"""However often `a x + b x³ + c x⁵` is applied to a number from 0 to 1, the result stays below 1.21."""


class Muon(Optimizer):
    """Moves a matrix along its momentum, with all singular values brought near 1. Other weights follow AdamW.

    So do matrices with "embedding" in their `path`, if `exclude_embeddings`, and those in whose `path` one of the
    regular expressions in `exclude_layers` is found. Name the output layer there.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        adam_beta_1: float = 0.9,
        adam_beta_2: float = 0.999,
        adam_weight_decay: float | None = 0.004,
        epsilon: float = 1e-7,
        weight_decay: float | None = 0.004,
        *,
        exclude_layers: Iterable[str] | None = None,
        exclude_embeddings: bool = True,
        muon_a: float = _A,
        muon_b: float = _B,
        muon_c: float = _C,
        adam_lr_ratio: float = 1,
        momentum: float = 0.95,
        ns_steps: int = 5,
        nesterov: bool = True,
        rms_rate: float | None = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, weight_decay, **kwargs)
        self.adam_beta_1 = checks.number(self, "adam_beta_1", adam_beta_1, "[0, 1)")
        self.adam_beta_2 = checks.number(self, "adam_beta_2", adam_beta_2, "[0, 1)")
        self.adam_weight_decay = adam_weight_decay and checks.number(self, "adam_weight_decay", adam_weight_decay)
        self.adam_lr_ratio = checks.number(self, "adam_lr_ratio", adam_lr_ratio)
        self.epsilon = checks.number(self, "epsilon", epsilon, "(0, inf)")
        self.exclude_layers = [exclude_layers] if isinstance(exclude_layers, str) else list(exclude_layers or ())
        self.exclude_embeddings = exclude_embeddings
        self.muon_a = checks.number(self, "muon_a", muon_a, "(-inf, inf)")
        self.muon_b = checks.number(self, "muon_b", muon_b, "(-inf, inf)")
        self.muon_c = checks.number(self, "muon_c", muon_c, "(-inf, inf)")
        self.momentum = checks.number(self, "momentum", momentum, "[0, 1]")
        self.ns_steps = checks.integer(self, "ns_steps", ns_steps, least=0, most=100)
        self.nesterov = nesterov
        self.rms_rate = None if rms_rate is None else checks.number(self, "rms_rate", rms_rate)

    def _should_use_adamw(self, variable: Variable) -> bool:
        is_embedding = self.exclude_embeddings and "embedding" in variable.path.lower()
        return variable.ndim != 2 or is_embedding or any(re.search(x, variable.path) for x in self.exclude_layers)

    def build(self, variables: Iterable[Variable]) -> None:
        super().build(variables)
        self.momentums: list[Variable] = []
        self.adam_velocities: list[Variable | None] = []
        for weight in self._trainable_variables:
            self.momentums.append(self.add_variable_from_reference(weight, "momentum"))
            is_adams = self._should_use_adamw(weight)
            self.adam_velocities.append(self.add_variable_from_reference(weight, "velocity") if is_adams else None)

    def _is_muons(self, variable: Variable) -> bool:
        if not self.built:
            return not self._should_use_adamw(variable)
        return self.adam_velocities[self._get_variable_index(variable)] is None

    def _is_bounded(self, weight: Variable) -> bool:
        is_usual = not is_replaced(self, "lr_adjust", "zeropower_via_newtonschulz5")
        return super()._is_bounded(weight) and is_usual and (self.muon_a, self.muon_b, self.muon_c) == (_A, _B, _C)

    def mila_update(self, gradients: Gradients, rate: Tensor) -> None:
        if self.adam_weight_decay:
            faults.require_finite([("The learning rate times `adam_weight_decay`", rate * self.adam_weight_decay)], 2)
        super().mila_update(gradients, rate)

    def _mila_decay(self, weight: Variable, rate: Tensor) -> None:
        given = self.mila_state.weight_of(weight)
        if self._is_muons(given):
            super()._mila_decay(weight, rate)
        elif self.adam_weight_decay and not self.mila_state.decay.spares(given):
            weight.assign_sub(weight * (rate * self.adam_weight_decay))

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        m, v = self.momentums[index], self.adam_velocities[index]
        if v is None:
            m.assign(self.momentum * m + gradient)
            heading = gradient + self.momentum * m if self.nesterov else m.value
            orthogonal = self.zeropower_via_newtonschulz5(heading, self.ns_steps)
            variable.assign_sub(self.lr_adjust(learning_rate * orthogonal))
        else:
            blend(m, gradient, self.adam_beta_1)
            blend(v, ops.square(gradient), self.adam_beta_2)
            step = step_number(self, variable.dtype)
            correction = ops.sqrt(bias_correction(self.adam_beta_2, step)) / bias_correction(self.adam_beta_1, step)
            variable.assign_sub(learning_rate * self.adam_lr_ratio * (correction * m / (ops.sqrt(v) + self.epsilon)))

    def lr_adjust(self, x: TensorLike) -> Tensor:
        """Scales a matrix's step, so that its root mean square is about `rms_rate` times the learning rate."""
        step = ops.convert_to_tensor(x)
        return step if self.rms_rate is None else step * (self.rms_rate * max(step.shape) ** 0.5)

    def zeropower_via_newtonschulz5(self, x: TensorLike, steps: int) -> Tensor:
        """Brings a matrix's singular values near 1, by Newton and Schulz's iteration on its shorter side."""
        matrix = ops.convert_to_tensor(x)
        if matrix.ndim < 2:
            raise ValueError(f"Muon can only make matrices orthogonal, but got shape {matrix.shape}.")
        is_tall = matrix.shape[-2] > matrix.shape[-1]
        wide = _transposed(matrix) if is_tall else matrix
        wide = wide / (ops.sqrt(ops.sum(ops.square(wide), (-2, -1), keepdims=True)) + 1e-7)
        for _ in range(steps):
            gram = wide @ _transposed(wide)
            wide = self.muon_a * wide + (self.muon_b * gram + self.muon_c * (gram @ gram)) @ wide
        return _transposed(wide) if is_tall else wide


def _transposed(matrices: Tensor) -> Tensor:
    return ops.swapaxes(matrices, -1, -2)
