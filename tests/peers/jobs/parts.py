"""Steps whose changes are no plain sums, and data that differ. It leaves this rank's results in a folder."""

import contextlib
import pickle
import sys
from pathlib import Path

import numpy as np

import mila
from mila import layers, ops
from mila.backend.core import ranks
from mila.distribution import total

mila.distribution.set_distribution(mila.distribution.DataParallel())
mila.config.set_tf32(False)
FOLDER, RANK = Path(sys.argv[1]), mila.distribution.rank()

rng = np.random.default_rng(0)
X, Y = rng.standard_normal((17, 5), "float32"), rng.integers(0, 2, (17, 1)).astype("float32")
OWN = np.roll(X, RANK, axis=0)


class Extremes(mila.metrics.Metric):
    def __init__(self):
        super().__init__()
        self.high, self.low = self.add_variable(name="high"), self.add_variable(name="low")
        self.means, self.batches = self.add_variable(), self.add_variable(dtype="int32")

    def reset_state(self):
        super().reset_state()
        self.low.assign(np.inf)

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.high.assign(ops.maximum(self.high, ops.max(y_pred)))
        self.low.assign(ops.minimum(self.low, ops.min(y_pred)))
        self.means.assign_add(ops.mean(y_pred))
        self.batches.assign_add(1)

    def result(self):
        return {"range": self.high - self.low, "means": self.means, "batches": self.batches}


class Counting(layers.Layer):
    def __init__(self, penalty=lambda x: 0.01 * total(ops.sum(x**2))):
        super().__init__()
        self.penalty, self.positives = penalty, self.add_weight((), "zeros", "int32", trainable=False)

    def call(self, x):
        self.positives.assign_add(ops.sum(x > 0))
        self.add_loss(self.penalty(x))
        return x


class Own(mila.Sequential):
    def __init__(self, stack):
        super().__init__(stack)
        self.area, self.extremes = mila.metrics.AUC(), Extremes()

    def train_step(self, data):
        x, y = data
        with mila.GradientTape() as tape:
            scores = self(x)
            loss = ops.sqrt(total(ops.sum((scores - y) ** 2)))
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"loss": loss, "area": self.area(y, scores)} | self.extremes(y, scores)


def made(*middle, kind=mila.Sequential, optimizer="sgd", loss="mse", **options):
    mila.utils.set_random_seed(0)
    model = kind([layers.Dense(4, "tanh"), *middle, layers.Dense(1, "sigmoid")])
    model.compile(optimizer, loss, **options)
    return model


def trained(model):
    """Batches of 8 leave one row, and so ranks without any."""
    logs = model.fit(X, Y, 8, 2, verbose=0, validation_data=(X[:7], Y[:7])).history
    return logs, model.train_on_batch(X[:8], Y[:8]), model.test_on_batch(X[:7], Y[:7]), model.get_weights()


def eagerly():
    class Stepping(layers.Layer):
        calls = 0

        def call(self, x):
            self.calls += 1
            return x * self.calls

    return trained(made(Stepping(), metrics=[Extremes()], run_eagerly=True))


def refusal(use):
    try:
        use()
    except ValueError as error:
        return str(error)
    return ""


def after_a_change():
    model = made(counting := Counting())
    model.train_on_batch(X, Y)
    counting.penalty = ops.sum
    model.train_on_batch(X, Y)


def generated(x):
    return mila.data.Dataset.from_generator(lambda: zip(x, Y, strict=True)).map(lambda *row: row).batch(17)


def pipeline(x):
    return mila.data.Dataset.from_tensor_slices((x, Y))


results = {
    "extremes": trained(made(Counting(), metrics=[Extremes()], optimizer=mila.optimizers.Muon(0.01))),
    "eager": eagerly(),
    "own step": trained(made(kind=Own)),
    "own eager step": trained(made(kind=Own, run_eagerly=True))[1:],
    "generated": made().fit(generated(X), epochs=2, verbose=0).history,
    "dice": trained(made(loss="dice")),
    "unreduced": trained(made(Counting(), loss=mila.losses.MeanSquaredError(reduction=None))),
}

# An error ends a job at once. Here all ranks raise instead, so that one job can meet many.
ranks.world.together, least = contextlib.nullcontext, ranks.world.least
ranks.world.least = lambda what, value=0: (
    least(what, value) if not what.startswith("running") or least(what, value) == -least(what, -value) else -1
)
fit = {"verbose": 0, "shuffle": False}
noisy = pipeline(X).map(lambda x, y: (x + np.random.default_rng().normal(size=5).astype("float32"), y))
uses = {
    "arrays": lambda: made().fit(OWN, Y, **fit),
    "validation": lambda: made().fit(X, Y, validation_data=(OWN, Y), **fit),
    "a batch": lambda: made().test_on_batch(OWN, Y),
    "a later batch": lambda: made().fit(iter([(X, Y), (OWN, Y)]), **fit),
    "a pipeline": lambda: made().evaluate(pipeline(OWN).batch(17), verbose=0),
    "a pipeline's generator": lambda: made().evaluate(generated(OWN), verbose=0),
    "a shard": lambda: made().evaluate(pipeline(X).shard(3, RANK).take(5).batch(5), verbose=0),
    "tokens": lambda: made().evaluate(mila.utils.TokenDataset(np.arange(99) + RANK, 1, 49), verbose=0),
    "a sum": lambda: made(Counting(ops.sum)).evaluate(X, Y, verbose=0),
    "a sum later": after_a_change,
    "noise for each row": lambda: made().evaluate(noisy.batch(17), verbose=0),
}
refusals = {name: refusal(use) for name, use in uses.items()}
(FOLDER / f"rank{RANK}.pickle").write_bytes(pickle.dumps((results, refusals)))
