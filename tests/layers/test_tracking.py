import collections
import dataclasses
import pickle
import types

import numpy as np
import pytest

import mila
from mila import layers

X = np.random.default_rng(0).normal(size=(8, 2)).astype("float32")


@dataclasses.dataclass
class Record:
    parts: list


CONTAINERS = {
    "set": (set, set.add),
    "defaultdict": (lambda: collections.defaultdict(list), lambda box, layer: box["a"].append(layer)),
    "deque": (collections.deque, collections.deque.append),
    "namespace": (types.SimpleNamespace, lambda box, layer: setattr(box, layer.name, layer)),
    "dataclass": (lambda: Record([]), lambda box, layer: box.parts.append(layer)),
    "aliased list": (list, list.append),
    "aliased dict": (dict, lambda box, layer: box.update({layer.name: layer})),
    "set in a list": (lambda: [set()], lambda box, layer: box[0].add(layer)),
}


class Net(mila.Model):
    def fill(self, box, put):
        self.box = box
        parts = [layers.Dense(2) for _ in range(5)]
        for part in parts:
            put(box, part)
        vars(self)["parts"] = parts  # Hidden from tracking.
        return self

    def call(self, x):
        for part in self.parts:
            x = part(x)
        return x


@pytest.mark.parametrize("make, put", CONTAINERS.values(), ids=CONTAINERS)
def test_layers_in_any_container_are_trained_and_saved(make, put, tmp_path):
    model, other = Net().fill(make(), put), Net().fill(make(), put)
    assert model.layers == model.parts
    model(X), other(X)
    before = model.get_weights()
    model.compile("sgd", "mse")
    model.fit(X, X, verbose=0)
    assert len(before) == 10
    assert not any(map(np.array_equal, model.get_weights(), before))
    model.save_weights(tmp_path / "m.weights.h5")
    other.load_weights(tmp_path / "m.weights.h5")
    np.testing.assert_array_equal(other(X), model(X))
    np.testing.assert_equal(pickle.loads(pickle.dumps(other)).get_weights(), model.get_weights())


def test_a_layer_that_leaves_a_set_or_goes_with_it_stops_counting():
    layer, part = layers.Layer(), layers.Dense(1)
    part.build((None, 1))
    layer.box = {part}
    assert len(layer.weights) == 2
    layer.box.clear()
    assert layer.weights == []
    layer.box.add(part)
    layer.box = None
    assert layer.weights == []


def test_a_layer_that_only_a_closure_keeps_is_refused_unless_it_was_built_elsewhere():
    def model_with(hidden):
        class Hiding(layers.Layer):
            def call(self, x):
                return hidden(x)

        model = mila.Sequential([layers.Dense(2), Hiding(name="hiding")])
        model.compile("sgd", "mse")
        return model

    with pytest.raises(ValueError, match=r"Hiding 'hiding' uses the weights .* not among its attributes"):
        model_with(layers.Dense(2)).fit(X, X, verbose=0)
    teacher = mila.Sequential([mila.Input((2,)), layers.Dense(2)])
    before = teacher.get_weights()
    model_with(teacher).fit(X, X, verbose=0)
    np.testing.assert_equal(teacher.get_weights(), before)
