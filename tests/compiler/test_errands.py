from functools import partial

import numpy as np
import pytest

import mila
from mila import layers
from mila.backend.cpu.runtime.context import CpuContext
from mila.compiler import passes
from mila.compiler.passes.abreast import is_a_chain


def trained():
    mila.utils.set_random_seed(0)
    model = mila.Sequential([mila.Input((4,)), layers.Dense(8, "relu"), layers.Dense(3)])
    model.compile("adamw", mila.losses.SparseCategoricalCrossentropy(from_logits=True))
    data = np.random.default_rng(0).normal(size=(40, 4)), np.arange(40) % 3
    history = model.fit(*data, batch_size=8, epochs=2, verbose=0).history
    return model._train_program(*data, 8)[0].program, [history["loss"], *model.get_weights()]


def test_a_steps_scalars_go_along_with_its_gradients_and_update_in_either_order(monkeypatch):
    with mila.device("cpu"):
        _, expected = trained()
        monkeypatch.setattr(CpuContext, "is_asynchronous", True)
        program, results = trained()
        assert {host.op.name for host in program.plan.errands} == {"backward", "adamw"}
        np.testing.assert_equal(results, expected)
        monkeypatch.setattr(CpuContext, "side_by_side", lambda self, main, aside: (main(), aside()))
        np.testing.assert_equal(trained()[1], expected)


def test_running_beside_changes_no_bit(device, monkeypatch):
    _, expected = trained()
    monkeypatch.setattr("mila.compiler.plan.pair_errands", lambda *_: {})
    np.testing.assert_equal(trained()[1], expected)


def with_pairs(build):
    mila.utils.set_random_seed(0)
    inputs = mila.Input((6, 4))
    model = mila.Model(inputs, layers.Dense(3)(build(inputs)))
    model.compile("adamw", mila.losses.SparseCategoricalCrossentropy(from_logits=True))
    data = np.random.default_rng(0).normal(size=(40, 6, 4)), np.arange(40) % 3
    model.fit(*data, batch_size=8, epochs=2, verbose=0)
    errands = model._train_program(*data, 8)[0].program.plan.errands
    return sum(map(is_a_chain, errands.values())), model.get_weights()


def two_directions(x, cell=layers.LSTM, units=5):
    return layers.Bidirectional(cell(units))(layers.Bidirectional(cell(units, return_sequences=True))(x))


def tables(x):
    ids = mila.ops.cast(abs(x[:, 0]), "int32")
    return layers.concatenate([layers.Embedding(rows, 3)(ids[:, i]) for i, rows in enumerate((9, 50_000, 70_000, 11))])


def twice_the_same(x):
    shared = layers.GRU(5)
    return shared(x) * shared(-x)


@pytest.mark.parametrize(
    ("build", "pairs"),
    [
        (two_directions, 4),
        (partial(two_directions, cell=layers.GRU, units=200), 4),
        (lambda x: layers.GRU(5)(layers.LSTM(5, return_sequences=True)(x)), 0),
        (twice_the_same, 1),
        (tables, 2),
    ],
)
def test_chains_run_abreast_unless_one_needs_the_other(build, pairs, device, monkeypatch):
    with monkeypatch.context() as patch, passes.without("abreast"):
        patch.setattr("mila.compiler.plan.pair_errands", lambda *_: {})
        _, expected = with_pairs(build)
    monkeypatch.setattr(CpuContext, "is_asynchronous", True)
    for order in (lambda _, main, aside: (main(), aside()), lambda _, main, aside: (aside(), main())):
        monkeypatch.setattr(CpuContext, "side_by_side", order)
        np.testing.assert_equal(with_pairs(build), (pairs, expected))
