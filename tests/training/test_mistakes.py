import numpy as np
import pytest

import mila
from mila import layers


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


@pytest.mark.parametrize("method, options", [("fit", {"epochs": 3}), ("evaluate", {})])
def test_nan_in_the_data_is_found_and_told_once(method, options, device, classifier, data):
    data[0][37, 2] = np.nan
    with pytest.warns(UserWarning, match="`x` holds nan in row 37") as caught:
        getattr(classifier(), method)(*data, verbose=0, **options)
    assert len(caught) == 1


def test_divergence_is_told(data):
    model = mila.Sequential([layers.Dense(1)])
    model.compile(mila.optimizers.SGD(1e6), "mse")
    with pytest.warns(UserWarning, match="lower the learning rate"):
        model.fit(*data, epochs=3, verbose=0)


@pytest.mark.parametrize("steps, epochs", [(None, [0]), (3, [0]), (2, [0, 1])])
def test_a_dry_generator_ends_training(steps, epochs, classifier, data):
    model, generator = classifier(), iter([data] * 3)
    with pytest.warns(UserWarning, match="ran out") as caught:
        history = model.fit(generator, steps_per_epoch=steps, epochs=4, verbose=0)
    assert history.epoch == epochs and len(caught) == 1 and int(model.optimizer.iterations) == 3
    with pytest.raises(ValueError, match="no batches"):
        model.fit(generator, verbose=0)


def test_a_dry_validation_generator_invents_no_scores(classifier, data):
    with pytest.warns(UserWarning, match="ran out"):
        history = classifier().fit(*data, validation_data=iter([data]), epochs=3, verbose=0).history
    assert len(history["loss"]) == 3 and len(history["val_loss"]) == 1


def test_a_held_out_class_is_told_unless_chance_explains_it(classifier, data):
    with pytest.warns(UserWarning, match=r"classes \[2\].*Shuffle"):
        classifier().fit(data[0], np.repeat([0, 1, 2], [30, 30, 10]), validation_split=0.2, verbose=0)
    classifier().fit(data[0], np.append(np.arange(69) % 2, 2), validation_split=0.2, verbose=0)


def test_accuracy_of_many_labels_is_told(data):
    model = mila.Sequential([layers.Dense(4, "sigmoid")])
    model.compile("sgd", mila.losses.BinaryCrossentropy(name="own"), metrics=["accuracy"])
    with pytest.warns(UserWarning, match="binary_accuracy"):
        model.evaluate(data[0], data[0] > 0, verbose=0)


def test_a_frozen_model_says_so(classifier, data):
    model = classifier()
    model.trainable = False
    with pytest.warns(UserWarning, match="no trainable weights"):
        model.fit(*data, verbose=0)
