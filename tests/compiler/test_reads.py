"""A program holds while every Python value that its trace read keeps that value."""

import dataclasses
import functools
import random
import time
import types

import numpy as np
import pytest

import mila
from mila import layers, ops

X = np.ones((1, 2), "float32")
GAIN = 1.0


def model_of(call, **attributes):
    """A model of one layer with this `call`, and the list of its traces."""
    traces = []

    class Own(layers.Layer):
        def __call__(self, x):
            traces.append(None)
            return super().__call__(x)

    Own.call = call
    layer = Own()
    for name, value in attributes.items():
        setattr(layer, name, value)
    return mila.Sequential([layer]), layer, traces


def first(model):
    return float(model.predict_on_batch(X)[0, 0])


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: float = 1.0


class Settings:
    shared = 1.0

    def __init__(self):
        self.gain, self.unused = 1.0, 0

    @property
    def doubled(self):
        return 2 * self.gain

    def scale(self, x):
        return x * self.gain

    def __call__(self, x):
        return x * self.gain


def scaled_by(settings, x):
    return x * settings.gain


def set_item(key):
    return lambda value: value.__setitem__(key, 3.0)


def set_gain(value):
    value.gain = 3.0


KEY = "gain"
HELD = {
    "list": (lambda: [1.0], lambda held, x: x * held[0], set_item(0)),
    "list as a whole": (lambda: [1.0], lambda held, x: x * sum(held), lambda held: held.append(2.0)),
    "dict": (lambda: {"gain": 1.0}, lambda held, x: x * held["gain"], set_item("gain")),
    "computed key": (lambda: {"gain": 1.0}, lambda held, x: x * held[KEY], set_item("gain")),
    "get": (dict, lambda held, x: x * held.get("gain", 1.0), set_item("gain")),
    "nested": (lambda: {"a": [Settings()]}, lambda held, x: x * held["a"][0].gain, lambda h: set_gain(h["a"][0])),
    "array": (lambda: np.ones(2, "float32"), lambda held, x: x * held, set_item(0)),
    "large array": (lambda: np.ones(1 << 19, "float32"), lambda held, x: x * held[:2], lambda held: held.fill(3)),
    "namespace": (lambda: types.SimpleNamespace(gain=1.0), lambda held, x: x * held.gain, set_gain),
    "slots": (Slotted, scaled_by, set_gain),
    "passed on": (Settings, scaled_by, set_gain),
    "method": (Settings, lambda held, x: held.scale(x), set_gain),
    "property": (Settings, lambda held, x: x * held.doubled / 2, set_gain),
    "callable": (Settings, lambda held, x: held(x), set_gain),
    "partial": (lambda: functools.partial(scaled_by, Settings()), lambda f, x: f(x), lambda f: set_gain(f.args[0])),
}


@pytest.mark.parametrize("root", ["closure", "attribute", "argument"])
@pytest.mark.parametrize("make, use, change", HELD.values(), ids=HELD)
def test_a_value_changed_in_place_is_followed(root, make, use, change):
    held = make()
    if root == "argument":
        if isinstance(held, list | dict | np.ndarray):
            held = types.SimpleNamespace(inner=held)
            function, target = mila.jit(lambda x, box: use(box.inner, x)), held.inner
        else:
            function, target = mila.jit(lambda x, box: use(box, x)), held
        result = lambda: float(function(X, held)[0, 0])  # noqa: E731
    else:
        call = (lambda self, x: use(held, x)) if root == "closure" else (lambda self, x: use(self.held, x))
        model, layer, _ = model_of(call, held=held)
        result, target = functools.partial(first, model), held if root == "closure" else layer.held
    assert result() == 1
    change(target)
    assert result() == 3


def test_attributes_globals_and_closures_are_followed(monkeypatch):
    cell = 1.0

    def helper(x):
        return [x * GAIN for _ in range(1)].pop()

    def call(self, x):
        return helper(x) * cell * self.gain * self.of_class * Settings.shared * getattr(self, "late", 1)

    model, layer, _ = model_of(call, gain=1.0)
    type(layer).of_class = 1.0
    results = [first(model)]
    cell = 2.0
    results.append(first(model))
    for owner, name in ((layer, "gain"), (type(layer), "of_class"), (Settings, "shared"), (layer, "late")):
        monkeypatch.setattr(owner, name, 2.0, raising=False)
        results.append(first(model))
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    assert [*results, first(model)] == [1, 2, 4, 8, 16, 32, 64]


def test_what_was_not_read_causes_no_trace():
    settings, log, table = Settings(), [], {"gain": 1.0, "other": 0}

    def call(self, x):
        log.append(x.shape)
        self.shapes.append(x.shape)
        self.width = x.shape[1]
        return x * settings.gain * table["gain"] * self.width / 2

    model, layer, traces = model_of(call, shapes=[], unused=0)
    first(model), model.predict_on_batch(np.ones((1, 3), "float32"))
    traces.clear()
    settings.unused = table["other"] = layer.unused = 5
    settings.gain = float("1.0")
    assert (first(model), traces) == (1, [])


def test_an_earlier_value_gets_its_program_back():
    model, layer, traces = model_of(lambda self, x: x * self.gain, gain=1.0)
    first(model)
    traces.clear()
    for layer.gain in (2.0, 1.0, 2.0):
        assert first(model) == layer.gain
    assert len(traces) == 1


def test_settings_of_built_in_objects_are_followed(device):
    model = mila.Sequential([mila.Input((2,)), layers.Dense(1, kernel_initializer="ones"), layers.LeakyReLU(0.5)])
    model.compile(mila.optimizers.SGD(0.0), mila.losses.Huber(1.0))
    assert model.test_on_batch(-X, X[:, :1]) == 1.5
    model.layers[1].negative_slope = 1.0
    assert model.test_on_batch(-X, X[:, :1]) == 2.5
    model.loss.delta = 3.0
    assert model.test_on_batch(-X, X[:, :1]) == 4.5
    model.layers[0].kernel.regularizer = mila.regularizers.L1(1.0)
    assert model.test_on_batch(-X, X[:, :1]) == 6.5


def test_callbacks_reach_the_loss_and_the_rate_within_an_epoch(device):
    state = types.SimpleNamespace(weight=1.0, rate=1.0)
    model = mila.Sequential([mila.Input((2,)), layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(mila.optimizers.SGD(lambda: state.rate), lambda _, y: state.weight * ops.sum(y, -1))

    def change(batch, logs):
        state.weight, state.rate = (10.0, 1.0) if batch == 0 else (10.0, 10.0)

    hook = mila.callbacks.LambdaCallback(on_train_batch_end=change)
    model.fit(np.ones((3, 2)), np.ones(3), batch_size=1, verbose=0, callbacks=[hook])
    assert model.get_weights()[0].ravel().tolist() == [-111, -111]


def test_work_that_a_flag_allows_once_is_done_once(device):
    class Calibrated(layers.Layer):
        is_calibrated = False

        def build(self, shape):
            self.count = self.add_weight((), "zeros", trainable=False)
            self.gain = self.add_weight((), "ones")

        def call(self, x, training=False):
            if training and not self.is_calibrated:
                self.count.assign_add(1)
                self.is_calibrated = True
            return x * self.gain

    model = mila.Sequential([mila.Input((2,)), layer := Calibrated()])
    model.compile("sgd", "mse")
    model.fit(np.ones((40, 2)), np.ones((40, 2)), batch_size=1, verbose=0)
    assert (float(layer.count), int(model.optimizer.iterations)) == (1, 40)


def test_a_counter_counts_and_is_then_refused():
    def call(self, x):
        self.calls += 1
        return x * self.calls

    model, *_ = model_of(call, calls=0)
    before = first(model)
    assert first(model) == before + 1
    with pytest.raises(ValueError, match=r"`calls` of Own.*Variable"):
        first(model)


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw",
    [
        np.random.random,
        lambda: np.random.rand(),
        lambda: random.uniform(0, 1),
        lambda: RNG.random(),
        lambda: np.random.default_rng().random(),
        lambda: time.perf_counter_ns() % 999_983,
    ],
)
def test_the_hosts_chance_is_never_repeated(draw):
    model, *_ = model_of(lambda self, x: x + draw())
    assert first(model) != first(model)
    with pytest.raises(ValueError, match=r"mila\.random"):
        first(model)


def test_chance_that_does_not_reach_the_graph_is_fine():
    started = []

    def call(self, x, training=False):
        started.append(time.time())
        if training:
            x = x + np.random.rand()
        return x + np.random.default_rng(3).random()

    model, *_ = model_of(call)
    assert len({first(model) for _ in range(5)}) == 1


def test_a_replaced_head_is_trained_and_the_old_one_is_not(device):
    class Net(mila.Model):
        def __init__(self):
            super().__init__()
            self.head = layers.Dense(1)

        def call(self, x):
            return self.head(x)

    model = Net()
    model.compile(mila.optimizers.SGD(0.1), "mse")
    model.fit(X, X[:, :1], verbose=0)
    old, model.head = model.head, layers.Dense(1, kernel_initializer="zeros")
    before = old.get_weights()
    assert model.fit(X, X[:, :1], epochs=2, verbose=0).history["loss"] == pytest.approx([1, 0.16])
    np.testing.assert_equal(old.get_weights(), before)


def test_weight_decay_that_is_switched_off_and_on_has_its_new_value():
    weight, optimizer = mila.Variable([1.0]), mila.optimizers.SGD(1.0, weight_decay=0.5)
    step = mila.jit(lambda: optimizer.apply([ops.zeros(1)], [weight]))
    step()
    optimizer.weight_decay = None
    optimizer.weight_decay = 0.25
    step()
    assert float(weight) == 0.375


def test_a_metric_that_makes_its_sums_late_is_reset_and_read(device):
    class Late(mila.metrics.Metric):
        def update_state(self, y_true, y_pred, sample_weight=None):
            if len(y_true) == 1:
                if not hasattr(self, "rows"):
                    self.rows = self.add_variable()
                self.rows.assign_add(1)

        def result(self):
            return getattr(self, "rows", 0.0)

    model = mila.Sequential([mila.Input((2,)), layers.Dense(1)])
    model.compile("sgd", "mse", metrics=[Late()])
    history = model.fit(np.ones((3, 2)), np.ones(3), batch_size=2, epochs=3, verbose=0).history
    assert history["late"] == [1, 1, 1]
