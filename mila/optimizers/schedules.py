"""Learning rates that depend on the step. They are computed on the device, inside the compiled step."""

import math
from collections.abc import Sequence

from mila import checks, config, dtypes, ops
from mila.graph import Tensor, TensorLike
from mila.registry.configurable import Configurable
from mila.registry.family import Family, subclasses_in


class LearningRateSchedule(Configurable):
    """The base of all schedules. A subclass writes `__call__(step)` in ops; the step is an int32 tensor from 0 up."""

    def __call__(self, step: TensorLike) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} needs a `__call__(step)` that gives the learning rate.")


def _as_float(step: TensorLike) -> Tensor:
    return ops.cast(step, dtypes.accumulator(config.floatx()))


def _half_cosine(fraction: Tensor) -> Tensor:
    """Falls from 1 to 0 as the fraction rises from 0 to 1."""
    return 0.5 * (1 + ops.cos(math.pi * fraction))


class _ByPeriods(LearningRateSchedule):
    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        decay_rate: float,
        staircase: bool = False,
        name: str | None = None,
    ) -> None:
        self.initial_learning_rate = checks.number(self, "initial_learning_rate", initial_learning_rate)
        self.decay_steps = _positive(self, "decay_steps", decay_steps)
        self.decay_rate = checks.number(self, "decay_rate", decay_rate)
        self.staircase = staircase
        self.name = name or type(self).__name__

    def _periods(self, step: TensorLike) -> Tensor:
        periods = _as_float(step) / self.decay_steps
        return ops.floor(periods) if self.staircase else periods


def _positive(owner: object, name: str, steps: float) -> float:
    checks.number(owner, name, steps, "(0, inf)")
    return steps


class ExponentialDecay(_ByPeriods):
    """`initial_learning_rate * decay_rate ** (step / decay_steps)`. `staircase` rounds the exponent down."""

    def __call__(self, step: TensorLike) -> Tensor:
        return self.initial_learning_rate * self.decay_rate ** self._periods(step)


class InverseTimeDecay(_ByPeriods):
    """`initial_learning_rate / (1 + decay_rate * (step / decay_steps))`. `staircase` rounds the quotient down."""

    def __call__(self, step: TensorLike) -> Tensor:
        return self.initial_learning_rate / (1 + self.decay_rate * self._periods(step))


class PiecewiseConstantDecay(LearningRateSchedule):
    """`values[i]` up to and including step `boundaries[i]`, and the last value from then on."""

    def __init__(self, boundaries: Sequence[int], values: Sequence[float], name: str = "PiecewiseConstant") -> None:
        if len(values) != len(boundaries) + 1 or list(boundaries) != sorted(boundaries):
            raise ValueError(
                "PiecewiseConstantDecay needs rising `boundaries` and one more of `values` than of them, "
                f"but got boundaries={boundaries} and values={values}."
            )
        self.boundaries = list(boundaries)
        self.values = [checks.number(self, "values", value) for value in values]
        self.name = name

    def __call__(self, step: TensorLike) -> Tensor:
        rate = _as_float(self.values[0])
        for boundary, value in zip(self.boundaries, self.values[1:], strict=True):
            rate = ops.where(ops.greater(step, boundary), value, rate)
        return rate


class PolynomialDecay(LearningRateSchedule):
    """Falls to `end_learning_rate` as `(1 - step / decay_steps) ** power`. `cycle` stretches the span at each end."""

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        end_learning_rate: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        name: str = "PolynomialDecay",
    ) -> None:
        self.initial_learning_rate = checks.number(self, "initial_learning_rate", initial_learning_rate)
        self.decay_steps = _positive(self, "decay_steps", decay_steps)
        self.end_learning_rate = checks.number(self, "end_learning_rate", end_learning_rate)
        self.power = checks.number(self, "power", power)
        self.cycle = cycle
        self.name = name

    def __call__(self, step: TensorLike) -> Tensor:
        periods = _as_float(step) / self.decay_steps
        done = periods / ops.maximum(ops.ceil(periods), 1) if self.cycle else ops.minimum(periods, 1)
        return (self.initial_learning_rate - self.end_learning_rate) * (1 - done) ** self.power + self.end_learning_rate


class CosineDecay(LearningRateSchedule):
    """Falls along half a cosine to `alpha` times its peak. With a `warmup_target`, it first rises straight to that."""

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        alpha: float = 0.0,
        name: str = "CosineDecay",
        warmup_target: float | None = None,
        warmup_steps: float = 0,
    ) -> None:
        self.initial_learning_rate = checks.number(self, "initial_learning_rate", initial_learning_rate)
        self.decay_steps = _positive(self, "decay_steps", decay_steps)
        self.alpha = checks.number(self, "alpha", alpha)
        self.name = name
        self.warmup_target = warmup_target and checks.number(self, "warmup_target", warmup_target)
        self.warmup_steps = warmup_steps and _positive(self, "warmup_steps", warmup_steps)

    def __call__(self, step: TensorLike) -> Tensor:
        step, start = _as_float(step), self.initial_learning_rate
        peak, warmup = (start, 0) if self.warmup_target is None else (self.warmup_target, self.warmup_steps)
        done = ops.minimum((step - warmup) / self.decay_steps, 1)
        falling = peak * (self.alpha + (1 - self.alpha) * _half_cosine(done))
        return ops.where(step < warmup, start + (peak - start) * (step / warmup), falling) if warmup else falling


class CosineDecayRestarts(LearningRateSchedule):
    """Cosine decays in a row, each `t_mul` times as long and `m_mul` times as high as the one before."""

    def __init__(
        self,
        initial_learning_rate: float,
        first_decay_steps: float,
        t_mul: float = 2.0,
        m_mul: float = 1.0,
        alpha: float = 0.0,
        name: str = "SGDRDecay",
    ) -> None:
        self.initial_learning_rate = checks.number(self, "initial_learning_rate", initial_learning_rate)
        self.first_decay_steps = _positive(self, "first_decay_steps", first_decay_steps)
        self.t_mul = _positive(self, "t_mul", t_mul)
        self.m_mul = checks.number(self, "m_mul", m_mul)
        self.alpha = checks.number(self, "alpha", alpha)
        self.name = name

    def __call__(self, step: TensorLike) -> Tensor:
        time, growth = _as_float(step) / self.first_decay_steps, self.t_mul
        if growth == 1:
            restarts = ops.floor(time)
            done = time - restarts
        else:
            length = 1 + time * (growth - 1)  # Of a decay that would start now.
            restarts = ops.floor(ops.log(length) / math.log(growth) + 1e-6)
            done = (length / growth**restarts - 1) / (growth - 1)
        return self.initial_learning_rate * (self.alpha + (1 - self.alpha) * self.m_mul**restarts * _half_cosine(done))


_CLASSES = subclasses_in(globals(), LearningRateSchedule)
_FAMILY = Family[LearningRateSchedule]("optimizers.schedules", _CLASSES, "learning_rate_schedule")
serialize, deserialize = _FAMILY.serialize, _FAMILY.deserialize
__all__ = sorted([*_CLASSES, "deserialize", "serialize"])
