"""Trains in many ways in each mode of sharding, and leaves what this rank ends up with in a folder."""

import pickle
import sys
from pathlib import Path

import h5py
import numpy as np

import mila
from mila import callbacks, layers, ops, optimizers
from mila.backend.core import ranks
from mila.graph import shards, sharing

mila.config.set_tf32(False)
sharing.BUCKET_BYTES, shards.SMALL = 256, 16
FOLDER = Path(sys.argv[1])

rng = np.random.default_rng(0)
X = rng.standard_normal((17, 5), "float32")  # Batches of 8 leave one row, and so some ranks without any.
Y = rng.integers(0, 2, (17, 1)).astype("float32")
IDS = rng.integers(1, 11, (17, 6)) * (np.arange(6) < rng.integers(1, 7, (17, 1)))
LOGITS = mila.losses.SparseCategoricalCrossentropy(from_logits=True)
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def mlp(optimizer=None, *middle, kind=mila.Model, dtype=None, **options):
    x = inputs = mila.Input((5,))
    hidden = (layers.Dense(width, "tanh", kernel_regularizer="l2", dtype=dtype) for width in (7, 9, 6))
    for layer in *hidden, *middle, layers.Dense(1, "sigmoid"):
        x = layer(x)
    model = kind(inputs, x)
    model.compile(optimizer or optimizers.SGD(0.1, momentum=0.5), "binary_crossentropy", **options)
    return model


def state(model):
    return {"weights": model.get_weights(), "slots": [variable.numpy() for variable in model.optimizer.variables]}


def fit(model, x=X[:16], y=Y[:16], **options):
    logs = model.fit(x, y, **{"batch_size": 8, "epochs": 2, "verbose": 0} | options).history
    return state(model) | {"logs": logs}


def path(name):
    """Each mode has its own."""
    return FOLDER / f"{mode}-{name}"


@case
def adamw():
    optimizer = optimizers.AdamW(0.01, 0.1, global_clipnorm=0.1)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    model = mlp(optimizer, metrics=["accuracy"])
    result = fit(model, X, Y, validation_data=(X[:9], Y[:9]))
    model.explain(X[:8], Y[:8], print_fn=len)
    return result | {"predict": model.predict(X, verbose=0), "call": model(X).numpy(), "again": fit(model)}


@case
def weights_of_rank_0():
    mila.utils.set_random_seed(mila.distribution.rank())
    model = mlp()
    model.layers[1].set_weights([weight + mila.distribution.rank() for weight in model.layers[1].get_weights()])
    return fit(model)


@case
def eager():
    return fit(mlp(optimizers.Adam(0.01, clipnorm=0.1), run_eagerly=True), X[:9], Y[:9], epochs=1)


@case
def other_optimizers():
    """In a loop of the user's own, where every rank has the same gradients."""
    model, results = mlp(), []
    for name in (
        "rmsprop",
        "adagrad",
        "adadelta",
        "adamax",
        "nadam",
        "lion",
        optimizers.Ftrl(1.0),
        "schedulefreeadamw",
    ):
        optimizer = optimizers.get(name)
        optimizer.apply([ops.sin(weight) for weight in model.weights[:2]], model.weights[:2])
        results += [variable.numpy() for variable in (*model.weights[:2], *optimizer.variables)]
    return results


@case
def accumulation_and_average():
    options = {"gradient_accumulation_steps": 2, "use_ema": True, "ema_momentum": 0.5, "ema_overwrite_frequency": 2}
    stack = layers.Embedding(11, 4, mask_zero=True), layers.BatchNormalization(synchronized=True), layers.Dense(11)
    model = mila.Sequential(stack)
    model.compile(optimizers.SGD(0.5, clipnorm=0.1, **options), LOGITS)
    return fit(model, IDS[:16], IDS[:16, ::-1], epochs=3)


@case
def overflow_on_one_rank():
    model = mlp(optimizers.LossScaleOptimizer(optimizers.SGD(0.1), dynamic_growth_steps=3))
    fit(model, sample_weight=np.where(np.arange(16) == 15, 1e36, 1), shuffle=False)
    assert model.optimizer.iterations == 2
    return state(model)


@case
def fault_on_one_rank():
    """The logarithm spoils the loss of one row, and no gradient."""

    class Spoiler(mila.Model):
        def compute_loss(self, x, *args, **kwargs):
            return super().compute_loss(x, *args, **kwargs) + 0 * ops.log(ops.min(x) + 9)

    x = np.where(np.arange(16)[:, None] == 15, -10, X[:16])
    model = mlp(optimizers.Adam(0.01), kind=Spoiler)
    result = fit(model, x, shuffle=False, callbacks=[callbacks.TerminateOnNaN()])
    assert model.optimizer.iterations == 1
    return result


@case
def custom_step():
    """It changes a weight by hand before and after the update, and reads the updated ones."""

    class Custom(mila.Model):
        def train_step(self, data):
            with mila.GradientTape() as tape:
                error = ops.mean(ops.square(self(data[0]) - data[1]))
            first, *gradients = tape.gradient(error, self.trainable_weights)
            self.trainable_weights[2].assign_sub(0.1 * gradients[1])
            self.optimizer.apply(gradients, self.trainable_weights[1:])
            self.trainable_weights[4].assign(ops.clip(self.trainable_weights[4], -0.4, 0.4))
            logs = {"before": error, "after": ops.mean(self(data[0]))}
            self.trainable_weights[0].assign_sub(0.1 * first)
            return logs

    return fit(mlp(optimizers.AdamW(0.01), kind=Custom))


@case
def two_optimizers():
    """The second update reads what the first has changed, and a frozen model follows the second."""

    class Adversaries(mila.Model):
        def train_step(self, data):
            x = data[0]
            for part, optimizer, target in (self.critic, self.optimizer, 0), (self.maker, self.second, 1):
                with mila.GradientTape() as tape:
                    loss = ops.mean(ops.square(self.critic(self.maker(x) + self.follower(x)) - target))
                optimizer.apply(tape.gradient(loss, part.weights), part.weights)
            for slow, fast in zip(self.follower.weights, self.maker.weights, strict=True):
                slow.assign(0.9 * slow + 0.1 * fast)
            return {"loss": loss}

    model = Adversaries()
    model.critic, model.maker, model.follower = (
        mila.Sequential([mila.Input((5,)), layers.Dense(9, "tanh"), layers.Dense(5)]) for _ in range(3)
    )
    model.follower.trainable, model.second = False, optimizers.SGD(0.1)
    model.compile(optimizers.Adam(0.01, epsilon=1e-3))
    return fit(model)


@case
def loops():
    class Scanned(layers.Layer):
        def build(self, shape):
            self.kernel = self.add_weight((5, 5))

        def call(self, x):
            return ops.scan(lambda h, _: (ops.tanh(h @ self.kernel), None), x, length=20)[0]

    model = mila.Sequential([layers.Embedding(11, 4), layers.GRU(5), Scanned(), layers.Dense(1)])
    model.compile("sgd", "mse")
    return fit(model, IDS[:16])


@case
def language_model():
    """It has tied weights. Of 7 rows, some ranks get enough to pack the gated products, and others do not."""
    with mila.RematScope():
        model = mila.applications.Llama(11, 6, 8, 2, 2, mlp_width=7, tie_embeddings=True)
    model.compile(optimizers.AdamW(0.01, epsilon=1e-3), LOGITS)
    return fit(model, IDS[:7], IDS[:7, ::-1]) | {"generated": model.generate(IDS[:1, :1], 3)}


@case
def pretrained_with_lora():
    mila.applications.GPT2(11, 6, 8, 1, 2, dropout=0.0).save_pretrained(
        folder := path(f"gpt{mila.distribution.rank()}")
    )
    model = mila.applications.GPT2.from_pretrained(folder)
    model.enable_lora(2)
    model.compile(optimizers.SGD(0.5, momentum=0.5), LOGITS)
    result = fit(model, IDS[:8], IDS[:8, ::-1], callbacks=[callbacks.BackupAndRestore(path("lora"), "epoch", 0, 0)])
    model.set_weights([0 * weight for weight in result["weights"]])
    model.load_weights(path("lora") / "latest.weights.h5")
    model.save(path("lora.keras"))
    return result | {"restored": state(model), "loaded": state(mila.models.load_model(path("lora.keras")))}


@case
def quantized():
    mila.applications.GPT2(11, 6, 8, 1, 2).save_pretrained(folder := path(f"gpt{mila.distribution.rank()}"))
    mixed = mila.applications.GPT2.from_pretrained(folder, dtype="mixed_float16")
    codes = mila.applications.GPT2.from_pretrained(folder, quantize="int8")
    return [model.predict(IDS, verbose=0) for model in (mixed, codes)]


@case
def files():
    model = mlp(optimizers.Adam(0.01))
    stopping = callbacks.EarlyStopping("loss", min_delta=1, patience=2, restore_best_weights=True)
    saving = callbacks.ModelCheckpoint(path("best.keras"), "loss", save_best_only=True)
    result = fit(model, epochs=9, callbacks=[stopping, saving])
    worse = callbacks.ModelCheckpoint(path("best.keras"), "loss", save_best_only=True)
    result["worse"] = fit(model, initial_epoch=1, callbacks=[worse])
    model.save_weights(path("last.weights.h5"))
    model.save(path("last.h5"))
    with h5py.File(path("last.weights.h5")) as file:
        names = []
        file.visit(names.append)
        result["file"] = {name: file[name][()] for name in names if "/vars/" in name}
    result["loaded"] = [state(mila.models.load_model(path(name))) for name in ("best.keras", "last.h5")]
    model.compile(optimizers.Adam(0.01), "mse")
    model.set_weights([0 * weight for weight in result["weights"]])
    model.load_weights(path("last.weights.h5"))
    return result | {"recompiled": fit(model)}


@case
def halves():
    """Rounding each rank's gradients to 16 bits hides an error of 1e-5, so all ranks get the same row."""
    x, y = X[:1].repeat(12, 0), Y[:1].repeat(12, 0)
    model = mlp(optimizers.Adam(0.01), layers.Dense(8, dtype="float16"), dtype="mixed_float16")
    model.evaluate(x, y, verbose=0)  # Its program reads float32 weights that are about to be given up.
    result = fit(model, x, y, batch_size=mila.distribution.size(), epochs=1, steps_per_epoch=3)
    result["evaluated"] = model.evaluate(x, y, verbose=0)
    model.save(path("halves.keras"))
    masters = [weight.master.numpy() for weight in mila.models.load_model(path("halves.keras")).weights[6:8]]
    return result | {"masters": masters, "predict": model.predict(X, verbose=0)}


@case
def eight_bits():
    """A rank's share of the rows changes how its gradients round, so for the weights all get the same row."""
    x, y = X[:1].repeat(12, 0), Y[:1].repeat(12, 0)
    model = mlp()
    model.quantize("float8")
    fit(model, x, y, batch_size=mila.distribution.size(), epochs=1, steps_per_epoch=3)
    for run_eagerly in (False, True):
        model.compile(optimizers.SGD(0.0), "mse", run_eagerly=run_eagerly)
        fit(model, X[:7], Y[:7], epochs=1)
    histories = [weight.numpy()[[0, -1]] for weight in model.layers[-1].non_trainable_weights[1::2]]
    return [weight.numpy() for weight in model.trainable_weights] + histories


@case
def alone():
    """Rank 0 calls what all must call, while the others wait elsewhere."""
    model, named = mlp(), {}
    fit(model)
    calls = {"`save`": lambda: model.save(path("alone.keras")), "`set_weights`": lambda: model.set_weights(weights)}
    if mode == "weights":
        calls |= {"`get_weights`": model.get_weights, "`predict`": lambda: model.predict(X)}
    weights = model.get_weights()
    for name, call in calls.items() if mila.distribution.size() > 1 else ():
        try:
            ranks.world.least("waiting") if mila.distribution.rank() else call()
        except RuntimeError as error:
            named[name] = name in str(error)
    assert named == dict.fromkeys(calls, True) or mila.distribution.size() == 1
    if mode == "weights" and mila.distribution.size() > 1:
        board = callbacks.TensorBoard(path("logs"), histogram_freq=1)
        board.set_model(model)
        np.testing.assert_raises_regex(ValueError, "histogram_freq", board.on_train_begin)
    if mode == "optimizer" and mila.distribution.rank() == 0:
        model.predict(X, verbose=0)
    return weights


results = {}
for mode in sys.argv[2].split(","):
    mila.distribution.set_distribution(mila.distribution.DataParallel(shard=mode))
    for name in sys.argv[3:] or CASES:
        mila.utils.set_random_seed(0)
        results[mode, name] = CASES[name]()
(FOLDER / f"rank{mila.distribution.rank()}.pickle").write_bytes(pickle.dumps(results))
