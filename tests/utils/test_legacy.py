import json

import pytest

import mila
from mila.utils import legacy


def double(x):
    return 2 * x


class Holder:
    def __init__(self, part, function, name="double"):
        self.part, self.function, self.name = part, function, name

    def get_config(self):
        return dict(vars(self))


def test_objects_and_functions_within_a_config_come_back():
    config = json.loads(json.dumps(legacy.serialize_keras_object(Holder(mila.regularizers.L2(0.5), double))))
    part = {"class_name": "L2", "config": {"l2": 0.5}, "__passive_serialization__": True}
    assert config == {"class_name": "Holder", "config": {"part": part, "function": "double", "name": "double"}}
    holder = legacy.deserialize_keras_object(config, {"Holder": Holder}, {"double": double})
    assert (holder.part.l2, holder.function, holder.name) == (0.5, double, "double")


def test_layers_names_and_nothing():
    layer = legacy.deserialize_keras_object(legacy.serialize_keras_object(mila.layers.Dense(3, "relu")))
    assert (layer.units, layer.activation) == (3, mila.activations.relu)
    assert legacy.deserialize_keras_object("own", {"own": list}) == []
    assert legacy.deserialize_keras_object(legacy.serialize_keras_object(None)) is None


@pytest.mark.parametrize("identifier, message", [("Nope", "Unknown penalty 'Nope'"), ({"config": {}}, "`class_name`")])
def test_a_bad_config_is_refused(identifier, message):
    with pytest.raises(ValueError, match=message):
        legacy.deserialize_keras_object(identifier, printable_module_name="penalty")
