import numpy as np

import mila
from mila import layers
from mila.backend.cpu.runtime.context import CpuContext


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
