import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import mila
from mila.wrappers import SKLearnClassifier, SKLearnRegressor, SKLearnTransformer

X = np.random.default_rng(0).normal(size=(48, 2)).astype("float32")
LABELS = np.array(["west", "east", "north"])[(X @ [[-1, 1, 0], [0, 0, 1]]).argmax(1)]
QUIET = {"verbose": 0, "epochs": 20, "shuffle": False}


def linear(X, y, rate=0.5, k=mila):
    is_classifier = y.shape[1] > 1
    head = k.layers.Dense(y.shape[1], "softmax" if is_classifier else None, kernel_initializer="zeros")
    model = k.Sequential([k.Input(X.shape[1:]), head])
    model.compile(k.optimizers.SGD(rate), "categorical_crossentropy" if is_classifier else "mse")
    return model


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("kind", [SKLearnClassifier, SKLearnRegressor, SKLearnTransformer])
def test_scikit_learns_own_checks(kind):
    estimator = kind(linear, model_kwargs={"rate": 1e-5}, fit_kwargs={"verbose": 0, "shuffle": False})
    results = check_estimator(estimator, on_fail=None)
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    # As in Keras, `decision_function` has two columns for two classes.
    expected = {"check_classifiers_train", "check_classifiers_classes"} if kind is SKLearnClassifier else set()
    assert failed.keys() == expected, failed


@pytest.mark.parametrize(
    "name, method, y",
    [
        ("SKLearnClassifier", "decision_function", LABELS),
        ("SKLearnRegressor", "predict", X[:, 0]),
        ("SKLearnTransformer", "transform", X[:, 0]),
    ],
)
def test_numbers_and_shapes_are_kerass(keras, name, method, y):
    fitted = (
        getattr(k.wrappers, name)(linear, model_kwargs={"k": k}).fit(X, y, verbose=0, shuffle=False)
        for k in (mila, keras)
    )
    assert_allclose(*(getattr(estimator, method)(X) for estimator in fitted), atol=1e-5, strict=True)


def test_a_search_keeps_the_options_of_fit_and_its_result_pickles(device):
    grid = {"model_kwargs": [{"rate": 0.0}, {"rate": 0.5}]}
    search = GridSearchCV(SKLearnClassifier(linear, fit_kwargs=QUIET), grid, cv=2).fit(X, LABELS)
    best = search.best_estimator_
    assert (best.model_kwargs, best.epoch_) == ({"rate": 0.5}, 20)
    assert best.score(X, LABELS) > 0.9
    assert_array_equal(pickle.loads(pickle.dumps(best)).predict(X), best.predict(X))


@pytest.mark.parametrize("warm_start", [False, True])
def test_no_fold_trains_the_given_model(warm_start):
    model = linear(X, X[:, :1], 0.1)
    scores = cross_validate(SKLearnRegressor(model, warm_start, fit_kwargs=QUIET), X, X[:, 0], cv=2)["test_score"]
    assert (scores > 0.9).all() and not model.get_weights()[0].any()


def test_a_warm_start_keeps_the_meaning_of_the_columns():
    estimator = SKLearnClassifier(linear, warm_start=True, fit_kwargs=QUIET).fit(X, LABELS)
    model, some = estimator.model_, LABELS != "east"
    estimator.fit(X[some], LABELS[some], epochs=1)
    assert estimator.model_ is model and estimator.score(X, LABELS) > 0.8
    assert estimator.fit_kwargs["epochs"] == 20
    with pytest.raises(ValueError, match="south"):
        estimator.fit(X[:2], ["south", "west"])


def test_sample_weights_are_routed_to_fit():
    estimator = SKLearnRegressor(linear, fit_kwargs={"verbose": 0})
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(clone(estimator.set_fit_request(sample_weight=True)))
        pipeline.fit(X, X[:, 0] * (X[:, 0] < 0), sample_weight=X[:, 0] > 0)
    assert not pipeline.predict(X).any()
