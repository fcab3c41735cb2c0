import json

import numpy as np
import pytest

import mila
from mila import layers, metrics, ops

RNG = np.random.default_rng(0)
X, A, B, W = (RNG.uniform(size=shape).astype("float32") for shape in [(10, 3), (10, 2), (10, 1), (10,)])


def two_heads(nest):
    x = mila.Input((3,))
    return mila.Model(x, nest(layers.Dense(2, name="zeta")(x), layers.Dense(1, name="alpha")(x)))


def as_list(zeta, alpha):
    return [zeta, alpha]


def as_dict(zeta, alpha):
    return {"zeta": zeta, "alpha": alpha}


@pytest.mark.parametrize("outputs, given", [(as_list, as_list), (as_list, as_dict), (as_dict, as_dict)])
def test_each_output_gets_its_own(outputs, given):
    model = two_heads(outputs)
    model.compile(
        "sgd", given("mse", "mae"), given(2.0, 0.5), metrics=given(["mae"], []), weighted_metrics=given("mae", "mse")
    )
    scores = model.evaluate(X, given(A, B), sample_weight=given(W, 1 - W), batch_size=4, return_dict=True, verbose=0)
    zeta, alpha = (model.get_layer(name)(X).numpy() - y for name, y in (("zeta", A), ("alpha", B)))
    losses = np.mean(W * np.mean(zeta**2, 1)), np.mean((1 - W) * np.abs(alpha[:, 0]))
    assert scores == pytest.approx(
        {
            "loss": 2 * losses[0] + 0.5 * losses[1],
            "zeta_loss": losses[0],
            "alpha_loss": losses[1],
            "zeta_mae": np.abs(zeta).mean(),
            "zeta_weighted_mae": np.average(np.abs(zeta).mean(1), weights=W),
            "alpha_mse": np.average(alpha[:, 0] ** 2, weights=1 - W),
        },
        rel=1e-5,
    )
    values = model.evaluate(X, given(A, B), sample_weight=given(W, 1 - W), batch_size=4, verbose=0)
    assert dict(zip(model.metrics_names, values, strict=True)) == scores


@pytest.mark.parametrize("loss, y", [([None, "mse"], B), ([None, "mse"], [None, B]), ({"alpha": "mse"}, {"alpha": B})])
def test_an_output_without_a_loss_needs_no_target(loss, y):
    model = two_heads(as_list)
    model.compile("sgd", loss)
    assert model.evaluate(X, y, verbose=0) == pytest.approx(np.mean((model.predict(X)[1] - B) ** 2), rel=1e-5)


def test_one_loss_and_metric_serve_all_outputs():
    model = two_heads(as_list)
    model.compile("sgd", "mae", metrics=[metrics.MeanAbsoluteError(name="error")])
    scores = model.evaluate(X, [A, B], return_dict=True, verbose=0)
    assert [scores["zeta_error"], scores["alpha_error"]] == pytest.approx([scores["zeta_loss"], scores["alpha_loss"]])


@pytest.mark.parametrize(
    "units, activation, y, kind",
    [
        (1, "sigmoid", [0, 1] * 5, "binary"),
        (2, "softmax", [0, 1] * 5, "sparse_categorical"),
        (2, "softmax", [[0], [1]] * 5, "sparse_categorical"),
        (2, "softmax", [[1, 0], [0, 1]] * 5, "categorical"),
    ],
)
def test_accuracy_and_crossentropy_follow_the_shapes(units, activation, y, kind):
    model = mila.Sequential([layers.Dense(units, activation)])
    model.compile("sgd", "crossentropy", metrics=["acc"])
    assert model.metrics_names == ["loss", "acc"]
    vague = model.evaluate(X, y, verbose=0)
    model.compile("sgd", f"{kind}_crossentropy", metrics=[f"{kind}_accuracy"])
    assert model.evaluate(X, y, verbose=0) == vague


def test_functions_arrays_and_used_metrics_in_the_logs(classifier, data):
    def largest(y_true, y_pred):
        return ops.max(y_pred, axis=-1)

    used = metrics.CategoricalAccuracy(name="used")
    used.update_state(np.eye(3), np.eye(3))
    model = classifier()
    model.compile("sgd", "categorical_crossentropy", metrics=[largest, metrics.F1Score(name="f1"), used, "mae", "mae"])
    x, y = data[0], np.eye(3)[data[1]]
    scores, predicted = model.evaluate(x, y, return_dict=True, verbose=0), model.predict(x, verbose=0)
    assert model.metrics_names == ["loss", "largest", "f1", "used", "mae", "mae_1"]
    assert scores["f1"].shape == (3,) and scores["largest"] == pytest.approx(predicted.max(1).mean(), rel=1e-5)
    assert scores["used"] == pytest.approx(np.mean(predicted.argmax(1) == data[1]))
    np.testing.assert_equal(model.evaluate(x, y, return_dict=True, verbose=0), scores)


def test_a_metric_with_several_results_has_a_name_for_each():
    class Bounds(metrics.MeanAbsoluteError):
        def result(self):
            return {"low": super().result() - 1, "high": super().result() + 1}

    model = mila.Sequential([layers.Identity()])
    model.compile("sgd", "mae", metrics=[Bounds()])
    values = model.evaluate(np.zeros((2, 1)), np.full((2, 1), 5), verbose=0)
    assert dict(zip(model.metrics_names, values, strict=True)) == {"loss": 5, "low": 4, "high": 6}


def test_compile_config_round_trip():
    model, twin = two_heads(as_dict), two_heads(as_dict)
    twin.set_weights(model.get_weights())
    assert model.get_compile_config() == {}
    loss = as_dict(mila.losses.Huber(0.1), mila.losses.mean_squared_error)
    model.compile(mila.optimizers.Adam(0.5), loss, {"zeta": 3.0}, {"alpha": ["mae", metrics.RootMeanSquaredError()]})
    twin.compile_from_config(json.loads(json.dumps(model.get_compile_config())))
    first, second = (m.fit(X, as_dict(A, B), epochs=2, shuffle=False, verbose=0).history for m in (model, twin))
    assert first == second


@pytest.mark.parametrize(
    "options, y, message",
    [
        ({"loss": "msee"}, [A, B], "msee"),
        ({"loss": "mse", "metrics": ["acuracy"]}, [A, B], "acuracy"),
        ({"loss": {"beta": "mse"}}, [A, B], r"`loss` has the keys \['beta'\].*\['zeta', 'alpha'\]"),
        ({"loss": ["mse"] * 3}, [A, B], "`loss` has 3 entries.*2 outputs"),
        ({"loss": "mse", "loss_weights": [1.0]}, [A, B], "`loss_weights` has 1"),
        ({"loss": "mse", "metrics": {"beta": "mae"}}, [A, B], "`metrics` has the keys"),
        ({"loss": "mse"}, A, "`y` has 1"),
        ({"loss": "mse"}, {"zeta": A}, "'alpha' has a loss or metric, but no target"),
        ({"loss": "mse"}, None, "no target"),
        ({}, [A, B], "has no loss"),
        ({"loss": "mse", "optimizer": None}, [A, B], "without an optimizer"),
    ],
)
def test_mismatches_are_explained(options, y, message):
    model = two_heads(as_list)
    with pytest.raises(ValueError, match=message):
        model.compile(**options)
        model.fit(X, y, verbose=0)


def test_the_config_has_the_optimizer_in_use():
    mila.config.set_dtype_policy("mixed_float16")
    model, twin = two_heads(as_list), two_heads(as_list)
    model.compile("adam", "mse", auto_scale_loss=False)
    model.optimizer = mila.optimizers.SGD()
    twin.compile_from_config(model.get_compile_config())
    assert type(twin.optimizer) is mila.optimizers.SGD


def test_names_that_a_scope_lends_to_compile_outlast_it():
    def gap(y_true, y_pred):
        return ops.abs(y_true - y_pred)

    model = mila.Sequential([layers.Identity()])
    with mila.saving.custom_object_scope({"gap": gap}):
        model.compile("sgd", "gap", metrics=["gap"])
    assert model.evaluate(np.ones((2, 1)), np.full((2, 1), 4), verbose=0, return_dict=True) == {"gap": 3, "loss": 3}
