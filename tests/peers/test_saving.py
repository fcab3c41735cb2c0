"""Files go both ways between mila and Keras. Each builder takes the framework to build with."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila

SUFFIXES = [".keras", ".h5", ".weights.h5"]


def images(k):
    L = k.layers
    model = k.Sequential(
        [
            k.Input((6, 6, 2)),
            L.Rescaling(0.5),
            L.Conv2D(3, 2, activation="relu", kernel_regularizer=k.regularizers.L2(0.01)),
            L.BatchNormalization(),
            L.SeparableConv2D(3, 2, trainable=False),
            L.Conv2DTranspose(2, 2),
            L.MaxPooling2D(),
            L.Flatten(),
            L.Dense(2, kernel_constraint=k.constraints.MaxNorm(2)),
        ]
    )
    schedule = k.optimizers.schedules.ExponentialDecay(0.01, 2, 0.5)
    model.compile(k.optimizers.SGD(schedule, momentum=0.9), k.losses.Huber(), metrics=[k.metrics.MeanAbsoluteError()])
    return model


def sequences(k):
    L = k.layers
    x = k.Input((3, 4))
    attended = L.LayerNormalization()(x + L.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True))
    steps, state = L.GRU(2, return_sequences=True, return_state=True)(attended)
    cells = L.RNN([L.LSTMCell(2), L.SimpleRNNCell(2)])(L.TimeDistributed(L.Dense(2))(steps))
    model = k.Model(x, L.Bidirectional(L.LSTM(2), "sum")(steps) * state + cells)
    model.compile(k.optimizers.RMSprop(0.01), "mse")
    return model


def nested(k):
    L = k.layers
    x, inner = k.Input((4,)), k.Input((4,))
    tower = k.Model(inner, L.Dense(4)(L.Dense(4, "tanh", trainable=False)(inner)))
    head = k.Sequential([k.Input((4,)), L.PReLU(), L.Dense(2)])
    model = k.Model(x, head(tower(k.ops.concatenate([tower(x)[:, :3], k.ops.mean(x, 1, keepdims=True)], axis=1))))
    model.compile(k.optimizers.AdamW(0.01, epsilon=1e-12), k.losses.mean_squared_error, metrics=["mae"])
    return model


def custom_objects(k):
    class Net(k.Model):
        def __init__(self, width, **kwargs):
            super().__init__(**kwargs)
            self.width = width
            self.blocks = [[k.layers.Dense(width)], {"norm": k.layers.LayerNormalization()}]
            self.top = k.layers.Dense(2)
            self._gate = k.layers.Dense(2)
            self.gain = self.add_weight((2,), "ones")

        def build(self, input_shape):
            self.call(k.ops.zeros((1, *input_shape[1:])))

        def call(self, x):
            return self.top(self.blocks[1]["norm"](self.blocks[0][0](x))) * self._gate(x) * self.gain

        def get_config(self):
            return {"width": self.width}

    return {"Net": Net}


def subclassed(k):
    model = custom_objects(k)["Net"](3)
    model.compile(k.optimizers.Adam(0.01), "mse")
    model(np.zeros((1, 4), "float32"))
    return model


INPUT_SHAPES = {images: (6, 6, 2), sequences: (3, 4), nested: (4,), subclassed: (4,)}


def reopen(k, build, model, path):
    if not path.name.endswith(".weights.h5"):
        model.save(path)
        return k.saving.load_model(path, custom_objects(k))
    model.save_weights(path)
    fresh = build(k)
    fresh.optimizer.build(fresh.trainable_variables)
    fresh.load_weights(path)
    return fresh


@pytest.mark.parametrize("build", INPUT_SHAPES)
@pytest.mark.parametrize("writer", ["mila", "keras"])
def test_the_other_framework_predicts_the_same_and_has_the_optimizers_state(keras, tmp_path, writer, build):
    source, target = (mila, keras) if writer == "mila" else (keras, mila)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(4, *INPUT_SHAPES[build])).astype("float32"), rng.normal(size=(4, 2)).astype("float32")
    model = build(source)
    model.train_on_batch(x, y)
    for suffix in SUFFIXES:
        if build is subclassed and suffix == ".h5":
            continue  # Keras's own `.h5` holds no shapes to build a subclass with.
        opened = reopen(target, build, model, tmp_path / f"m{suffix}")
        assert_allclose(opened(x), model(x), atol=1e-5)
        assert [w.trainable for w in opened.weights] == [w.trainable for w in model.weights]
        if target is mila or suffix != ".h5":  # Keras 3.16 drops the optimizer's state from any `.h5`.
            for got, expected in zip(opened.optimizer.variables, model.optimizer.variables, strict=True):
                assert_array_equal(got.numpy(), expected.numpy())


@pytest.mark.parametrize("writer", ["mila", "keras"])
def test_shards_and_folders_go_both_ways(keras, tmp_path, writer):
    source, target = (mila, keras) if writer == "mila" else (keras, mila)
    model, fresh, x = nested(source), nested(target), np.ones((2, 4), "float32")
    model.train_on_batch(x, x[:, :2])
    for _ in range(2):
        model.save_weights(tmp_path / "m.weights.json", max_shard_size=70 / 2**30)
    model.save(tmp_path / "folder", zipped=False)
    fresh.optimizer.build(fresh.trainable_variables)
    fresh.load_weights(tmp_path / "m.weights.json")
    for opened in (fresh, target.saving.load_model(tmp_path / "folder")):
        pairs = zip(opened.weights + opened.optimizer.variables, model.weights + model.optimizer.variables, strict=True)
        for got, expected in pairs:
            assert_array_equal(got.numpy(), expected.numpy())


def test_wrapped_weights_load_with_the_paths_that_muon_goes_by(keras, tmp_path):
    model = sequences(keras)
    model.train_on_batch(np.zeros((1, 3, 4)), np.zeros((1, 2)))
    assert [w.path for w in reopen(mila, None, model, tmp_path / "m.keras").weights] == [w.path for w in model.weights]


@pytest.mark.parametrize("name", ["Muon", "Lamb", "Adafactor", "Ftrl", "ScheduleFreeAdamW"])
def test_the_other_framework_trains_on_alike(keras, tmp_path, name):
    x, y = np.arange(12).reshape(4, 3) % 5, np.eye(4, 3, dtype="float32")
    for source, target in ((mila, keras), (keras, mila)):
        source.utils.set_random_seed(0)
        L, options = source.layers, {"exclude_layers": ["head"]} if name == "Muon" else {}
        tower = source.Sequential([L.Dense(4), L.Dense(3)], name="text_embedding")
        stack = L.Embedding(5, 4, name="table"), L.GRU(4), tower, L.Dense(4, "tanh"), L.Dense(3, name="head")
        model = source.Sequential([source.Input((3,), dtype="int32"), *stack])
        model.compile(getattr(source.optimizers, name)(0.01, **options), "mse")
        model.train_on_batch(x, y)
        opened = reopen(target, None, model, tmp_path / "m.keras")
        for got, expected in zip(opened.optimizer.variables, model.optimizer.variables, strict=True):
            assert_array_equal(got.numpy(), expected.numpy(), strict=True)
        for each in (model, opened):
            each.train_on_batch(x, y)
        for got, expected in zip(opened.get_weights(), model.get_weights(), strict=True):
            assert_allclose(got, expected, atol=1e-5)


@pytest.mark.parametrize(
    "policy, name", [("bfloat16", "AdamW"), ("mixed_float16", "AdamW"), ("mixed_float16", "Adafactor")]
)
def test_16_bit_models_go_both_ways(keras, tmp_path, policy, name):
    def build(k):
        model = k.Sequential([k.Input((4,)), k.layers.Dense(2, dtype=policy)])
        optimizer = getattr(k.optimizers, name)()
        model.compile(k.optimizers.LossScaleOptimizer(optimizer) if policy == "mixed_float16" else optimizer, "mse")
        model.train_on_batch(np.ones((2, 4), "float32"), np.zeros((2, 2), "float32"))
        return model

    for source, target in ((mila, keras), (keras, mila)):
        model = build(source)
        opened = reopen(target, build, model, tmp_path / "m.keras")
        assert opened.layers[0].dtype_policy.name == policy
        assert_array_equal(opened.get_weights()[0], model.get_weights()[0], strict=True)
        assert [float(v.numpy()) for v in opened.optimizer.variables if not v.shape] == [
            float(v.numpy()) for v in model.optimizer.variables if not v.shape
        ]


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize("saved_in, loaded_in", [("mixed_float16", "float32"), ("float32", "mixed_float16")])
def test_a_file_of_keras_says_whether_the_loss_is_scaled(keras, tmp_path, suffix, steps, saved_in, loaded_in):
    x, y = np.full((2, 4), 1e6, "float32"), np.zeros((2, 2), "float32")  # The inputs are beyond float16.
    keras.config.set_dtype_policy(saved_in)
    try:
        inputs = keras.Input((4,))
        model = keras.Model(inputs, keras.layers.Dense(2)(keras.layers.Rescaling(1e-8, dtype="float32")(inputs)))
        model.compile("adam", "mse")
    finally:
        keras.config.set_dtype_policy("float32")
    for _ in range(steps):
        model.train_on_batch(x, y)
    model.save(tmp_path / f"m{suffix}")
    mila.config.set_dtype_policy(loaded_in)
    opened = mila.saving.load_model(tmp_path / f"m{suffix}")
    assert type(opened.optimizer).__name__ == type(model.optimizer).__name__
    assert int(opened.optimizer.iterations) == steps
    assert_allclose(opened.predict_on_batch(x), model.predict_on_batch(x), atol=1e-4)
    if steps:
        for got, expected in zip(opened.optimizer.variables, model.optimizer.variables, strict=True):
            assert_array_equal(got.numpy(), expected.numpy())
