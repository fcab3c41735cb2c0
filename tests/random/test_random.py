import json
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import ops, random
from mila.random import seeds

N = 40_000
DRAWS = {
    "uniform": lambda seed: random.uniform((50,), seed=seed),
    "normal": lambda seed: random.normal((50,), seed=seed),
    "truncated_normal": lambda seed: random.truncated_normal((50,), seed=seed),
    "gamma": lambda seed: random.gamma((50,), 0.2, seed=seed),
    "beta": lambda seed: random.beta((50,), 0.2, 0.2, seed=seed),
    "randint": lambda seed: random.randint((50,), 0, 9, seed=seed),
    "categorical": lambda seed: random.categorical(ops.zeros((1, 9)), 50, seed=seed),
    "shuffle": lambda seed: random.shuffle(ops.arange(50), seed=seed),
    "dropout": lambda seed: random.dropout(ops.ones(50), 0.5, seed=seed),
}
each_draw = pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
normal_cdf = np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)


@pytest.mark.parametrize(
    ("draw", "cdf"),
    [
        (lambda: random.uniform((N,), -1, 3, seed=0), lambda x: (x + 1) / 4),
        (lambda: random.normal((N,), 1, 2, seed=0), lambda x: normal_cdf((x - 1) / 2)),
        (
            lambda: random.truncated_normal((N,), 1, 2, seed=0),
            lambda x: (normal_cdf((x - 1) / 2) - normal_cdf(-2)) / math.erf(math.sqrt(2)),
        ),
        (lambda: random.randint((N,), -(2**40), 0, "int64", seed=0), lambda x: x / 2**40 + 1),
        (lambda: random.gamma((N,), 0.5, seed=0), lambda x: 2 * normal_cdf(np.sqrt(2 * x)) - 1),
        (lambda: random.gamma((N,), 3, seed=0), lambda x: 1 - np.exp(-x) * (1 + x + x * x / 2)),
        (lambda: random.gamma((N,), 1e7, seed=0), lambda x: normal_cdf((x - 1e7) / math.sqrt(1e7))),
        (lambda: random.beta((N,), 0.2, 1, seed=0), lambda x: x**0.2),
        (lambda: random.beta((N,), 2, 2, seed=0), lambda x: x * x * (3 - 2 * x)),
    ],
    ids=["uniform", "normal", "truncated_normal", "randint", "gamma .5", "gamma 3", "gamma 1e7", "beta .2", "beta 2"],
)
def test_distributions(draw, cdf, device):
    """Kolmogorov and Smirnov's test, at a level of 0.1%, and no correlation between neighbours."""
    levels = cdf(draw().numpy().astype(float))
    assert 0 <= levels.min() <= levels.max() <= 1
    assert np.abs(np.sort(levels) - np.arange(N) / N).max() < 1.95 / math.sqrt(N)
    assert abs(np.corrcoef(levels[1:], levels[:-1])[0, 1]) < 4 / math.sqrt(N)


def test_beta_takes_traced_concentrations_however_small(device):
    alpha = np.float32([1e-6, 0.01, 0.2, 1])
    values = mila.jit(lambda alpha: random.beta((N, 4), alpha, alpha, seed=0))(alpha).numpy()
    assert_allclose(values.mean(0), 0.5, atol=0.01)
    assert_allclose(values.var(0), 1 / (8 * alpha + 4), atol=0.002)


@pytest.mark.parametrize("alpha", [0, -1.0, math.nan, np.float32([1, 0])], ids=str)
def test_a_concentration_must_be_positive(alpha, device):
    with pytest.raises(ValueError, match=r"random\.gamma needs `alpha`"):
        random.gamma((2,), alpha)
    with pytest.raises(ValueError, match=r"random\.beta needs `beta`"):
        random.beta((2,), 1, alpha)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_uniform_never_rounds_up_to_its_bound(dtype, device):
    values = random.uniform((N,), 1, 2, dtype, seed=0)
    assert values.dtype == dtype
    assert 1 <= float(ops.min(values)) < float(ops.max(values)) < 2


def test_classes_follow_their_probabilities(device):
    samples = random.categorical([[0, math.log(3), -math.inf], [0, 0, 1e4]], N, seed=0).numpy()
    assert_allclose([np.bincount(row, minlength=3) / N for row in samples], [[0.25, 0.75, 0], [0, 0, 1]], atol=0.01)
    assert 2 not in samples[0]


def test_shuffle_moves_whole_slices(device):
    x = np.arange(40).reshape(2, 20)
    shuffled = random.shuffle(x, axis=1, seed=0).numpy()
    assert_array_equal(shuffled[:, np.argsort(shuffled[0])], x)


def test_dropout_scales_what_it_keeps_and_its_gradient_alike(run):
    def step(x):
        with mila.GradientTape() as tape:
            y = random.dropout(x, 0.2, noise_shape=(None, 1), seed=0)
        return y, tape.gradient(y, x)

    y, gradient = map(np.asarray, run(step)(ops.ones((N, 2))))
    assert_array_equal(np.unique(y), [0, 1.25])
    assert_array_equal(y[:, 0], y[:, 1])
    assert_array_equal(gradient, y)
    assert y.mean() == pytest.approx(1, abs=0.01)


def test_dropping_all_at_a_traced_rate_leaves_a_gradient_of_zero(run):
    assert run(ops.grad(random.dropout))(ops.ones(2), ops.array(1.0)).tolist() == [0, 0]


@each_draw
def test_an_integer_seed_repeats(draw, device):
    assert_array_equal(draw(3), draw(3))
    assert not np.array_equal(draw(3), draw(4))


@each_draw
def test_a_generator_moves_on_alike_eagerly_and_replayed(draw, device):
    one, other, compiled = random.SeedGenerator(7), random.SeedGenerator(7), mila.jit(draw)
    eager = [draw(one) for _ in range(3)]
    assert_allclose([compiled(other) for _ in range(3)], eager, atol=1e-6)
    assert len(np.unique(eager, axis=0)) == 3


def test_a_generators_state_settles_its_draws(device):
    one, other = random.SeedGenerator(), random.SeedGenerator()
    assert int(one.state) != int(other.state)
    other.state.assign(one.state)
    assert_array_equal(DRAWS["normal"](one), DRAWS["normal"](other))


def test_the_global_state_can_be_seeded_and_restored(run):
    on_device = run(lambda: DRAWS["uniform"](None))

    def draw():
        return [*on_device().numpy(), seeds.host_rng().random()]

    seeds.set_seed(1)
    first, saved, second = draw(), json.dumps(seeds.get_state()), draw()
    assert set(first).isdisjoint(second)
    seeds.set_seed(1)
    assert draw() == first
    seeds.set_seed(2)
    seeds.set_state(json.loads(saved))
    assert draw() == second


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: random.normal((2,), seed=1.5), "A seed must be"),
        (lambda: random.uniform((2,), dtype="int32"), "dtype"),
        (lambda: random.randint((2,), 3, 3), "to choose from"),
        (lambda: random.categorical([1.0, 2.0], 1), "batch, classes"),
        (lambda: random.randint((2,), 0, 2**32), "wider `dtype`"),
        (lambda: random.randint((2,), np.int64(3), np.int64(3)), "to choose from"),
        (lambda: random.randint((2,), 0, ops.array(1000), "int8"), "wider `dtype`"),
        (lambda: random.randint((2,), ops.array(5), ops.array(3)), "below its `minval`"),
        (lambda: random.categorical(ops.zeros((1, 129)), 1, "int8"), "wider `dtype`"),
        (lambda: random.dropout([1.0], 1.5), "rate"),
        (lambda: random.dropout([1.0], np.float32(-1)), "rate"),
        (lambda: random.dropout([1.0], ops.array(1.5)), "rate"),
        (lambda: random.dropout([1.0], 0.5, noise_shape=(1, 1)), "noise_shape"),
        (lambda: random.dropout([1.0], 0.5, noise_shape=(2,)), "noise_shape"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_randint_reaches_both_ends_of_its_dtype(run):
    values = run(lambda low, high: random.randint((N,), low, high, "int8", seed=0))(ops.array(-128), ops.array(128))
    assert_array_equal(np.unique(values), range(-128, 128))


@pytest.mark.parametrize(("trials", "chance"), [(0, 0.5), (1, 0.3), (19, 0.5), (21, 0.5), (400, 0.93), (10**9, 3e-9)])
def test_binomial_draws_have_their_distribution(trials, chance, run):
    draws = run(lambda n: mila.random.binomial((20_000,), n, chance, seed=3))(ops.array(trials)).numpy()
    outcomes = range(min(trials, 400) + 1)
    log_masses = [
        math.log(math.comb(trials, k)) + k * math.log(chance) + (trials - k) * math.log1p(-chance) for k in outcomes
    ]
    assert draws.max() <= trials
    assert abs((draws[:, None] <= outcomes).mean(0) - np.exp(log_masses).cumsum()).max() < 0.012


def test_binomial_at_the_ends_and_beyond(device):
    assert mila.random.binomial((2,), 70, [0, 1]).tolist() == [0, 70]
    for trials, chance, name in (-1, 0.5, "counts"), (2.5, 0.5, "counts"), (3, 1.5, "probabilities"):
        with pytest.raises(ValueError, match=name):
            mila.random.binomial((2,), trials, chance)
