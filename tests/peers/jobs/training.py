"""Trains models in many ways, and leaves what this rank ends up with in a folder."""

import pickle
import sys
from pathlib import Path

import numpy as np

import mila
from mila import layers, ops, optimizers
from mila.graph import sharing

mila.distribution.set_distribution(mila.distribution.DataParallel())
mila.config.set_tf32(False)
sharing.BUCKET_BYTES = 256
FOLDER, RANK = Path(sys.argv[1]), mila.distribution.rank()

rng = np.random.default_rng(0)
X = rng.standard_normal((33, 5), "float32")  # Batches of 8 leave one row, and so a rank or two without any.
Y, WEIGHTS = rng.integers(0, 2, (33, 1)).astype("float32"), rng.uniform(0, 2, 33).astype("float32")
IDS = rng.integers(1, 11, (33, 6)) * (np.arange(6) < rng.integers(1, 7, (33, 1)))
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def mlp(*middle, kind=mila.Model, optimizer=None, loss="binary_crossentropy", **options):
    x = inputs = mila.Input((5,))
    for layer in layers.Dense(7, "tanh", kernel_regularizer="l2"), *middle, layers.Dense(1, "sigmoid"):
        x = layer(x)
    model = kind(inputs, x)
    model.compile(optimizer or optimizers.SGD(0.1, momentum=0.5), loss, **options)
    return model


def fit(model, x=X, y=Y, **options):
    logs = model.fit(x, y, **{"batch_size": 8, "epochs": 2, "verbose": 0} | options).history
    return {"weights": model.get_weights(), "logs": logs}


@case
def arrays():
    metrics = ["accuracy", mila.metrics.AUC(), mila.metrics.R2Score()]
    model = mlp(optimizer=optimizers.AdamW(0.01, global_clipnorm=0.1), metrics=metrics, weighted_metrics=["mae"])
    result = fit(model, sample_weight=WEIGHTS, validation_data=(X[:17], Y[:17]))
    return result | {"evaluate": model.evaluate(X, Y, 16, verbose=0), "predict": model.predict(X, verbose=0)}


@case
def weights_of_rank_0():
    mila.utils.set_random_seed(RANK)
    return fit(mlp())


@case
def eager():
    return fit(mlp(layers.BatchNormalization(synchronized=True), run_eagerly=True), X[:13], Y[:13], epochs=1)


@case
def streamed():
    np.save(path := FOLDER / f"x{RANK}.npy", X)
    return fit(mlp(), np.load(path, mmap_mode="r"))


@case
def batches():
    return fit(mlp(), [(X[i : i + 8], Y[i : i + 8]) for i in range(0, 33, 8)], None, batch_size=None)


@case
def pipeline():
    mila.utils.set_random_seed(RANK)
    rows = mila.data.Dataset.from_tensor_slices((X, Y)).shuffle(20)
    noisy = rows.map(lambda x, y: (x + mila.random.normal((5,)), y), 2).batch(8).prefetch(2)
    return fit(mlp(), noisy.take(4), None, validation_data=noisy.skip(4))


@case
def dataset_that_shuffles_itself():
    class Shuffling(mila.utils.PyDataset):
        order = np.arange(33)

        def __len__(self):
            return 5

        def __getitem__(self, index):
            rows = self.order[8 * index : 8 * index + 8]
            return X[rows], Y[rows]

        def on_epoch_end(self):
            self.order = np.random.permutation(33)

    return fit(mlp(), Shuffling(workers=2, use_multiprocessing=True), None, batch_size=None)


@case
def one_batch_at_a_time():
    model = mlp(metrics=["accuracy"])
    logs = [model.train_on_batch(X[:8], Y[:8]), model.train_on_batch(X[8:9], Y[8:9]), model.test_on_batch(X, Y)]
    return {"logs": logs, "weights": model.get_weights()}


@case
def summed_loss():
    return fit(mlp(loss=mila.losses.MeanSquaredError(reduction="sum")))


@case
def weighted_mean_loss():
    return fit(mlp(loss=mila.losses.MeanSquaredError(reduction="mean_with_sample_weight")), sample_weight=WEIGHTS)


@case
def masked_loss():
    stack = layers.Embedding(11, 4, mask_zero=True), layers.BatchNormalization(synchronized=True), layers.Dense(11)
    model = mila.Sequential(stack)
    model.compile("sgd", mila.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    return fit(model, IDS, IDS[:, ::-1])


@case
def accumulation():
    return fit(mlp(optimizer=optimizers.Adam(0.01, gradient_accumulation_steps=3, clipnorm=0.1)))


@case
def overflow_on_one_rank():
    model = mlp(optimizer=optimizers.LossScaleOptimizer(optimizers.SGD(0.1), dynamic_growth_steps=3))
    result = fit(model, sample_weight=np.where(np.arange(33) == 15, 1e36, 1), shuffle=False)
    assert model.optimizer.iterations == 8
    return {"weights": result["weights"], "scale": model.optimizer.dynamic_scale.numpy()}


@case
def synchronized_statistics():
    return fit(mlp(layers.BatchNormalization(momentum=0.5, synchronized=True)), X[:29], Y[:29])


@case
def custom_step():
    class Custom(mila.Model):
        def __init__(self, *args):
            super().__init__(*args)
            self.tracker = mila.metrics.Mean(name="error")

        @property
        def metrics(self):
            return [self.tracker]

        def train_step(self, data):
            with mila.GradientTape() as tape:
                error = ops.mean(ops.square(self(data[0]) - data[1]))
            *gradients, last = tape.gradient(error, self.trainable_weights)
            self.optimizer.apply(gradients, self.trainable_weights[:-1])
            self.trainable_weights[-1].assign_sub(0.1 * last)
            self.tracker.update_state(error)
            return {"last": error}

    model = mlp(kind=Custom)
    return fit(model, X[:29], Y[:29]) | {"tracker": float(model.tracker.result())}


@case
def language_model():
    model = mila.applications.GPT2(11, 6, 8, 2, 2)
    model.compile(optimizers.AdamW(0.01, epsilon=1e-3), mila.losses.SparseCategoricalCrossentropy(from_logits=True))
    return fit(model, mila.utils.TokenDataset(IDS.ravel(), 6, 8), None, batch_size=None)


@case
def stopped_by_one_rank():
    def stop(batch, logs):
        model.stop_training = batch == 2

    model, is_last = mlp(), mila.distribution.size() == RANK + 1
    return fit(model, callbacks=[mila.callbacks.LambdaCallback(on_train_batch_end=stop)] * is_last)


@case
def early_stopping():
    callback = mila.callbacks.EarlyStopping(min_delta=1, patience=2, restore_best_weights=True)
    return fit(mlp(), epochs=9, validation_split=0.25, callbacks=[callback])


@case
def local_statistics():
    narrow = layers.Dense(8, dtype="mixed_float16"), layers.Dense(8, dtype="float16")
    return fit(mlp(*narrow, layers.BatchNormalization(momentum=0.5), layers.Dropout(0.5)))


@case
def dropout():
    class Spy(layers.Dropout):
        def call(self, inputs, training=False):
            if training:
                masks.append(super().call(ops.ones(64), training).numpy())
            return inputs

    masks = []
    fit(mlp(Spy(0.5, seed=1), run_eagerly=True), X[:6], Y[:6], epochs=1)
    return masks[-1]


@case
def reports():
    model = mlp()
    model.summary()
    callbacks = [
        mila.callbacks.CSVLogger(FOLDER / "log.csv", append=True),
        mila.callbacks.ModelCheckpoint(FOLDER / f"by{RANK}.keras", verbose=1),
    ]
    result = fit(model, verbose=2, callbacks=callbacks)
    model.save(FOLDER / "last.keras")
    loaded = mila.models.load_model(FOLDER / "last.keras")
    if RANK == 0:
        model.save_weights(FOLDER / "alone.weights.h5")
    return result | {"loaded": loaded.evaluate(X, Y, verbose=0)}


results = {}
for name, run in CASES.items():
    mila.utils.set_random_seed(0)
    results[name] = run()
(FOLDER / f"rank{RANK}.pickle").write_bytes(pickle.dumps(results))
