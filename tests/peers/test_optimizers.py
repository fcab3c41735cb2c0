"""Ten steps of each optimizer, and each schedule, beside Keras's."""

import json

import numpy as np
import pytest

import mila

SHAPES = {"kernel": (5, 3), "bias": (3,), "embeddings": (2, 4), "gain": (), "filters": (2, 1, 3, 4)}
OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "clipvalue": 0.5}),
    ("SGD", {"gradient_accumulation_steps": 3, "momentum": 0.5, "clipnorm": 1.0}),
    ("SGD", {"use_ema": True, "ema_momentum": 0.7}),
    ("RMSprop", {}),
    ("RMSprop", {"rho": 0.7, "momentum": 0.5, "centered": True, "epsilon": 1e-2}),
    ("Adam", {}),
    ("Adam", {"beta_1": 0.0, "beta_2": 0.9, "epsilon": 0.1, "weight_decay": 0.3}),
    ("Adam", {"amsgrad": True, "beta_2": 0.5, "epsilon": 0.1}),
    ("Adam", {"global_clipnorm": 2.0, "loss_scale_factor": 4.0, "epsilon": 0.1}),
    ("Adam", {"use_ema": True, "ema_overwrite_frequency": 4}),
    ("AdamW", {"epsilon": 1e-12}),
    ("AdamW", {"epsilon": 1e-12, "weight_decay": 0.5, "clipnorm": 1.0, "amsgrad": True}),
    ("Adagrad", {"initial_accumulator_value": 0.3}),
    ("Adadelta", {"rho": 0.8, "epsilon": 1e-2}),
    ("Adamax", {"beta_2": 0.8}),
    ("Nadam", {"beta_1": 0.8}),
    ("Lion", {"weight_decay": 0.1}),
    ("Lamb", {}),
    ("Lamb", {"beta_1": 0.5, "beta_2": 0.8, "epsilon": 0.1, "weight_decay": 0.2, "use_ema": True}),
    ("Adafactor", {"weight_decay": 0.1}),
    ("Adafactor", {"learning_rate": 0.5, "relative_step": False, "clip_threshold": 0.5}),
    ("Adafactor", {"beta_2_decay": -0.5, "epsilon_1": 0.1, "epsilon_2": 2.0, "gradient_accumulation_steps": 3}),
    ("Ftrl", {}),
    ("Ftrl", {"l1_regularization_strength": 2.0, "l2_regularization_strength": 3.0, "learning_rate_power": -0.3}),
    ("Ftrl", {"l2_shrinkage_regularization_strength": 0.2, "beta": 0.5, "initial_accumulator_value": 0.0}),
    ("Muon", {}),
    ("Muon", {"exclude_embeddings": False, "nesterov": False, "rms_rate": None, "weight_decay": 0.3, "ns_steps": 3}),
    ("Muon", {"exclude_layers": ["^ker"], "adam_lr_ratio": 0.3, "adam_weight_decay": 0.5, "weight_decay": None}),
    ("Muon", {"muon_a": 1.5, "muon_b": -0.5, "muon_c": 0.0, "adam_weight_decay": None, "clipnorm": 1.0}),
    ("ScheduleFreeAdamW", {}),
    ("ScheduleFreeAdamW", {"beta_1": 0.6, "beta_2": 0.8, "warmup_steps": 4, "weight_decay": 0.3}),
]
SCHEDULES = [
    ("ExponentialDecay", (0.1, 7, 0.5), {}),
    ("ExponentialDecay", (0.1, 7, 0.5), {"staircase": True}),
    ("InverseTimeDecay", (0.1, 7, 0.5), {}),
    ("InverseTimeDecay", (0.1, 7, 0.5), {"staircase": True}),
    ("PiecewiseConstantDecay", ([3, 20], [0.1, 0.05, 0.01]), {}),
    ("PolynomialDecay", (0.1, 12), {"power": 2.0}),
    ("PolynomialDecay", (0.1, 12), {"end_learning_rate": 0.02, "cycle": True}),
    ("CosineDecay", (0.1, 25), {"alpha": 0.1}),
    ("CosineDecay", (0.0, 25), {"warmup_target": 0.1, "warmup_steps": 6}),
    ("CosineDecayRestarts", (0.1, 4), {"m_mul": 0.8, "alpha": 0.1}),
    ("CosineDecayRestarts", (0.1, 9), {"t_mul": 1.0}),
]


def uncompiled(function):
    """Runs only the branch of a `cond` that is taken, and spares JAX a compile on each call."""
    import jax

    return jax.disable_jit()(function)


def train(framework, optimizer, overflowing=(), constraint=None, batches_a_step=1):
    """The weights and the optimizer's variables after ten batches."""
    rng = np.random.default_rng(0)
    weights = [framework.Variable(rng.normal(size=shape), dtype="float32", name=name) for name, shape in SHAPES.items()]
    weights[0].constraint = constraint
    optimizer.build(weights)
    apply = mila.jit(optimizer.apply) if framework is mila else uncompiled(optimizer.apply)
    for step in range(10 // batches_a_step):
        batches = [[rng.normal(size=weight.shape) for weight in weights] for _ in range(batches_a_step)]
        gradients = [np.mean(parts, axis=0).astype("float32") for parts in zip(*batches, strict=True)]
        gradients[1][0] += np.inf if step in overflowing else 0
        apply([framework.ops.convert_to_tensor(gradient) for gradient in gradients], weights)
    optimizer.finalize_variable_values(weights)
    return [np.array(variable.numpy()) for variable in weights + optimizer.variables]


def assert_same_training(keras, make, **options):
    ours, theirs = (train(framework, make(framework.optimizers), **options) for framework in (mila, keras))
    assert [(x.shape, x.dtype) for x in ours] == [(x.shape, x.dtype) for x in theirs]
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def assert_same_config(keras, ours, theirs):
    own = getattr(ours, "_mila_arguments", ())
    config = {key: value for key, value in json.loads(json.dumps(ours.get_config())).items() if key not in own}
    assert type(theirs).from_config(config).get_config() == theirs.get_config()
    assert type(ours).from_config(json.loads(json.dumps(theirs.get_config()))).get_config() == ours.get_config()


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
def test_optimizer(keras, name, options):
    def make(optimizers):
        return getattr(optimizers, name)(**{"learning_rate": 0.05, "name": "given"} | options)

    assert_same_training(keras, make)
    assert_same_config(keras, make(mila.optimizers), make(keras.optimizers))


@pytest.mark.parametrize("name", sorted({name for name, _ in OPTIMIZERS}))
def test_defaults(keras, name):
    keras.backend.clear_session(free_memory=False)
    config = mila.optimizers.get(name.lower()).get_config()
    config.pop("master_weights", None)
    assert type(mila.optimizers.get(config["name"])).__name__ == name
    assert config == keras.optimizers.get(name.lower()).get_config()


@pytest.mark.parametrize("name", ["AdamW", "Muon", "Lamb", "ScheduleFreeAdamW"])
def test_schedule_exclusion_and_constraint(keras, name):
    def make(optimizers):
        rate = optimizers.schedules.CosineDecay(0.0, 8, warmup_target=0.1, warmup_steps=2)
        optimizer = getattr(optimizers, name)(rate, weight_decay=0.5, epsilon=1e-12, name="given")
        optimizer.exclude_from_weight_decay(var_names=["bias"])
        return optimizer

    assert_same_training(keras, make, constraint=lambda weight: weight * 0.9)
    assert_same_config(keras, make(mila.optimizers), make(keras.optimizers))


@pytest.mark.parametrize("options", [{}, {"use_ema": True, "ema_momentum": 0.7, "ema_overwrite_frequency": 2}], ids=str)
def test_accumulating_is_like_larger_batches(keras, options):
    def weights(framework, batches_a_step, **more):
        rate = framework.optimizers.schedules.CosineDecay(0.0, 8, warmup_target=0.1, warmup_steps=2)
        optimizer = framework.optimizers.AdamW(rate, 0.5, epsilon=1e-12, **options, **more)
        return train(framework, optimizer, (), lambda weight: weight * 0.9, batches_a_step)[: len(SHAPES)]

    for actual, expected in zip(weights(mila, 1, gradient_accumulation_steps=2), weights(keras, 2), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["SGD", "Adam", "Muon", "Adafactor", "Ftrl", "ScheduleFreeAdamW"])
def test_loss_scaling(keras, name):
    def make(optimizers):
        inner = getattr(optimizers, name)(0.05, global_clipnorm=0.7, name="inner")
        return optimizers.LossScaleOptimizer(inner, initial_scale=4.0, dynamic_growth_steps=3, name="outer")

    assert_same_training(keras, make, overflowing=(1, 8))
    assert_same_config(keras, make(mila.optimizers), make(keras.optimizers))


@pytest.mark.parametrize(("name", "args", "options"), SCHEDULES, ids=str)
def test_schedule(keras, name, args, options):
    ours, theirs = (getattr(framework.optimizers.schedules, name)(*args, **options) for framework in (mila, keras))
    steps, rate = range(35), uncompiled(theirs.__call__)
    np.testing.assert_allclose([float(ours(s)) for s in steps], [float(rate(s)) for s in steps], rtol=1e-4, atol=1e-7)
    assert ours.get_config() == theirs.get_config()
