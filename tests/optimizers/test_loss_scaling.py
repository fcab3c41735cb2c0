import numpy as np
import pytest

import mila
from mila import mixed_precision, ops
from mila.optimizers import SGD, AdamW, LossScaleOptimizer


class Wrapping(SGD):
    def apply(self, grads, trainable_variables=None):
        super().apply([ops.clip(gradient, -1, 1) for gradient in grads], trainable_variables)


def stepper(optimizer, weight):
    """A compiled step for the loss `sum(slope * weight)`."""

    @mila.jit
    def step(slope):
        with mila.GradientTape() as tape:
            loss = optimizer.scale_loss(ops.sum(slope * weight))
        optimizer.apply(tape.gradient(loss, [weight]), [weight])

    return lambda *slope: step(np.float32(slope))


@pytest.mark.parametrize("bad", [np.inf, np.nan])
@pytest.mark.parametrize("kind", [SGD, AdamW, Wrapping])
def test_an_overflow_is_skipped_and_halves_the_scale(device, kind, bad):
    weight, expected, plain = mila.Variable([1.0, 2.0]), mila.Variable([1.0, 2.0]), kind(0.1, use_ema=True)
    optimizer = LossScaleOptimizer(kind(0.1, use_ema=True), initial_scale=8.0, dynamic_growth_steps=2)
    step, scales = stepper(optimizer, weight), []
    for slope in [(1, 2), (1, bad), (3, -0.5), (2, 2), (-1, 1)]:
        step(*slope)
        scales.append(float(optimizer.dynamic_scale))
        if np.isfinite(slope).all():
            plain.apply([np.float32(slope)], [expected])
    assert scales == [8, 4, 4, 8, 8]
    assert int(optimizer.iterations) == 4
    for actual, wanted in zip([weight, *optimizer.variables[4:]], [expected, *plain.variables], strict=True):
        np.testing.assert_allclose(actual.numpy(), wanted.numpy(), rtol=1e-5)


def test_an_overflow_drops_all_that_was_accumulated(device):
    weight = mila.Variable([0.0])
    optimizer = LossScaleOptimizer(SGD(1.0, gradient_accumulation_steps=2), initial_scale=8.0)
    step = stepper(optimizer, weight)
    for slope in (np.inf, 100, 1, 3):
        step(slope)
    assert (float(weight), int(optimizer.iterations), float(optimizer.dynamic_scale)) == (-2, 1, 4)


def test_scaling_saves_float16_gradients_from_underflow(device):
    def moved(optimizer):
        weight = mila.Variable([0.0])
        with mila.GradientTape() as tape:
            loss = optimizer.scale_loss(ops.cast(ops.cast(weight, "float16") * 3, "float32") * 1e-8)
        optimizer.apply(tape.gradient(loss, [weight]), [weight])
        return -float(weight)

    assert moved(SGD(1.0)) == 0
    assert moved(LossScaleOptimizer(SGD(1.0))) == pytest.approx(3e-8, rel=1e-2)


def test_training_recovers_from_a_long_run_of_overflows(device):
    weight = mila.Variable([0.0])
    step = stepper(LossScaleOptimizer(SGD(1.0)), weight)
    for slope in [np.nan] * 39 + [1]:
        step(slope)
    assert float(weight) == -1


def test_gradients_that_no_scale_makes_finite_raise(device):
    weight = mila.Variable([0.0])
    step = stepper(LossScaleOptimizer(SGD(1.0)), weight)
    with pytest.raises(ValueError, match="smallest loss scale"):
        for _ in range(40):
            step(np.nan)
        weight.numpy()
    assert float(weight) == 0


def test_hyperparameters_are_those_of_the_inner_optimizer():
    inner = AdamW(0.5, 0.25)
    optimizer = LossScaleOptimizer(inner)
    assert (float(optimizer.learning_rate), optimizer.weight_decay) == (0.5, 0.25)
    optimizer.learning_rate, optimizer.weight_decay = 0.125, 0.1
    assert (float(inner.learning_rate), inner.weight_decay) == (0.125, 0.1)
    assert LossScaleOptimizer.from_config(optimizer.get_config()).inner_optimizer.get_config() == inner.get_config()


@pytest.mark.parametrize(
    "name, value, expected", [("momentum", 0.5, -3.5), ("use_ema", True, 0.99 * -1.01 + 0.01 * -3)]
)
def test_any_setting_reaches_the_inner_optimizer(name, value, expected):
    weight, optimizer = mila.Variable([0.0]), LossScaleOptimizer(SGD(1.0))
    step = stepper(optimizer, weight)
    step(1)
    setattr(optimizer, name, value)
    step(1), step(1)
    optimizer.finalize_variable_values([weight])
    assert getattr(optimizer, name) == getattr(optimizer.inner_optimizer, name) == value
    assert float(weight) == pytest.approx(expected)


def test_global_policy():
    mixed_precision.set_global_policy(mixed_precision.Policy("mixed_float16"))
    policy = mixed_precision.global_policy()
    assert (policy.compute_dtype, policy.variable_dtype) == ("float16", "float32")
