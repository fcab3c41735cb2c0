import numpy as np
import pytest

import mila
from mila import layers, ops


@pytest.mark.parametrize(
    "name, value",
    [
        ("batch_size", 0),
        ("batch_size", 2.5),
        ("epochs", -1),
        ("initial_epoch", -1),
        ("steps_per_epoch", 0),
        ("validation_split", 1),
        ("validation_split", 0.999),
        ("validation_steps", -1),
        ("validation_batch_size", 0),
        ("validation_freq", 0),
        ("validation_freq", "epoch"),
        ("shuffle", "yes"),
        ("verbose", "loud"),
    ],
)
def test_senseless_arguments_are_named(name, value, classifier, data):
    with pytest.raises(ValueError, match=name):
        classifier().fit(*data, **{name: value})


@pytest.mark.parametrize("name, value", [("y", [0]), ("sample_weight", [1.0]), ("validation_split", 0.5)])
def test_a_generator_takes_no_arrays_beside_it(name, value, classifier, data):
    with pytest.raises(ValueError, match=f"`{name}`"):
        classifier().fit(iter([data]), **{name: value})


@pytest.mark.parametrize("method", ["fit", "evaluate", "train_on_batch", "test_on_batch"])
def test_compile_comes_first(method, data):
    with pytest.raises(ValueError, match=f"`compile`.*`{method}`"):
        getattr(mila.Sequential([layers.Dense(1)]), method)(*data)


def test_a_bad_label_keeps_the_steps_before_it_and_no_others(device, classifier, data):
    x, y = data
    model, reference = classifier(), classifier()
    reference.fit(x[:30], y[:30], batch_size=10, shuffle=False, verbose=0)
    with pytest.raises(ValueError, match="7"):
        model.fit(x, np.where(np.arange(70) == 35, 7, y), batch_size=10, shuffle=False, verbose=0)
    np.testing.assert_equal(model.get_weights(), reference.get_weights())
    first, second = (m.fit(x, y, shuffle=False, verbose=0).history for m in (model, reference))
    assert first == second


@pytest.mark.parametrize("part, value", [(0, np.nan), (0, np.inf), (1, np.nan)])
@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16", "bfloat16"])
def test_nan_in_arrays_is_refused_and_leaves_no_trace(part, value, policy, device, classifier, data):
    mila.config.set_dtype_policy(policy)
    flawed = [array.astype("float32") for array in data]
    flawed[part][37] = value
    model, reference = classifier(dropout=0.5), classifier(dropout=0.5)
    with pytest.raises(ValueError, match=f"`{'xy'[part]}` holds {value} in row 37"):
        model.fit(*flawed, verbose=0)
    for each in (model, reference):
        each.fit(*data, shuffle=False, verbose=0)
    np.testing.assert_equal(model.get_weights(), reference.get_weights())


def test_nan_is_no_id(device):
    model = mila.Sequential([layers.Embedding(3, 2)])
    with pytest.raises(ValueError, match="ids"):
        model.predict(np.array([[0, np.nan]]), verbose=0)


def test_a_loss_that_expects_nan_trains_as_if_nothing_had_looked(device, data):
    def trained(y, loss):
        mila.utils.set_random_seed(0)
        model = mila.Sequential([layers.Dropout(0.5), layers.BatchNormalization(), layers.Dense(1)])
        model.compile("adam", loss)
        return model.fit(data[0], y, verbose=0).history, model.get_weights()

    def with_gaps(y_true, y_pred):
        return ops.square(ops.where(ops.isnan(y_true), 0, y_true) - y_pred)

    y = np.where(data[1] == 0, np.nan, data[1])
    np.testing.assert_equal(trained(y, with_gaps), trained(np.nan_to_num(y), with_gaps))


def test_nan_in_evaluate_is_told_once(device, classifier, data):
    data[0][37, 2] = np.nan
    with pytest.warns(UserWarning, match="`x` holds nan in row 37") as caught:
        classifier().evaluate(*data, verbose=0)
    assert len(caught) == 1


@pytest.mark.parametrize("last", ["sigmoid", "hard_sigmoid", lambda x: ops.tanh(x) / 2 + 0.5, lambda x: x.clip(0, 1)])
def test_other_ways_to_probabilities_are_no_mistake(last, data, recwarn):
    model = mila.Sequential([layers.Conv1D(1, 1, activation=last), layers.GlobalAveragePooling1D()])
    model.compile("sgd", "binary_crossentropy", metrics=["accuracy"])
    model.fit(data[0][..., None], data[1] % 2, verbose=0)
    assert not recwarn


@pytest.mark.parametrize("loss, metrics", [("hinge", None), ("mse", ["accuracy"])])
def test_a_held_out_class_is_refused_for_other_classifiers(loss, metrics, data):
    model = mila.Sequential([layers.Dense(1, "sigmoid")])
    model.compile("sgd", loss, metrics=metrics)
    with pytest.raises(ValueError, match=r"classes \[1\]"):
        model.fit(data[0], np.repeat([0, 1], [58, 12]), validation_split=0.2, verbose=0)


def test_noisy_and_masked_labels_are_no_mistake(recwarn):
    x = np.array([[[1.0], [0.0]]])
    for first, y in [(layers.Identity(), [[1.05, 0]]), (layers.Masking(), [[1, -1]])]:
        model = mila.Sequential([first, layers.Dense(1, "sigmoid")])
        model.compile("sgd", "binary_crossentropy")
        model.fit(x, np.array(y), verbose=0)
    assert not recwarn


@pytest.mark.parametrize("x, message", [([[1.0, None]], "holds None"), (lambda: (yield), "call it")])
def test_what_is_no_data_is_named(x, message, classifier):
    with pytest.raises(ValueError, match=message):
        classifier().fit(x)


def test_divergence_is_refused(data):
    model = mila.Sequential([layers.Dense(1)])
    model.compile(mila.optimizers.SGD(1e6), "mse")
    with pytest.raises(ValueError, match="learning rate"):
        model.fit(*data, epochs=3, verbose=0)
