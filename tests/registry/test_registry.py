import inspect
import json

import numpy as np
import pytest

import mila
from mila import layers
from mila.saving import custom_object_scope, deserialize_keras_object, serialize_keras_object


def round_trip(value, **options):
    return deserialize_keras_object(json.loads(json.dumps(serialize_keras_object(value))), **options)


@pytest.mark.parametrize("value", [None, 1.5, [1, "a"], {"key": [slice(1, None, 2), ...]}, b"bytes"], ids=str)
def test_plain_values_survive(value):
    assert round_trip(value) == value


@pytest.mark.parametrize("array", [np.arange(4, dtype="int16").reshape(2, 2), np.array(["a", "größe"])], ids=str)
def test_arrays_keep_their_dtype(array):
    np.testing.assert_array_equal(round_trip(array), array, strict=True)


def test_a_built_layer_comes_back_built():
    layer = layers.Dense(3)
    layer.build((None, 2))
    assert [weight.shape for weight in round_trip(layer).weights] == [(2, 3), (3,)]


def test_what_has_no_config_is_refused():
    with pytest.raises(TypeError, match="get_config"):
        serialize_keras_object(object())


def double(x):
    return 2 * x


def test_a_scope_lends_names_only_while_it_lasts():
    assert round_trip(double, custom_objects={"double": double}) is double
    with custom_object_scope({"double": double}):
        assert round_trip(double) is double
    with pytest.raises(ValueError, match="Unknown name 'double'"):
        round_trip(double)


def test_a_registered_class_is_told_from_the_built_in_one_of_its_name():
    @mila.saving.register_keras_serializable("registry_test")
    class Dense(layers.Layer):
        def __init__(self, gain):
            super().__init__()
            self.gain = gain

    own, built_in = round_trip([Dense(3), layers.Dense(3)])
    assert (type(own), own.gain, type(built_in)) == (Dense, 3, layers.Dense)
    assert mila.saving.get_registered_object(mila.saving.get_registered_name(Dense)) is Dense


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(ValueError, match="Did you mean 'relu'"):
        layers.Dense(1, "Relu")


@pytest.mark.parametrize(
    ("family", "name", "argument", "config"),
    [
        (mila.activations, "relu", "activation", "config"),
        (mila.constraints, "non_neg", "constraint", "config"),
        (mila.initializers, "ones", "initializer", "config"),
        (mila.regularizers, "l2", "regularizer", "config"),
        (mila.losses, "Huber", "loss", "name"),
        (mila.metrics, "mae", "metric", "config"),
        (mila.optimizers, "AdAm", "optimizer", "config"),
    ],
)
def test_each_family_takes_its_arguments_by_the_names_that_keras_has(family, name, argument, config):
    described = family.serialize(**{argument: family.get(identifier=name)})
    assert family.serialize(family.deserialize(**{config: described}, custom_objects={})) == described
    assert list(inspect.signature(family.serialize).parameters) == [argument]
    assert list(inspect.signature(family.deserialize).parameters) == [config, "custom_objects"]
    with pytest.raises(ValueError, match=r"but got 0\.5"):
        family.get(0.5)
