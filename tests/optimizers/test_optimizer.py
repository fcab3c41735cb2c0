import copy

import numpy as np
import pytest

import mila
from mila import ops, optimizers
from mila.optimizers import SGD, Adam, AdamW, schedules

NAMES = ["sgd", "rmsprop", "adam", "adamw", "adagrad", "adadelta", "adamax", "nadam", "lion"]
NAMES += ["lamb", "adafactor", "ftrl", "muon", "schedulefreeadamw"]


def vector(*values, **options):
    return mila.Variable(np.array(values, "float32"), **options)


def step(optimizer, weights, *gradients):
    optimizer.apply([np.array(gradient, "float32") for gradient in gradients], weights)


def state(*variables):
    return [variable.numpy().tolist() for variable in variables]


@pytest.mark.parametrize("name", NAMES)
def test_compiled_steps_equal_eager_ones_and_descend(device, name):
    def train(run):
        optimizer, weight = optimizers.get(name), vector(1, -2, 3)
        optimizer.learning_rate = 0.1
        descend = run(lambda: optimizer.apply([2 * weight], [weight]))
        for _ in range(4):
            descend()
        return weight.numpy()

    compiled = train(mila.jit)
    np.testing.assert_allclose(compiled, train(lambda function: function), rtol=1e-5)
    assert (abs(compiled) < [1, 2, 3]).all()


@pytest.mark.parametrize("name", NAMES)
def test_copy_and_config_with_state_continue_alike(name):
    optimizer, weights = optimizers.get(name), [vector(1, 2)]
    step(optimizer, weights, [1, -1])
    rebuilt, its_weights = optimizers.deserialize(optimizers.serialize(optimizer)), [vector(*weights[0].numpy())]
    rebuilt.build(its_weights)
    optimizer.save_own_variables(store := {})
    rebuilt.load_own_variables(store)
    runs = [(optimizer, weights), copy.deepcopy((optimizer, weights)), (rebuilt, its_weights)]
    for run in runs:
        step(*run, [0.5, 2])
    assert state(*runs[0][1]) == state(*runs[1][1]) == state(*runs[2][1])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"clipvalue": 3.5}, [[-3, 3.5], [-3.5]]),
        ({"clipnorm": 6.0}, [[-3, 4], [-6]]),
        ({"global_clipnorm": 6.5}, [[-1.5, 2], [-6]]),
        ({"global_clipnorm": 20.0}, [[-3, 4], [-12]]),
        ({"global_clipnorm": 6.5, "loss_scale_factor": 4.0}, [[-0.75, 1], [-3]]),
    ],
)
def test_clipping(device, options, expected):
    weights = [vector(0, 0), vector(0)]
    step(SGD(1.0, **options), weights, [3, -4], [12])
    for weight, values in zip(weights, expected, strict=True):
        np.testing.assert_allclose(weight.numpy(), values, rtol=1e-6)


@pytest.mark.parametrize("kind", [SGD, AdamW])
def test_accumulation_equals_steps_on_the_mean(run, kind):
    gradients = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")
    accumulating, plain = (kind(0.1, global_clipnorm=0.5, gradient_accumulation_steps=n) for n in (3, None))
    weight, expected = vector(1, 2, 3, 4), vector(1, 2, 3, 4)
    apply = run(lambda gradient: accumulating.apply([gradient], [weight]))
    for group in gradients:
        for gradient in group:
            np.testing.assert_allclose(weight.numpy(), expected.numpy(), rtol=1e-5)
            apply(gradient)
        step(plain, [expected], group.mean(0))
    np.testing.assert_allclose(weight.numpy(), expected.numpy(), rtol=1e-5)
    assert int(accumulating.iterations) == 2


@pytest.mark.parametrize("kind", [SGD, AdamW])
def test_exclusion_from_weight_decay(device, kind):
    weights, optimizer = [vector(1, name=name) for name in ("kernel", "bias", "table")], kind(0.5, weight_decay=0.5)
    optimizer.exclude_from_weight_decay(weights[2:], ["^bi"])
    step(optimizer, weights, [0], [0], [0])
    assert state(*weights) == [[0.75], [1], [1]]


@pytest.mark.parametrize("kind", [SGD, Adam])
def test_constraint_follows_the_update(device, kind):
    weight = vector(0.5, 2)
    weight.constraint = ops.relu
    step(kind(1.0), [weight], [1, 1])
    np.testing.assert_allclose(weight.numpy(), [0, 1], atol=1e-4)


def test_moving_average_replaces_the_weights_at_the_end():
    weight, optimizer = vector(0), SGD(1.0, use_ema=True, ema_momentum=0.5)
    for _ in range(3):
        step(optimizer, [weight], [-4])
    assert state(weight) == [[12]]
    optimizer.finalize_variable_values([weight])
    assert state(weight) == [[9]]


@pytest.mark.parametrize("kind", [SGD, Adam])
def test_an_untaken_branch_changes_nothing(device, kind):
    weight, optimizer = vector(1), kind(0.5)
    optimizer.build([weight])
    maybe = mila.jit(lambda go: ops.cond(go, lambda: step(optimizer, [weight], [1]), lambda: None))
    before = state(weight, *optimizer.variables)
    maybe(np.False_)
    assert state(weight, *optimizer.variables) == before
    maybe(np.True_)
    assert (float(weight), int(optimizer.iterations)) == (pytest.approx(0.5, abs=1e-4), 1)


def test_16_bit_weights_get_masters(device):
    weight, optimizer = vector(1, dtype="bfloat16"), SGD(2.0**-12)
    descend = mila.jit(lambda: step(optimizer, [weight], [1]))
    for _ in range(64):
        descend()
    assert float(weight) == 1 - 2.0**-6


def test_new_weights_get_slots_and_old_ones_keep_theirs():
    old, new, optimizer = vector(0, name="old"), vector(0, 0, name="new"), Adam(beta_1=0.5, beta_2=0.5, amsgrad=True)
    step(optimizer, [old], [8])
    step(optimizer, [new, old], [2, 2], [0])
    fresh = Adam(amsgrad=True)
    fresh.build([new, old])
    assert [v.name for v in optimizer.variables] == [v.name for v in fresh.variables]
    assert state(*optimizer.variables[2:]) == [[1, 1], [2, 2], [2], [16], [2, 2], [32]]


def test_changed_settings_reach_a_compiled_step():
    weight, optimizer = vector(0), SGD(1.0)
    descend = mila.jit(lambda: step(optimizer, [weight], [4]))
    descend()
    optimizer.clipvalue = 2.0
    descend()
    optimizer.learning_rate = schedules.PiecewiseConstantDecay([1], [1.0, 0.5])
    descend()
    assert state(weight) == [[-7]]
    assert [variable.name for variable in optimizer.variables] == ["iteration"]
    with pytest.raises(TypeError, match="schedule"):
        optimizer.learning_rate = 0.1


class SignMomentum(optimizers.Optimizer):
    def __init__(self, learning_rate=0.5, keep=0.5, **kwargs):
        super().__init__(learning_rate, **kwargs)
        self.keep = keep

    def build(self, variables):
        if self.built:
            return
        super().build(variables)
        self.means = [self.add_variable_from_reference(variable, "mean") for variable in variables]

    def update_step(self, gradient, variable, learning_rate):
        mean = self.means[self._get_variable_index(variable)]
        self.assign(mean, self.keep * mean + gradient)
        self.assign_sub(variable, learning_rate * ops.sign(mean))


def test_subclass(run):
    optimizer, weight = SignMomentum.from_config(SignMomentum(keep=0.25, clipvalue=4.0).get_config()), vector(0)
    descend = run(lambda gradient: optimizer.apply([gradient], [weight]))
    for gradient in (8, -0.5, -0.5):
        descend(np.float32([gradient]))
    assert state(weight, optimizer.variables[2]) == [[-0.5], [-0.375]]


def test_an_overridden_update_step_is_not_fused_away():
    class Ascent(Adam):
        def update_step(self, gradient, variable, learning_rate):
            super().update_step(-gradient, variable, learning_rate)

    step(Ascent(1.0), [weight := vector(0)], [3])
    assert float(weight) == pytest.approx(1, abs=1e-4)


def test_an_assigned_update_step_is_not_fused_away():
    optimizer = Adam()
    optimizer.update_step = lambda gradient, variable, learning_rate: variable.assign(gradient)
    step(optimizer, [weight := vector(0)], [3])
    assert float(weight) == 3


def test_a_subclass_may_call_a_slot_momentum():
    class Own(optimizers.Optimizer):
        def build(self, variables):
            super().build(variables)
            self.momentum = self.add_variable((3,), name="momentum")

    optimizer = Own(0.1)
    optimizer.build([vector(0)]), optimizer.build([vector(0)])
    assert [variable.name for variable in optimizer.variables[2:]] == ["momentum"]


def test_missing_gradients():
    weights, optimizer = [vector(1, name="used"), vector(1, name="unused")], AdamW(0.5)
    with pytest.raises(ValueError, match="no gradients"):
        optimizer.apply([None, None], weights)
    with pytest.warns(UserWarning, match=r"\['unused'\]"):
        optimizer.apply([[1.0], None], weights)
    assert float(weights[0]) < float(weights[1]) == 1


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: step(SGD(), [vector(1, 2)], [1]), r"shape \(1,\).*shape \(2,\)"),
        (lambda: step(SGD(), [vector(1)], [1], [1]), "2 gradients and 1 weights"),
        (lambda: step(SGD(), [vector(1)] * 2, [1], [1]), "twice"),
        (lambda: step(SGD(), [np.ones(1)], [1]), "ndarray"),
        (lambda: SGD().set_weights([np.zeros(())] * 3), "build"),
        (lambda: SGD(lr=0.1), "no argument `lr`. It takes learning_rate, momentum"),
        (lambda: SGD(decay=0.1), "no argument `decay`"),
        (lambda: SGD(momentum=9), "momentum"),
        (lambda: SGD(clipnorm=-1.0), "clipnorm"),
        (lambda: SGD(clipnorm=1.0, clipvalue=1.0), "only one"),
        (lambda: SGD(gradient_accumulation_steps=1), "gradient_accumulation_steps"),
        (lambda: setattr(SGD(), "learning_rate", -1), "learning_rate"),
        (lambda: optimizers.get("adamm"), "adamm"),
        (lambda: optimizers.get(0.1), "Expected one of mila's optimizers"),
        (lambda: schedules.CosineDecay(0.1, 0), "decay_steps"),
        (lambda: schedules.PiecewiseConstantDecay([5, 2], [3, 2, 1]), "rising"),
    ],
)
def test_mistakes_are_named(action, message):
    with pytest.raises(ValueError, match=message):
        action()


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (schedules.ExponentialDecay(8, 2, 0.25), [8, 4, 2, 1]),
        (schedules.InverseTimeDecay(8, 2, 3, staircase=True), [8, 8, 2, 2]),
        (schedules.PiecewiseConstantDecay([0, 2], [3, 2, 1]), [3, 2, 2, 1]),
        (schedules.PolynomialDecay(9, 2, 1, power=2), [9, 3, 1, 1]),
        (schedules.CosineDecay(0, 2, alpha=0.5, warmup_target=8, warmup_steps=2), [0, 4, 8, 6, 4, 4]),
        (schedules.CosineDecayRestarts(8, 1, m_mul=0.5), [8, 4, 2, 2]),
    ],
)
def test_schedule_drives_a_compiled_step(device, schedule, rates):
    weight, optimizer = vector(0), SGD(schedules.deserialize(schedules.serialize(schedule)))
    descend = mila.jit(lambda: step(optimizer, [weight], [-1]))
    for rate in rates:
        assert float(optimizer.learning_rate) == pytest.approx(rate, abs=1e-5)
        descend()
    assert float(weight) == pytest.approx(sum(rates), abs=1e-4)


def test_a_setting_that_needs_slots_can_be_switched_on_later():
    weight, optimizer = vector(0), SGD(1.0)
    descend = mila.jit(lambda: step(optimizer, [weight], [1]))
    descend()
    optimizer.momentum = 0.5
    descend(), descend()
    assert state(weight) == [[-3.5]]
    with pytest.raises(AttributeError, match="learning_rate"):
        optimizer.lr = 0.1


def test_schedule_free_steps_start_from_weights_that_were_set_after_the_build():
    optimizer, weight = optimizers.ScheduleFreeAdamW(0.5), vector(1, 2)
    optimizer.build([weight])
    weight.assign([10, 20])
    step(optimizer, [weight], [1, -1])
    np.testing.assert_allclose(weight.numpy(), [9.5, 20.5])


@pytest.mark.parametrize("name", ["lamb", "adafactor", "ftrl", "muon", "schedulefreeadamw"])
@pytest.mark.parametrize("policy", ["bfloat16", "mixed_float16"])
def test_a_16_bit_run_follows_float32_and_resumes_to_the_bit(device, tmp_path, name, policy):
    x = np.random.default_rng(0).normal(size=(8, 4)).astype("float32")

    def started(dtype):
        model = mila.Sequential([mila.Input((4,)), mila.layers.Dense(3, kernel_initializer="identity", dtype=dtype)])
        inner = type(optimizers.get(name))(0.01, gradient_accumulation_steps=2, use_ema=True)
        model.compile(optimizers.LossScaleOptimizer(inner, 8.0) if dtype == "mixed_float16" else inner, "mse")
        return model

    def trained(model, steps):
        return [model.train_on_batch(x, x[:, 1:]) for _ in range(steps)]

    losses = trained(model := started(policy), 3)
    model.save(tmp_path / "m.keras")
    resumed = mila.saving.load_model(tmp_path / "m.keras")
    later = trained(model, 4)
    assert trained(resumed, 4) == later
    assert state(*resumed.weights, *resumed.optimizer.variables) == state(*model.weights, *model.optimizer.variables)
    np.testing.assert_allclose(losses + later, trained(started("float32"), 7), rtol=0.01)
