import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila import layers, ops


class Guide(mila.Sequential):
    """The step of Keras's guide to overriding `train_step`."""

    def train_step(self, data):
        x, y = data
        with mila.GradientTape() as tape:
            y_pred = self(x, training=True)
            loss = self.compute_loss(y=y, y_pred=y_pred)
        self.optimizer.apply(tape.gradient(loss, self.trainable_variables), self.trainable_variables)
        for metric in self.metrics:
            metric.update_state(loss) if metric.name == "loss" else metric.update_state(y, y_pred)
        return {metric.name: metric.result() for metric in self.metrics}


class GAN(mila.Model):
    def __init__(self):
        super().__init__()
        self.generator = mila.Sequential([mila.Input((2,)), layers.Dense(1)])
        self.critic = mila.Sequential([mila.Input((1,)), layers.Dense(8, "tanh"), layers.Dense(1)])
        self.seeds = mila.random.SeedGenerator(1)
        self.trackers = [mila.metrics.Mean(name="critic"), mila.metrics.Mean(name="generator")]

    @property
    def metrics(self):
        return self.trackers

    def compile(self, **options):
        super().compile(**options)
        self.optimizers = [mila.optimizers.Adam(0.02, beta_1=0.5) for _ in range(2)]

    def train_step(self, real):
        with mila.GradientTape(persistent=True) as tape:
            fake = self.critic(self.generator(mila.random.normal((len(real), 2), seed=self.seeds)))
            losses = [ops.mean(ops.softplus(fake) + ops.softplus(-self.critic(real))), ops.mean(ops.softplus(-fake))]
        parts = zip((self.critic, self.generator), losses, self.optimizers, self.trackers, strict=True)
        for part, loss, optimizer, tracker in parts:
            optimizer.apply(tape.gradient(loss, part.trainable_weights), part.trainable_weights)
            tracker.update_state(loss)
        return {tracker.name: tracker.result() for tracker in self.trackers}


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_a_handwritten_step_equals_the_default(run_eagerly, device, classifier, data):
    reference = classifier()
    model = Guide([layers.Dense(8, "relu"), layers.Dense(3, "softmax")])
    model.build((None, 4))
    model.set_weights(reference.get_weights())
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], run_eagerly=run_eagerly)
    options = {"batch_size": 10, "epochs": 2, "shuffle": False, "validation_data": data, "verbose": 0}
    history, expected = (m.fit(*data, **options).history for m in (model, reference))
    assert list(history) == list(expected) == ["accuracy", "loss", "val_accuracy", "val_loss"]
    assert_allclose(list(history.values()), list(expected.values()), rtol=1e-5)


def test_a_gan_finds_the_mean(device):
    mila.utils.set_random_seed(0)
    model = GAN()
    model.compile()
    history = model.fit(np.random.default_rng(0).normal(3, 1, (640, 1)), epochs=30, verbose=0).history
    assert list(history) == ["critic", "generator"]
    assert model.generator.get_weights()[1] == pytest.approx(3, abs=0.7)


def test_a_gan_resumes_with_both_optimizers(tmp_path):
    def run(*hooks):
        mila.utils.set_random_seed(0)
        model = GAN()
        model.compile()
        model.fit(np.ones((64, 1)), epochs=3, verbose=0, callbacks=[mila.callbacks.BackupAndRestore(tmp_path), *hooks])
        return model.get_weights()

    expected = run()
    with pytest.raises(ZeroDivisionError):
        run(mila.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: 1 / (2 - epoch)))
    np.testing.assert_equal(run(), expected)


def test_overriding_the_other_methods(data):
    class Custom(mila.Sequential):
        def compute_loss(self, x, y, y_pred, sample_weight):
            return ops.mean(x)

        def compute_metrics(self, x, y, y_pred, sample_weight):
            return {**super().compute_metrics(x, y, y_pred, sample_weight), "rows": len(x), "last": x[-1]}

        def predict_step(self, data):
            return {"twice": 2 * data, "nothing": None}

    model, x = Custom([layers.Dense(1)]), data[0]
    model.compile()
    loss, last, rows = model.evaluate(x, verbose=0)
    assert model.metrics_names == ["loss", "last", "rows"]
    assert loss == pytest.approx(x.mean(), abs=1e-6) and rows == 6
    np.testing.assert_equal(last, x[-1])
    np.testing.assert_equal(model.predict(x, verbose=0), {"twice": 2 * x, "nothing": None})


def test_an_eager_step_sees_values(data):
    class Peeking(mila.Sequential):
        def train_step(self, data):
            seen.append(int(data[1][0]))
            return super().train_step(data)

    seen, model = [], Peeking([layers.Dense(1)])
    model.compile("sgd", "mse", run_eagerly=True)
    model.fit(*data, shuffle=False, verbose=0)
    assert seen == data[1][::32].tolist()


def test_a_step_must_give_a_dict(data):
    class Forgetful(mila.Sequential):
        def train_step(self, data):
            super().train_step(data)

    model = Forgetful([layers.Dense(1)])
    model.compile("sgd", "mse")
    with pytest.raises(TypeError, match="must return a dict"):
        model.fit(*data, verbose=0)


def test_an_overridden_test_step_gives_the_logs_of_evaluate(device):
    class Summing(mila.Sequential):
        def test_step(self, data):
            x, y = data
            return {"total": ops.sum(self(x) + y)}

    model = Summing([layers.Identity()])
    model.compile()
    assert model.evaluate(np.ones((3, 1)), np.ones((3, 1)), verbose=0, return_dict=True) == {"total": 6}
