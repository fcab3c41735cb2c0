"""A Keras program that runs each of KerasTuner's searches in a folder, and prints what they found."""

import json
import sys

import keras
import keras_tuner
import numpy as np

x = np.random.default_rng(0).standard_normal((256, 4)).astype("float32")
y = (x[:, 0] > x[:, 1]).astype("int32")


def build(hp):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(hp.Choice("units", [8, 16]), "relu")])
    model.add(keras.layers.Dense(2))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(hp.Choice("rate", [1e-7, 3e-2])), loss, metrics=["accuracy"])
    return model


SEARCHES = {
    keras_tuner.RandomSearch: {"max_trials": 4},
    keras_tuner.GridSearch: {"executions_per_trial": 2},
    keras_tuner.BayesianOptimization: {"max_trials": 4, "num_initial_points": 3},
    keras_tuner.Hyperband: {"max_epochs": 4, "factor": 2},
}
found = {}
for search, settings in SEARCHES.items():
    settings |= {"objective": "val_accuracy", "seed": 1, "directory": sys.argv[1], "project_name": search.__name__}
    stopping = keras.callbacks.EarlyStopping(patience=3)
    search(build, max_consecutive_failed_trials=1, **settings).search(
        x, y, epochs=4, validation_split=0.25, callbacks=[stopping], verbose=0
    )
    resumed = search(build, **settings)
    (model,), (best,) = resumed.get_best_models(), resumed.oracle.get_best_trials()
    accuracy = model.evaluate(x[192:], y[192:], verbose=0, return_dict=True)["accuracy"]
    found[search.__name__] = {"rate": best.hyperparameters["rate"], "score": best.score, "accuracy": accuracy}
print(json.dumps(found))
