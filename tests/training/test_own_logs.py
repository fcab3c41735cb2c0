import numpy as np
import pytest

import mila
from mila import layers, ops

X = np.zeros((7, 1), "float32")
Y = np.array([10, 10, 10, 1, 1, 1, 4], "float32")[:, None]


class Own(mila.Sequential):
    def __init__(self, make_logs, **options):
        super().__init__([mila.Input((1,)), layers.Dense(1)])
        self.make_logs, self.tracker = make_logs, mila.metrics.Mean(name="tracked")
        self.seen = self.add_weight((), "zeros", trainable=False)
        self.compile("sgd", **options)

    def train_step(self, data):
        self.seen.assign_add(ops.sum(data[1]))
        return self.make_logs(self, ops.abs(data[1] - self(data[0]))[:, 0])

    test_step = train_step


def tracking(model, errors):
    model.tracker.update_state(ops.max(errors))
    return {"tracked": ops.max(errors), "twice": 2 * model.tracker.result(), "loss": ops.mean(errors)}


@pytest.mark.parametrize("run_eagerly", [False, True])
@pytest.mark.parametrize(
    "make_logs, expected",
    [
        (lambda model, errors: {"loss": ops.mean(errors)}, {"loss": 37 / 7}),
        (lambda model, errors: {"loss": errors, "error": ops.mean(errors)}, {"loss": 37 / 7, "error": 37 / 7}),
        (lambda model, errors: {"tracked": ops.mean(errors)}, {"tracked": 37 / 7}),
        (tracking, {"tracked": 5, "twice": 10, "loss": 37 / 7}),
    ],
)
def test_a_batchs_value_becomes_the_mean_over_rows(device, run_eagerly, make_logs, expected):
    model = Own(make_logs, run_eagerly=run_eagerly)
    history = model.fit(X, Y, batch_size=3, epochs=2, shuffle=False, validation_data=(X, Y), verbose=0).history
    for name, value in expected.items():
        assert history[name] + history[f"val_{name}"] == pytest.approx([value] * 4)
    assert model.test_on_batch(X[:2], Y[:2], return_dict=True)[next(iter(expected))] == 10


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_state_is_logged_as_it_ends(run_eagerly):
    model = Own(lambda model, errors: {"seen": model.seen, "half": model.seen / 2}, run_eagerly=run_eagerly)
    assert model.evaluate(X, Y, batch_size=3, verbose=0, return_dict=True) == {"half": 18.5, "seen": 37}
