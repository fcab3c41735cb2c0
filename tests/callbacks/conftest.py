import numpy as np
import pytest

import mila


class Script(mila.callbacks.Callback):
    """Logs a given `val_loss` for each epoch, and notes the kernel."""

    def __init__(self, values, name="val_loss"):
        self.values, self.name, self.kernels = values, name, []

    def on_epoch_end(self, epoch, logs=None):
        logs[self.name] = self.values[epoch]
        self.kernels.append(self.model.get_weights()[0])


@pytest.fixture
def script():
    return Script


@pytest.fixture
def model():
    mila.utils.set_random_seed(0)
    model = mila.Sequential([mila.Input((1,)), mila.layers.Dense(1)])
    model.compile(mila.optimizers.SGD(0.125), "mse", metrics=["mae"])
    return model


@pytest.fixture
def data():
    x = np.linspace(-1, 1, 12, dtype="float32")[:, None]
    return x, 3 * x + 1


@pytest.fixture
def fit(model, data):
    """Trains on three batches an epoch."""

    def run(*callbacks, **options):
        return model.fit(*data, **{"batch_size": 4, "verbose": 0, "callbacks": list(callbacks), **options})

    return run
