"""`numpy_function` and `print`."""

import threading
import time
import traceback
from functools import partial

import numpy as np
import pytest

import mila
from mila import layers, ops
from mila.backend import Spec

X = np.linspace(-2, 2, 12, dtype="float32").reshape(4, 3)
close = partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-6)


def sine(x):
    return np.sin(x)


def sine_gradient(dy, y, x):
    return dy * np.cos(x)


def gradient_of(function, *inputs):
    with mila.GradientTape() as tape:
        y = function(*inputs)
    return tape.gradient(y, list(inputs))


@pytest.mark.parametrize(
    ("function", "outputs", "dtype"),
    [
        (np.sin, None, "float32"),
        (lambda x: x.astype("float64"), np.float32, "float32"),
        (np.argsort, "int32", "int32"),
        (lambda x: x.sum(1), ((None,), "float16"), "float16"),
        (lambda x: float(x.max()), ((), "float32"), "float32"),
        (lambda x: x.T > 0, Spec((3, 4), "bool"), "bool"),
        (lambda x: x[:, ::-2], np.zeros((4, 2), "float32"), "float32"),
    ],
)
def test_ways_to_state_the_output(function, outputs, dtype, run):
    stated = run(lambda x: ops.numpy_function(function, [x + 1], outputs))
    for x in (X, 2 * X, 3 * X):
        found = stated(x)
        assert found.dtype == dtype
        close(found, np.asarray(function(x + 1), dtype))


@pytest.mark.parametrize("dtype", mila.dtypes.FLOATS)
def test_each_float_and_its_gradient(dtype, run):
    def doubled(x):
        return ops.numpy_function(lambda x: 2.0 * x, x, gradient=lambda dy, y, x: dy * y)

    x = ops.cast(X, dtype)
    for found in run(lambda x: (doubled(x), *gradient_of(doubled, x)))(x):
        assert found.dtype == dtype
        np.testing.assert_array_equal(found, x * 2)


def test_several_outputs_and_their_gradients(run):
    def forward(a, b, n):
        return a * b * n, a.argmax(1), a.sum()

    def backward(dy, y, a, b, n):
        return dy[0] * b * n + dy[2], None, None

    def loss(a, b):
        outputs = ["float32", ((4,), "int32"), ((), "float32")]
        product, _, total = ops.numpy_function(forward, [a, b, 2], outputs, backward)
        return ops.sum(product) + 3 * total

    da, db = run(partial(gradient_of, loss))(ops.array(X), ops.array(X + 1))
    close(da, 2 * (X + 1) + 3)
    close(db, 0)


@pytest.mark.parametrize(
    ("function", "outputs", "message"),
    [
        (lambda x: x[0], None, r"float32\[4, 3\], but returned float32\[3\]"),
        (lambda x: x, "int32", r"int32\[4, 3\], but returned float32\[4, 3\]"),
        (lambda x: x > 0, None, r"float32\[4, 3\], but returned bool"),
        (lambda x: None, None, r"float32\[4, 3\], but returned None"),
        (lambda x: x, [None, None], "2 arrays, but returned 1"),
        (lambda x: 2**40, ((), "int32"), r"int32\[\]. The value 1099511627776 is out of range"),
    ],
)
def test_a_wrong_result_is_named(function, outputs, message, run):
    with pytest.raises(ValueError, match=f"`<lambda>` must return {message}"):
        run(lambda x: ops.numpy_function(function, [x], outputs))(X)


def test_a_missing_gradient_is_no_silent_zero(run):
    x = ops.array(X)
    with pytest.raises(ValueError, match=r"`sine`, which has none. Pass `gradient="):
        run(partial(gradient_of, lambda x: x + ops.numpy_function(sine, x)))(x)
    with pytest.raises(ValueError, match="gradient of sine` must return an array or None"):
        run(partial(gradient_of, lambda x: ops.numpy_function(sine, x, gradient=lambda *_: None)))(x)
    (found,) = run(partial(gradient_of, lambda x: x * ops.numpy_function(sine, ops.stop_gradient(x))))(x)
    close(found, np.sin(X))


def test_each_call_is_made_once_for_each_run_and_may_keep_its_arrays(device):
    kept = []

    def keep(x):
        kept.append(x)
        return x + len(kept)

    @mila.jit
    def step(x):
        ops.numpy_function(kept.append, [x * 2], [])
        return ops.numpy_function(keep, [1.0]) - ops.numpy_function(keep, [1.0])

    step.prepare(X)
    assert kept == []
    assert [float(step(X + i)) for i in range(3)] == [-1] * 3
    close(kept[::3], [2 * X, 2 * X + 2, 2 * X + 4])


def test_an_exception_arrives_and_the_step_changes_nothing(device):
    failing = True

    def fragile(x):
        if failing:
            raise KeyError("broken")

    class Model(mila.Sequential):
        def train_step(self, data):
            logs = super().train_step(data)
            ops.numpy_function(fragile, [self.weights[0]], [])
            return logs

    model = Model([mila.Input((3,)), layers.BatchNormalization(), layers.Dense(1)])
    model.compile("adamw", "mse")
    before = model.get_weights()
    with pytest.raises(KeyError, match="broken") as caught:
        model.fit(X, X[:, :1], verbose=0)
    assert traceback.extract_tb(caught.tb)[-1].name == "fragile"
    np.testing.assert_equal(model.get_weights(), before)
    assert int(model.optimizer.iterations) == 0
    failing = False
    model.fit(X, X[:, :1], batch_size=2, verbose=0)
    assert int(model.optimizer.iterations) == 2


def test_it_cannot_use_mila_but_other_threads_can(run):
    weight, inner, found = mila.Variable(X), mila.jit(ops.exp), []
    for function in (ops.exp, inner, lambda x: weight + x):
        with pytest.raises(RuntimeError, match="runs in the middle of a step"):
            run(partial(ops.numpy_function, function))([X])
    thread = threading.Thread(target=lambda: found.append(weight + 1))
    run(lambda x: ops.numpy_function(lambda x: thread.start(), [x], []))(X)
    thread.join()
    close(found[0], X + 1)


def test_nothing_is_called_in_an_untaken_branch_or_after_a_fault(device):
    seen = []

    def noted(x):
        return ops.numpy_function(lambda x: seen.append("call") or x, x, None, lambda dy, *_: seen.append("back") or dy)

    step = mila.jit(partial(gradient_of, lambda x: ops.cond(x > 0, lambda: 3 * noted(x), lambda: x)))
    assert (float(step(ops.array(-1.0))[0]), seen) == (1, [])
    assert (float(step(ops.array(1.0))[0]), seen) == (3, ["call", "back"])
    with pytest.raises(ValueError, match="range"):
        mila.jit(lambda ids: noted(ops.take(X, ids, 0)))(np.array([9])).numpy()
    assert len(seen) == 2


def test_each_turn_of_a_loop_makes_its_calls_once(run, capsys):
    seen = []

    def turn(total, row):
        ops.print("turn")
        wave = ops.numpy_function(lambda x: seen.append(x) or sine(x), row, gradient=sine_gradient)
        return total + ops.sum(wave), None

    def loss(x):
        ops.print("start")
        total, _ = ops.scan(turn, ops.zeros(()), x)
        ops.print("end")
        return total

    close(run(partial(gradient_of, loss))(ops.array(X))[0], np.cos(X))
    close(seen, X)
    assert capsys.readouterr().out.split() == ["start", *["turn"] * 4, "end"]


def test_a_while_loops_gradient_does_not_call_it_again(device):
    def slope(x):
        with mila.GradientTape() as tape:
            y = ops.while_loop(lambda x: x > 0.1, lambda x: ops.numpy_function(sine, x, gradient=sine_gradient), x, 3)
        return tape.gradient(y, x)

    with pytest.raises(ValueError, match="would call `sine` twice"):
        mila.jit(slope)(ops.array(1.0))


class Counter:
    calls = 0

    def __call__(self, x):
        self.calls += 1
        return x + self.calls

    def method(self, x):
        return self(x)


STATE = {"calls": 0, "factor": 1.0}


def count():
    STATE["calls"] += 1
    return STATE["calls"]


def noisy(x):
    return x * STATE["factor"] + count() + np.random.rand() + np.random.default_rng().random() + 0 * time.time()


@pytest.mark.parametrize("kind", ["function", "lambda", "object", "method", "layer", "loop"])
def test_its_own_state_is_neither_frozen_nor_a_reason_to_trace_again(kind, device):
    counter, traces = Counter(), []
    other = Counter()

    class Noisy(mila.Layer):
        def call(self, x):
            return ops.numpy_function(noisy, x)

    layer = Noisy()
    function = {
        "function": lambda x: ops.numpy_function(noisy, x),
        "lambda": lambda x: ops.numpy_function(lambda x: x + count(), x),
        "object": lambda x: ops.numpy_function(counter, x),
        "method": lambda x: ops.numpy_function(other.method, x),
        "layer": layer,
        "loop": lambda x: ops.fori_loop(0, 9, lambda _, x: ops.numpy_function(noisy, x), x),
    }[kind]
    layer(X)

    @mila.jit
    def step(x):
        traces.append(x)
        return function(x) * STATE["factor"]

    STATE["factor"] = 1.0
    assert len({float(step(np.zeros(()))) for _ in range(5)}) == 5
    assert len(traces) == 1
    STATE["factor"] = 0.0
    assert float(step(np.zeros(()))) == 0


def test_a_functional_model_trains_and_is_saved(device, tmp_path):
    def model_with(function):
        mila.utils.set_random_seed(0)
        inputs = mila.Input((3,))
        model = mila.Model(inputs, function(layers.Dense(3)(inputs)))
        model.compile("sgd", "mse")
        model.fit(X, X, batch_size=3, epochs=3, verbose=0)
        return model

    model = model_with(lambda x: ops.numpy_function(sine, [x], ((None, 3), np.float32), sine_gradient))
    assert model.output.shape == (None, 3)
    close(model.predict(X, verbose=0), model_with(ops.sin)(X))
    model.save(path := tmp_path / "model.keras")
    close(mila.saving.load_model(path, custom_objects={"sine": sine, "sine_gradient": sine_gradient})(X), model(X))
    with pytest.raises(ValueError, match="Use a named function"):
        model_with(lambda x: ops.numpy_function(lambda x: x.clip(0), x, gradient=sine_gradient)).save(path)


def test_print_shows_each_run_in_order(run, capsys):
    weight, optimizer = mila.Variable(4.0), mila.optimizers.AdamW(1.0, weight_decay=0, epsilon=1e-30)
    optimizer.build([weight])

    @run
    def step(x):
        ops.print("before", weight, x, sep="|")
        optimizer.apply([ops.ones(())], [weight])
        ops.print(ops.round(weight))
        ops.print("done")

    for i in range(2):
        step(np.array([i, 7]))
        weight.assign(ops.round(weight))
    assert capsys.readouterr().out == "before|4.0|[0 7]\n3.0\ndone\nbefore|3.0|[1 7]\n2.0\ndone\n"


def test_print_in_a_functional_model(device, capsys, tmp_path):
    inputs = mila.Input((1,))
    model = mila.Model(inputs, ops.print("x is", inputs + 1) * 2)
    model.save(tmp_path / "model.keras")
    loaded = mila.saving.load_model(tmp_path / "model.keras")
    assert capsys.readouterr().out == ""
    close(loaded.predict(np.array([[1.0], [2.0]]), batch_size=1, verbose=0), [[4], [6]])
    assert capsys.readouterr().out == "x is [[2.]]\nx is [[3.]]\n"
