"""The methods that subclasses of Keras's optimizers override."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila import ops, optimizers


def stepped(optimizer, run, gradient=((3.0, 4.0),)):
    weight = mila.Variable(np.ones((1, 2), "float32"))
    run(lambda gradient: optimizer.apply([gradient], [weight]))(ops.array(gradient))
    return weight.numpy()[0]


def test_an_override_of_clipping(run):
    class Halving(optimizers.SGD):
        def _clip_gradients(self, grads):
            return [gradient / 2 for gradient in super()._clip_gradients(grads)]

    assert_allclose(stepped(Halving(1.0, global_clipnorm=1, loss_scale_factor=2), run), [0.7, 0.6], rtol=1e-6)
    assert_allclose(stepped(optimizers.LossScaleOptimizer(Halving(1.0)), run, [[np.inf, 1]]), 1)
    with pytest.raises(ValueError, match="gradient"):
        stepped(Halving(1.0), run, [[np.nan, 1]])


@pytest.mark.parametrize("base", [optimizers.AdamW, optimizers.SGD, optimizers.Muon])
def test_an_override_of_decay(run, base):
    class Twice(base):
        def _apply_weight_decay(self, variables):
            super()._apply_weight_decay([*variables, *variables])

    assert_allclose(stepped(Twice(0.5, weight_decay=1), run, [[0.0, 0.0]]), 0.25)


def test_overrides_of_muons_steps(run):
    class Plain(optimizers.Muon):
        def zeropower_via_newtonschulz5(self, x, steps):
            return x

        def lr_adjust(self, x):
            return 2 * x

    assert_allclose(stepped(Plain(1.0, weight_decay=None, nesterov=False), run), [-5, -7])


def test_an_override_that_nothing_would_call_is_refused():
    class Own(optimizers.SGD):
        def _backend_update_step(self, grads, variables, learning_rate):
            return

    with pytest.raises(ValueError, match="Own replaces `_backend_update_step`"):
        Own()


def test_loss_scaling_takes_the_idle_arguments_of_old_configs():
    config = optimizers.LossScaleOptimizer(optimizers.SGD()).get_config()
    assert optimizers.LossScaleOptimizer.from_config(config | {"clipnorm": None, "use_ema": False}).clipnorm is None
    with pytest.raises(ValueError, match="the optimizer inside"):
        optimizers.LossScaleOptimizer.from_config(config | {"clipnorm": 1.0})
