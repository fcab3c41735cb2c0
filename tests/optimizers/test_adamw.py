import pickle

import numpy as np
import pytest

import mila
from mila.backend.core.buffer import Spec
from mila.optimizers import Adam, AdamW, schedules
from mila.random import seeds

SHAPES = [(37, 5), (3,), (), (1, 1031)]


def arrays(seed):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=shape).astype("float32") for shape in SHAPES]


def pair(optimizer, value, gradient, dtype="float32"):
    weight, gradient = mila.Variable(value, dtype=dtype), mila.Variable(gradient, dtype=dtype)
    optimizer.add_parameter(weight, gradient)
    return weight, gradient


def program_of(function, *specs):
    return mila.jit(function).prepare(*specs)[0].program


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-7)])
def test_follows_the_formula(run, dtype, tolerance):
    rate, decay, beta_1, beta_2, epsilon = 0.125, 0.25, 0.8, 0.9, 0.01
    optimizer = AdamW(rate, decay, beta_1, beta_2, epsilon)
    weights = [mila.Variable(value, dtype=dtype) for value in arrays(0)]
    apply = run(lambda gradients: optimizer.apply(gradients, weights))
    expected = [(value.astype("float64"), 0, 0) for value in arrays(0)]
    for t in range(1, 6):
        apply(arrays(t))
        for index, g in enumerate(arrays(t)):
            theta, m, v = expected[index]
            m, v = beta_1 * m + (1 - beta_1) * g.astype("float64"), beta_2 * v + (1 - beta_2) * g.astype("float64") ** 2
            step = m / (1 - beta_1**t) / (np.sqrt(v / (1 - beta_2**t)) + epsilon)
            expected[index] = theta - rate * (step + decay * theta), m, v
    for index, weight in enumerate(weights):
        actual = weight, *optimizer.variables[2 + 2 * index : 4 + 2 * index]
        np.testing.assert_allclose([x.numpy() for x in actual], expected[index], atol=tolerance)
    assert int(optimizer.iterations) == 5


def test_adam_adds_epsilon_before_the_bias_correction(device):
    weight = mila.Variable(0.0)
    Adam(1.0, beta_2=0.99, epsilon=0.1).apply([2.0], [weight])
    assert float(weight) == pytest.approx(-2 / (2 + 0.1 / np.sqrt(1 - 0.99)), rel=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_moments_are_float32_zeros_beside_their_weight(device, dtype):
    weight, optimizer = mila.Variable(np.ones(3), dtype=dtype), AdamW()
    weight.buffer_on(mila.backend.get_context(device))
    with mila.device("cpu"):
        optimizer.build([weight])
        moments = optimizer.variables[2:]
        assert [(m.dtype, m.context, m.numpy().any()) for m in moments] == [("float32", weight.context, False)] * 2
        optimizer.apply([np.ones(3)], [weight])
    assert all(m.numpy().all() for m in moments)


def test_one_operation_scales_updates_and_narrows_all_weights_in_place(device):
    weights = [mila.Variable(value) for value in arrays(0) if value.ndim]
    for weight in weights:
        weight.keep_narrow_copy("bfloat16")
    optimizer = mila.optimizers.LossScaleOptimizer(AdamW(0.1, global_clipnorm=1.0))
    program = program_of(lambda gradients: optimizer.apply(gradients, weights), [w.spec for w in weights])
    on_arrays = [node.op.name for node in program.graph.nodes if any(x.ndim for x in node.reads)]
    assert on_arrays == ["sum_of_squares", "adamw"]
    assert not any(home.memory.ndim for home in program.plan.late_writes)

    before = weights[0].numpy()
    program.run([value for value in arrays(1) if value.ndim])
    assert not np.array_equal(weights[0].numpy(), before)
    for weight in weights:
        np.testing.assert_array_equal(weight.narrow.numpy(), weight.numpy().astype(weight.narrow.numpy().dtype))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_master_weights_add_up_small_steps(device, dtype):
    optimizer = AdamW(1e-4, weight_decay=0.0)
    weight, _ = pair(optimizer, np.ones(5), np.ones(5), dtype)
    for _ in range(200):
        optimizer.step()
    master = optimizer.mila_state.extras()["master_0"].numpy()
    np.testing.assert_allclose(master, 0.98, atol=2e-5)
    np.testing.assert_array_equal(weight.numpy(), master.astype(weight.numpy().dtype))


def test_assigning_a_weight_resets_its_master(device):
    optimizer = AdamW(0.5, weight_decay=0.0)
    weight, _ = pair(optimizer, 1.0, 1.0, "bfloat16")
    optimizer.step()
    weight.assign(8.0)
    optimizer.step()
    assert float(weight) == 7.5


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_stochastic_rounding_is_unbiased_and_seeded(device, dtype):
    def train(seed):
        seeds.set_seed(seed)
        optimizer = AdamW(1e-4, weight_decay=0.0, master_weights=False)
        weight, _ = pair(optimizer, np.ones(4096), np.ones(4096), dtype)
        for _ in range(100):
            optimizer.step()
        assert set(optimizer.mila_state.extras()) == {"weight_decay", "rounding_seed"}
        return weight.numpy().astype("float64")

    first = train(1)
    assert first.mean() == pytest.approx(0.99, abs=4e-4)
    assert first.max() < 1 or first.std() < 0.008, "each step must round afresh"
    np.testing.assert_array_equal(train(1), first)
    assert not np.array_equal(train(2), first)


def test_stochastic_rounding_needs_the_fused_update():
    with pytest.raises(ValueError, match="master_weights=True"):
        pair(AdamW(master_weights=False, amsgrad=True), 1.0, 1.0, "bfloat16")


def test_registered_pairs_train_like_apply(device):
    registered, plain = AdamW(0.1), AdamW(0.1)
    pairs = [pair(registered, value, gradient) for value, gradient in zip(arrays(0), arrays(1), strict=True)]
    weights = [mila.Variable(value) for value in arrays(0)]
    for _ in range(3):
        registered.step()
        plain.apply_gradients(zip(arrays(1), weights, strict=True))
    registered.zero_grad()
    assert (registered.parameter_count, int(registered.iterations)) == (len(SHAPES), 3)
    for (weight, gradient), expected in zip(pairs, weights, strict=True):
        np.testing.assert_allclose(weight.numpy(), expected.numpy(), atol=1e-6)
        assert not gradient.numpy().any()


def test_a_pair_added_later_trains_too_also_after_pickling(device):
    optimizer = AdamW(0.1)
    first, _ = pair(optimizer, 0.0, 1.0)
    optimizer.step()
    second, _ = pair(optimizer, 0.0, 1.0)
    optimizer, first, second = pickle.loads(pickle.dumps((optimizer, first, second)))
    optimizer.step()
    assert float(first) == pytest.approx(-0.2, abs=1e-3)
    assert float(second) < 0


@pytest.mark.parametrize(
    ("variable", "gradient", "cause"),
    [
        (None, (3, "float32"), "`variable`"),
        ((3, "float32"), None, "`gradient`"),
        ((3, "float32"), (4, "float32"), "shape"),
        ((3, "float32"), (3, "float16"), "dtype"),
    ],
)
def test_pairs_must_match(variable, gradient, cause):
    optimizer = AdamW()
    with pytest.raises(ValueError, match=cause):
        optimizer.add_parameter(*(x and mila.Variable(np.zeros(x[0]), dtype=x[1]) for x in (variable, gradient)))
    assert optimizer.parameter_count == 0


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_pairs_must_share_a_device(device):
    weight, gradient = mila.Variable(0.0), mila.Variable(0.0)
    weight.buffer_on(mila.backend.get_context(device))
    gradient.buffer_on(mila.backend.get_context("cpu"))
    with pytest.raises(ValueError, match="device"):
        AdamW().add_parameter(weight, gradient)


@pytest.mark.parametrize("method", ["step", "zero_grad"])
def test_nothing_registered(method):
    with pytest.raises(RuntimeError, match="add_parameter"):
        getattr(AdamW(), method)()


def test_readable_defaults():
    optimizer = AdamW()
    assert (optimizer.beta_1, optimizer.beta_2, optimizer.epsilon, optimizer.weight_decay) == (0.9, 0.999, 1e-7, 0.004)
    assert float(optimizer.learning_rate) == pytest.approx(0.001)
    assert (int(optimizer.iterations), optimizer.parameter_count, optimizer.master_weights) == (0, 0, True)


def test_rate_and_decay_change_without_a_new_trace(device):
    optimizer, weight = AdamW(0.5, weight_decay=0.0), mila.Variable(4.0)
    step = mila.jit(lambda gradient: optimizer.apply([gradient], [weight]))
    compiled, _ = step.prepare(Spec((), "float32"))
    step(np.float32(1))
    optimizer.learning_rate, optimizer.weight_decay = 0.25, 2.0
    step(np.float32(1))
    assert float(weight) == pytest.approx(3.5 - 0.25 * (1 + 2 * 3.5), rel=1e-4)
    assert step.prepare(Spec((), "float32"))[0] is compiled


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("learning_rate", value) for value in (0.0, -0.1, float("nan"), "0.1")),
        *((beta, value) for beta in ("beta_1", "beta_2") for value in (-0.1, 1.0)),
        ("epsilon", 0.0),
        *(("weight_decay", value) for value in (-0.1, None)),
    ],
)
def test_senseless_hyperparameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        AdamW(**{name: value})


def test_rate_may_pass_through_zero():
    scheduled, stopped = AdamW(schedules.CosineDecay(0.0, 5, warmup_target=0.1, warmup_steps=2)), AdamW()
    stopped.learning_rate = 0.0
    for optimizer in (scheduled, AdamW.from_config(stopped.get_config()), Adam(0.0)):
        weight = mila.Variable(1.0)
        optimizer.apply([1.0], [weight])
        assert float(weight) == 1
