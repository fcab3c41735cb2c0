"""Models and helpers that the tests of files share."""

import hashlib
import json

import h5py
import numpy as np

import mila
from mila import layers
from mila.random import seeds

MODEL_SUFFIXES = [".keras", ".h5"]
SUFFIXES = [*MODEL_SUFFIXES, ".weights.h5"]

X = np.random.default_rng(0).normal(size=(16, 4)).astype("float32")
Y = np.random.default_rng(1).normal(size=(16, 2)).astype("float32")


def regressor(seed=0, optimizer=None, width=6, outputs=2):
    seeds.set_seed(seed)
    stack = [mila.Input((4,)), layers.Dense(width, "tanh"), layers.Dropout(0.3), layers.Dense(outputs, name="head")]
    model = mila.Sequential(stack)
    model.compile(optimizer or mila.optimizers.Adam(0.01), "mse", metrics=["mae"])
    return model


def trained(model, steps=3):
    for _ in range(steps):
        model.train_on_batch(X, Y)
    return model


def bits(model):
    """A digest of every weight, random counter and optimizer variable."""
    optimizer = getattr(model, "optimizer", None)
    state = [*optimizer.variables, *optimizer.mila_state.extras().values()] if optimizer else []
    return hashlib.sha256(b"".join(variable.numpy().tobytes() for variable in model.variables + state)).hexdigest()


def save(model, path):
    (model.save_weights if path.name.endswith(".weights.h5") else model.save)(path)
    return path


def load(path, make_template=regressor, **options):
    if not path.name.endswith(".weights.h5"):
        return mila.saving.load_model(path, **options)
    model = make_template()
    model.load_weights(path)
    return model


def entry(class_name, **config):
    return {"class_name": class_name, "config": config}


def write_h5(path, config, weights, version="3.16.0", backend="tensorflow", training=None, optimizer=None):
    """Writes the layout of `.h5` directly. `weights` maps each layer's name to its named arrays."""

    def fill(group, arrays):
        group.attrs["weight_names"] = list(arrays)
        for name, array in arrays.items():
            group[name] = np.asarray(array, "float32")

    with h5py.File(path, "w") as file:
        file.attrs.update(keras_version=version, backend=backend, model_config=json.dumps(config))
        file.create_group("model_weights").attrs["layer_names"] = list(weights)
        for name, arrays in weights.items():
            fill(file["model_weights"].create_group(name), arrays)
        if training:
            file.attrs["training_config"] = json.dumps(training)
        if optimizer:
            fill(file.create_group("optimizer_weights"), optimizer)
    return path
