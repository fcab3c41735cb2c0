"""Whole programs, run once on each library. They cover what tables of layers cannot: subclassing, hooks and getters."""

from pathlib import Path

import numpy as np
import pytest

import mila

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(16, 4)).astype("float32"), RNG.normal(size=(16, 1)).astype("float32")
IDS = RNG.integers(1, 6, (16, 3)) * (np.arange(3) < RNG.integers(1, 4, (16, 1)))


def seeded(model):
    rng = np.random.default_rng(1)
    model.set_weights([rng.uniform(-0.5, 0.5, weight.shape) for weight in model.weights])
    return model


def regressor(keras, optimizer="sgd", loss="mse", **options):
    model = seeded(keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "tanh"), keras.layers.Dense(1)]))
    model.compile(optimizer, loss, **options)
    return model


def fit(model, *data, **options):
    return model.fit(*data, **{"epochs": 2, "batch_size": 8, "shuffle": False, "verbose": 0} | options).history


def own_layer_loss_and_metric(keras):
    ops = keras.ops

    @ops.custom_gradient
    def reverse(x):
        return x, lambda *args, upstream=None: -(args[0] if upstream is None else upstream)

    class Gate(keras.Layer):
        def build(self, input_shape):
            self.input_spec = keras.InputSpec(axes={-1: input_shape[-1]})
            self.gain = self.add_weight(input_shape[-1:], regularizer=keras.regularizers.L2(0.1))

        def call(self, x):
            self.add_loss(0.1 * (x**2).mean())
            return x * self.gain

    class Pinball(keras.losses.Loss):
        def call(self, y_true, y_pred):
            return ops.maximum(0.9 * (y_true - y_pred), 0.1 * (y_pred - y_true))

    class Largest(keras.metrics.Metric):
        def __init__(self):
            super().__init__(name="largest")
            self.peak = self.add_variable((), "zeros")

        def update_state(self, y_true, y_pred, sample_weight=None):
            self.peak.assign(ops.maximum(self.peak, ops.abs(y_true - y_pred).max()))

        def result(self):
            return self.peak.value

    stack = [keras.layers.InputLayer((4,)), keras.layers.Dense(3), keras.layers.Lambda(reverse), Gate()]
    model = seeded(keras.Sequential([*stack, keras.layers.Dense(1)]))
    model.compile("sgd", Pinball(), metrics=[Largest(), lambda y_true, y_pred: y_pred])
    return fit(model, X, Y), model.get_weights()


def own_optimizer_and_schedule_resume(keras):
    class Heavy(keras.Optimizer):
        def build(self, variables):
            super().build(variables)
            self.sums = [self.add_variable_from_reference(variable, "sum") for variable in variables]

        def update_step(self, gradient, variable, learning_rate):
            total = self.sums[self._get_variable_index(variable)]
            self.assign(total, 0.9 * total + gradient)
            self.assign_sub(variable, learning_rate * total)

    @keras.saving.register_keras_serializable("programs")
    class Falling(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.1 * keras.ops.rsqrt(keras.ops.cast(step + 1, "float32"))

        def get_config(self):
            return {}

    model = regressor(keras, Heavy(Falling()))
    first = fit(model, X, Y)
    keras.models.save_model(model, "model.keras")
    with keras.saving.CustomObjectScope({"Heavy": Heavy}):
        resumed = keras.models.load_model("model.keras")
    return first, fit(resumed, X, Y), keras.saving.get_custom_objects()["programs>Falling"] is Falling


def distillation(keras):
    class Student(keras.Model):
        def __init__(self):
            super().__init__()
            self.student, self.teacher = regressor(keras), regressor(keras)
            self.teacher.trainable = False

        def call(self, x):
            return self.student(x)

        def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            return super().compute_loss(x, y, y_pred) + keras.ops.mean((2 * self.teacher(x) - y_pred) ** 2)

        def compute_metrics(self, x, y, y_pred, sample_weight=None):
            return super().compute_metrics(x, -y, y_pred, sample_weight)

    model = Student()
    model.compile("adam", "mse", metrics=["mae"])
    return fit(model, X, Y)["loss"], model.evaluate(X, Y, verbose=0, return_dict=True)["mae"], model.predict_on_batch(X)


def encoder_and_decoder(keras):
    layers, source, target = keras.layers, keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32")
    _, *states = layers.LSTM(3, return_state=True, name="encoder")(layers.Embedding(6, 2, mask_zero=True)(source))
    decoded = layers.LSTM(3, return_sequences=True)(layers.Embedding(6, 2)(target), initial_state=states)
    model = seeded(keras.Model([source, target], layers.Dense(6, "softmax")(decoded)))
    model.compile("rmsprop", "sparse_categorical_crossentropy")
    history, encoder = fit(model, [IDS, IDS], IDS), keras.Model(source, model.get_layer("encoder").output[1:])
    return history, encoder.predict(IDS, verbose=0), model.compute_output_shape([(2, 3), (2, 5)]), model.count_params()


def callbacks_and_a_dataset(keras):
    class Halves(keras.utils.PyDataset):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            return X[index::2], Y[index::2]

    class Watch(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            seen.append((batch, float(logs["loss"])))

        def on_epoch_end(self, epoch, logs=None):
            if epoch == 1 and len(seen) == 4:
                raise InterruptedError

    seen, hooks = [], keras.callbacks
    options = {"epochs": 3, "validation_data": Halves(), "batch_size": None}
    with pytest.raises(InterruptedError):
        fit(regressor(keras), Halves(), callbacks=[Watch(), hooks.BackupAndRestore("backup")], **options)
    resumed = [
        hooks.BackupAndRestore("backup"),
        hooks.CSVLogger("log.csv"),
        hooks.ModelCheckpoint("{epoch}-{val_loss:.2f}.keras", save_best_only=True),
        hooks.LambdaCallback(on_epoch_begin=lambda epoch, logs: seen.append(epoch)),
        hooks.TerminateOnNaN(),
    ]
    history = fit(regressor(keras), Halves(), callbacks=resumed, **options)
    header, *rows = (line.split(",") for line in Path("log.csv").read_text().split())
    return seen, history, header, np.array(rows, float), sorted(path.name for path in Path().glob("*.keras"))


def copies_and_getters(keras):
    model = regressor(keras)
    clone, layer = keras.models.clone_model(model), model.get_layer(index=0)
    again = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
    clone.set_weights(model.get_weights())
    policy, settings = keras.DTypePolicy("mixed_float16"), keras.backend
    return [
        keras.ops.convert_to_numpy(clone(X)),
        (again.name, again.units, layer.path, layer.kernel.path, layer.input_dtype, model.output_shape),
        (policy.compute_dtype, policy.variable_dtype, settings.floatx(), settings.image_data_format()),
        keras.utils.unpack_x_y_sample_weight((1, 2)),
        keras.layers.RandomCrop(2, 3)(np.ones((1, 4, 4, 1))).shape,
    ]


@pytest.mark.filterwarnings("ignore:::keras")
@pytest.mark.parametrize(
    "program",
    [
        own_layer_loss_and_metric,
        own_optimizer_and_schedule_resume,
        distillation,
        encoder_and_decoder,
        callbacks_and_a_dataset,
        copies_and_getters,
    ],
)
def test_a_program_gives_the_results_of_keras(program, keras, tmp_path_factory, monkeypatch):
    def results(library):
        monkeypatch.chdir(tmp_path_factory.mktemp(library.__name__))
        library.backend.clear_session()
        return program(library)

    found, expected = results(mila), results(keras)
    assert mila.tree.outline(found) == mila.tree.outline(expected)
    for got, wanted in zip(*map(mila.tree.flatten, (found, expected)), strict=True):
        assert got == (wanted if isinstance(wanted, str | int | None) else pytest.approx(wanted, rel=1e-4, abs=1e-5))
