"""A user's layer or model loads as it was saved, and not as its constructor makes it."""

from functools import partial
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mila
from mila import layers, ops
from tests.saving.samples import MODEL_SUFFIXES, SUFFIXES, X, Y, bits, load, save, trained

register = mila.saving.register_keras_serializable("own")


@pytest.fixture(params=MODEL_SUFFIXES)
def reloaded(request, tmp_path):
    """Saves twice, so that what was loaded must save whole too."""

    def through_files(model):
        for _ in range(2):
            model = load(save(model, tmp_path / f"m{request.param}"))
        return model

    return through_files


@register
class Head(layers.Layer):
    def __init__(self, kept=4, gain=1.0, activation="linear", token="", **kwargs):
        super().__init__(**kwargs)
        self.kept, self._gain, self.token = kept, gain, token
        self.activation, self.offsets = mila.activations.get(activation), {"all": [0.0]}

    def call(self, x):
        self.last_input = x
        return self.activation(x[:, : self.kept] * self._gain + self.offsets["all"][-1])

    def get_config(self):
        return super().get_config()


@register
class Projection(layers.Layer):
    def __init__(self, scale=1.0, **kwargs):
        super().__init__(**kwargs)
        self.scale = scale

    def build(self, shape):
        self.matrix = ops.convert_to_tensor(np.random.normal(size=(shape[-1], 2)) * self.scale)
        self.order = np.random.permutation(shape[-1])

    def call(self, x):
        return ops.take(x, self.order, axis=1) @ self.matrix


@register
class Net(mila.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.top, self.norm = layers.Dense(2), layers.BatchNormalization()
        self.blocks, self.spare = [layers.Dense(4), layers.Dense(4), layers.ReLU()], None

    def call(self, x):
        for block in [*self.blocks, self.norm, self.spare or layers.Identity(), self.top]:
            x = block(x)
        return x


@register
class Modal(mila.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.branches = {"ids": layers.Embedding(3, 2), "floats": layers.Dense(2), "unused": layers.Dense(2)}

    def call(self, x, mode):
        return self.branches[mode](x)


def stack(*parts):
    return mila.Sequential([mila.Input((4,)), *parts])


def test_omitted_and_changed_settings(reloaded):
    head = Head(gain=3.0, activation="tanh")
    head.kept = 3
    model = stack(head, layers.Dense(2))
    head.offsets["all"].append(0.5)
    assert_array_equal(reloaded(model)(X), model(X))


@register
class Tuned(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.options, self.function = SimpleNamespace(gain=1.0, token="open sesame"), halved

    def call(self, x):
        return self.function(x) * self.options.gain


def halved(x):
    return x / 2


def test_a_changed_field_beside_a_function_that_no_one_registered(reloaded):
    model = stack(tuned := Tuned())
    tuned.options.gain = 3.0
    assert_array_equal(reloaded(model)(X), model(X))


@register
class Holder(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.held = ["as made"]

    def call(self, x):
        return x * len(self.held)


@pytest.mark.parametrize("dtype", ["complex64", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_an_array_in_an_attribute_keeps_its_dtype(dtype, reloaded):
    model = stack(holder := Holder())
    holder.held = [np.array([0.5, -3], dtype), np.complex64(2j)]
    mila.tree.map_structure(partial(assert_array_equal, strict=True), reloaded(model).layers[0].held, holder.held)


@pytest.mark.parametrize("held", [np.array(["a"], "T"), np.zeros(1, "V2"), [np.timedelta64(1, "D")]])
def test_an_attribute_that_is_not_plain_does_not_stop_the_save(held, reloaded):
    model = stack(holder := Holder())
    holder.held = held
    assert reloaded(model).layers[0].held == ["as made"]


def test_results_that_a_layer_only_holds_stay_out_of_the_file(tmp_path):
    model = stack(head := Head(), Tuned())
    head.token = "open sesame"
    model(X)
    content = save(model, tmp_path / "m.h5").read_bytes()
    assert b"open sesame" not in content and X.tobytes() not in content


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_constants_that_build_drew(suffix, tmp_path):
    model = stack(Projection())
    assert_array_equal(load(save(model, tmp_path / f"m{suffix}"), lambda: stack(Projection()))(X), model(X))


def test_load_weights_leaves_other_settings_and_what_follows_from_them(tmp_path):
    model = stack(Projection(scale=0.0))
    model.load_weights(save(stack(Projection()), tmp_path / "m.weights.h5"))
    assert not model(X).numpy().any()


@pytest.mark.parametrize(
    "change",
    [
        lambda net: setattr(net, "top", layers.Dense(2, "tanh", use_bias=False)),
        lambda net: setattr(net, "top", mila.Sequential([layers.Dense(3), layers.Dense(2)])),
        lambda net: setattr(net, "spare", layers.Dense(7)),
        lambda net: setattr(net.top, "activation", lambda x: x * 3),
        lambda net: setattr(net.norm, "epsilon", 0.5),
        lambda net: setattr(net.norm, "trainable", False),
        lambda net: net.blocks.append(Projection()),
        lambda net: net.blocks.pop(0),
        lambda net: net.blocks.pop(),
        lambda net: mila.config.set_dtype_policy("mixed_bfloat16") or setattr(net, "top", layers.Dense(2)),
    ],
)
def test_changed_parts(change, reloaded):
    model = Net()
    change(model)
    mila.config.set_dtype_policy("float32")
    model.compile("adam", "mse")
    loaded = reloaded(trained(model))
    assert_array_equal(loaded(X), model(X))
    assert bits(trained(loaded)) == bits(trained(model))


def test_required_arguments_and_untaken_branches(reloaded):
    model, inputs = Modal(), {"ids": np.array([[2, 0]]), "floats": X}
    expected = {mode: model(x, mode=mode) for mode, x in inputs.items()}
    loaded = reloaded(model)
    mila.tree.map_structure(assert_array_equal, {mode: loaded(x, mode) for mode, x in inputs.items()}, expected)
    assert not loaded.branches["unused"].built


def test_a_changed_setting_of_a_loss(reloaded):
    @register
    class Scaled(mila.losses.Loss):
        def __init__(self, factor=1.0):
            super().__init__()
            self.factor = factor

        def call(self, y_true, y_pred):
            return self.factor * ops.abs(y_true - y_pred)

    model, loss = stack(layers.Dense(2)), Scaled()
    model.compile("sgd", loss)
    loss.factor = 5.0
    assert reloaded(model).test_on_batch(X, Y) == model.test_on_batch(X, Y)


def test_arguments_that_get_config_leaves_out(reloaded):
    @register
    class Forgetful(layers.Layer):
        def __init__(self, width, power=1, **kwargs):
            super().__init__(**kwargs)
            self.kernel, self.function = self.add_weight((4, width)), lambda x: x**power

        def call(self, x):
            return self.function(x @ self.kernel)

        def get_config(self):
            return {}

    model = stack(Forgetful(3, power=2))
    assert_array_equal(reloaded(model)(X), model(X))


def test_a_required_argument_that_cannot_be_stored_is_refused_before_training(tmp_path):
    class Wrapper(layers.Layer):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def call(self, x):
            return self.inner(x)

        def get_config(self):
            return {}

    model = stack(Wrapper(layers.Dense(2)))
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match=r"Wrapper.*leaves out the argument `inner`"):
        model.fit(X, Y, callbacks=[mila.callbacks.ModelCheckpoint(tmp_path / "m.keras")], verbose=0)
    assert int(model.optimizer.iterations) == 0


def test_a_stack_without_an_input_takes_what_it_took(reloaded):
    ids = 2**24 + np.array([[1], [2], [3]])
    model = mila.Sequential([layers.IntegerLookup(vocabulary=ids.ravel().tolist()), layers.Embedding(4, 1)])
    expected = model.predict_on_batch(ids)
    assert_array_equal(reloaded(model).predict_on_batch(ids), expected)
    model = mila.Sequential([layers.Dense(1)])
    model(np.ones((1, 4), "uint8"))
    assert_array_equal(reloaded(model)(X), model(X))
