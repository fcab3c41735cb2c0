"""What a model's copies keep of its structure: shared layers, and the order of its inputs."""

import copy
import json

import numpy as np
import pytest

import mila
from mila import layers
from tests.saving.samples import load, save

COPIES = {
    "config": lambda model, folder: type(model).from_config(json.loads(json.dumps(model.get_config()))),
    "clone": lambda model, folder: mila.models.clone_model(model),
    "json": lambda model, folder: mila.models.model_from_json(model.to_json()),
    "object": lambda model, _: mila.saving.deserialize_keras_object(mila.saving.serialize_keras_object(model)),
    "keras": lambda model, folder: load(save(model, folder / "m.keras")),
    "h5": lambda model, folder: load(save(model, folder / "m.h5")),
}


@mila.saving.register_keras_serializable("structure")
class Twice(mila.Model):
    def __init__(self, first, second, **kwargs):
        super().__init__(**kwargs)
        self.first, self.second = first, second

    def call(self, x):
        return self.second(self.first(x))


HOLDERS = {
    "nested": lambda dense, x: mila.Model(x, dense(mila.Sequential([dense])(x))),
    "wrapper": lambda dense, x: mila.Model(x, layers.TimeDistributed(dense)(dense(x))),
    "stack": lambda dense, x: mila.Sequential([x, dense, layers.Identity(), dense]),
    "subclass": lambda dense, x: Twice(dense, mila.Sequential([dense])),
}


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("holder", HOLDERS)
def test_a_shared_layer_stays_one(holder, how, tmp_path):
    dense, x = layers.Dense(2), np.ones((1, 3, 2), "float32")
    model = HOLDERS[holder](dense, mila.Input((3, 2)))
    model(x)
    again = COPIES[how](model, tmp_path)
    again(x)
    assert len(again.weights) == 2
    assert again.weights[0] is not dense.kernel


def test_the_two_directions_of_a_clone_have_their_own_cells():
    model = mila.Sequential([mila.Input((3, 2)), layers.Bidirectional(layers.RNN(layers.GRUCell(2)))])
    assert len(mila.models.clone_model(model).weights) == 6


def test_an_entry_that_is_copied_and_renamed_is_another_layer():
    dense = layers.Dense(2)
    config = mila.Sequential([mila.Input((2,)), dense, dense]).get_config()
    config["layers"].append(copy.deepcopy(config["layers"][-1]))
    config["layers"][-1]["config"]["name"] = "another"
    assert len(mila.Sequential.from_config(config).weights) == 4


def difference():
    inputs = {name: mila.Input((1,), name=name) for name in ("price", "cost")}
    return mila.Model(inputs, inputs["price"] - inputs["cost"])


@pytest.mark.parametrize("how", [None, *COPIES])
def test_a_list_for_a_dict_of_inputs_has_the_order_of_definition(how, tmp_path):
    model = COPIES[how](difference(), tmp_path) if how else difference()
    values = {"cost": np.full((1, 1), 2.0), "price": np.full((1, 1), 9.0)}
    assert [x.name for x in model.inputs] == ["price", "cost"]
    assert model.predict_on_batch([values["price"], values["cost"]]) == model.predict_on_batch(values) == 7


def test_an_old_config_pairs_a_list_with_sorted_keys():
    model = mila.models.model_from_json(difference().to_json().replace("mila_format_version", "other"))
    assert model.predict_on_batch([np.full((1, 1), 2.0), np.full((1, 1), 9.0)]) == 7


def test_the_clone_of_a_compiled_model_trains_on_its_own():
    x, metric = np.ones((4, 2), "float32"), mila.metrics.MeanAbsoluteError()
    model = mila.Sequential([mila.Input((2,)), layers.Dense(2)])
    model.compile(mila.optimizers.SGD(0.5), lambda y, p: mila.ops.mean((y - p) ** 2), metrics=[metric])
    clone = mila.models.clone_model(model)
    assert clone.fit(x, x, verbose=0).history.keys() == {"loss", metric.name}
    assert (clone.optimizer.learning_rate, clone.optimizer.iterations) == (0.5, 1)
    assert (model.optimizer.iterations, metric.result()) == (0, 0)


def test_a_tuple_of_outputs_stays_one_in_a_config():
    model = mila.Model(x := mila.Input((2,)), (x + 1, x * 2))
    assert isinstance(mila.Model.from_config(model.get_config()).output, tuple)
