import numpy as np
import pytest

import mila
from mila import ops, optimizers
from mila.optimizers import SGD, Adagrad, Adam, AdamW, RMSprop

DIVIDING = "lamb", "adafactor", "ftrl", "muon", "schedulefreeadamw"


def state(optimizer, *weights):
    return [variable.numpy().tolist() for variable in (*weights, *optimizer.variables)]


def stepper(run, optimizer, *weights):
    apply = run(lambda *gradients: optimizer.apply(gradients, weights))

    def step(*gradients):
        apply(*(np.full(2, gradient, "float32") for gradient in gradients))
        return weights[0].numpy()

    return step


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e30])
@pytest.mark.parametrize(
    "name, options",
    [
        *((name, {}) for name in ("sgd", "rmsprop", "adam", "adamw", "nadam", "lion", *DIVIDING)),
        ("adam", {"global_clipnorm": 1.0}),
        ("adam", {"clipnorm": 1.0, "use_ema": True}),
        ("sgd", {"gradient_accumulation_steps": 3}),
    ],
)
def test_a_bad_gradient_changes_nothing(run, name, options, bad):
    optimizer = type(optimizers.get(name))(**options)
    weights = mila.Variable([1.0, 2.0], name="a"), mila.Variable([3.0, 4.0], name="b")
    step = stepper(run, optimizer, *weights)
    step(1, 1)
    before = state(optimizer, *weights)
    with pytest.raises(ValueError, match="norm" if "global_clipnorm" in options else "gradient of 'b'"):
        step(1, bad)
    assert state(optimizer, *weights) == before
    step(1, 1)
    assert state(optimizer, *weights) != before


def test_clipping_values_tames_an_infinite_gradient_but_not_nan(run):
    step = stepper(run, SGD(1.0, clipvalue=0.5), mila.Variable([0.0, 0.0]))
    assert step(np.inf).tolist() == [-0.5, -0.5]
    with pytest.raises(ValueError, match="nan"):
        step(np.nan)


class Logarithmic(optimizers.Optimizer):
    def update_step(self, gradient, variable, learning_rate):
        variable.assign(ops.log(variable - learning_rate * gradient))


@pytest.mark.parametrize(
    "make, dtype, constraint, cause",
    [
        (lambda: SGD(1e38), "float32", None, "learning rate"),
        (lambda: Adam(lambda: np.nan), "float32", None, "learning rate"),
        (lambda: AdamW(1e10), "float32", None, "weight decay"),
        (lambda: Logarithmic(1.0), "float32", None, "new value of 'w'"),
        (lambda: SGD(1.0), "float32", ops.sqrt, "new value of 'w'"),
        (lambda: SGD(1e5), "float16", None, "new value of 'sgd/w'"),
        (lambda: Adam(1e5), "float16", None, "float16"),
        (lambda: optimizers.Lamb(1e5), "float16", None, "new value"),
        (lambda: optimizers.Ftrl(2e-38), "float32", None, "new value"),
        (lambda: optimizers.Muon(1e10, weight_decay=None), "float32", None, "adam_weight_decay"),
    ],
)
def test_nothing_else_makes_a_weight_infinite(run, make, dtype, constraint, cause):
    weight = mila.Variable([1.0, 1.0], dtype=dtype, name="w")
    weight.constraint = constraint
    with pytest.raises(ValueError, match=cause):
        stepper(run, make(), weight)(10)
    assert np.isfinite(weight.numpy()).all()


@pytest.mark.parametrize(
    "make, gradient", [(lambda: RMSprop(rho=0.5, centered=True), 777.7), (lambda: Adagrad(1.0, 0.0, 0.0), 0.0)]
)
def test_a_steady_gradient_divides_by_no_zero(device, make, gradient):
    step = stepper(mila.jit, make(), mila.Variable([0.0, 0.0]))
    assert all(np.isfinite(step(gradient)).all() for _ in range(60))


@pytest.mark.parametrize(
    "name, options",
    [
        *((name, {}) for name in DIVIDING),
        ("adafactor", {"epsilon_1": 0.0}),
        ("ftrl", {"initial_accumulator_value": 0.0}),
        ("ftrl", {"learning_rate": 0.0}),
        ("schedulefreeadamw", {"beta_1": 0.0}),
    ],
)
def test_zeros_and_extremes_leave_all_finite(device, name, options):
    optimizer = type(optimizers.get(name))(**options)
    weights = [mila.Variable(np.zeros(shape, "float32")) for shape in [(), (3,), (3, 4), (2, 3, 4), (2, 1, 3, 4)]]
    apply = mila.jit(lambda gradients: optimizer.apply(gradients, weights))
    for size in 0, 1e-30, 1, 1e17, 0:
        gradients = [np.zeros(weight.shape, "float32") for weight in weights]
        for gradient in gradients:
            gradient.flat[0] = size  # Most rows and columns have none.
        apply(gradients)
        assert all(np.isfinite(variable.numpy()).all() for variable in (*weights, *optimizer.variables))


@pytest.mark.parametrize(
    "make, cause",
    [
        (lambda: optimizers.Lamb(1e6), "norm of 'w'"),
        (lambda: optimizers.Adafactor(1.0, epsilon_2=1e19), "norm of 'w'"),
        (lambda: optimizers.Muon(muon_c=50.0), "new value of 'w'"),
    ],
)
def test_steps_that_feed_on_themselves_are_stopped(run, make, cause):
    optimizer, weight = make(), mila.Variable(np.ones((2, 2), "float32"), name="w")
    apply = run(lambda: optimizer.apply([ops.ones((2, 2))], [weight]))
    with pytest.raises(ValueError, match=cause):
        for _ in range(10):
            apply(), weight.numpy()  # A GPU reports a fault at the next read.
    assert np.isfinite(weight.numpy()).all()
