"""A Keras program that searches, pickles and goes on training SciKeras's estimators, and prints the results."""

import copy
import json
import pickle

import keras
import numpy as np
from scikeras.wrappers import KerasClassifier, KerasRegressor
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

x = np.random.default_rng(0).standard_normal((240, 4)).astype("float32")
labels = np.array(["ash", "elm", "oak"])[x[:, :3].argmax(1)]


def network(meta, outputs, activation=None):
    first = keras.Input((meta["n_features_in_"],))
    return keras.Model(first, keras.layers.Dense(outputs, activation)(keras.layers.Dense(16, "tanh")(first)))


settings = {"optimizer": "adam", "epochs": 8, "verbose": 0, "random_state": 0}
classifier = KerasClassifier(
    network, outputs=3, activation="softmax", loss="sparse_categorical_crossentropy", metrics=["accuracy"], **settings
)
rates = {"kerasclassifier__optimizer__learning_rate": [1e-7, 3e-2]}
search = GridSearchCV(make_pipeline(StandardScaler(), classifier), rates, cv=2, n_jobs=2, error_score="raise")
search.fit(x, labels)

regressor = KerasRegressor(network, outputs=1, loss=keras.losses.Huber(), optimizer__learning_rate=3e-2, **settings)
regressor.fit(x, x.sum(1))
twins = [regressor, pickle.loads(pickle.dumps(regressor)), copy.deepcopy(regressor)]
results = {
    "rate": search.best_params_["kerasclassifier__optimizer__learning_rate"],
    "accuracy": search.best_score_,
    "labels": [each.predict(x).tolist() for each in (search, pickle.loads(pickle.dumps(search)))],
    "repeats": bool((clone(regressor).fit(x, x.sum(1)).predict(x) == regressor.predict(x)).all()),
    "r2": regressor.score(x, x.sum(1)),
    "continued": [twin.partial_fit(x, x.sum(1), shuffle=False).predict(x).tolist() for twin in twins],
}
print(json.dumps(results))
