"""Old files pass through the upgrades of defaults, and what those mark stays marked."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import mila
from mila import layers
from mila.models.wiring import Wiring
from mila.registry import marks
from mila.saving.legacy import defaults
from tests.saving.samples import MODEL_SUFFIXES, load, regressor, save


@mila.saving.register_keras_serializable("marks")
class Strict(layers.Layer):
    def __init__(self):
        super().__init__()
        self.made_under = marks.in_force()

    def call(self, x):
        return x

    def get_config(self):
        return {}

    @classmethod
    def from_config(cls, config):
        return cls(**config)


@pytest.fixture
def upgraded(monkeypatch):
    """Marks every entry of an old config."""
    seen = []

    def upgrade(config):
        seen.append(config)
        for entry in defaults.entries(config):
            marks.add(entry, "old")

    monkeypatch.setattr(defaults, "upgrade", upgrade)
    return seen


def test_only_old_configs_are_upgraded(upgraded, tmp_path):
    load(save(regressor(), tmp_path / "m.keras"))
    mila.models.model_from_json(regressor().to_json())
    assert upgraded == []
    load(Path(__file__).parents[1] / "released/v1.keras")
    assert len(upgraded) == 1
    mila.models.model_from_json(regressor().to_json().replace("mila_format_version", "other"))
    assert len(upgraded) == 2


@pytest.mark.parametrize("how", [*MODEL_SUFFIXES, "config", "clone", "json", "pickle"])
def test_marks_last(upgraded, how, tmp_path):
    x = mila.Input((2,))
    model = mila.Model(x, Strict()(mila.Sequential([layers.Dense(2)])(x) * 2))
    old = mila.models.model_from_json(model.to_json().replace("mila_format_version", "other"))
    again = {
        "config": lambda: mila.Model.from_config(old.get_config()),
        "clone": lambda: mila.models.clone_model(old),
        "json": lambda: mila.models.model_from_json(old.to_json()),
        "pickle": lambda: pickle.loads(pickle.dumps(old)),
    }.get(how, lambda: load(save(old, tmp_path / f"m{how}")))()
    parts = [again, *Wiring.of(again).graph.operations[1:], again.layers[1].layers[0]]
    assert ["old" in marks.of(part) for part in parts] == [True] * 5
    assert again.layers[-1].made_under >= {"old"}
    assert again.predict_on_batch(np.ones((1, 2))).shape == (1, 2)
    assert len(upgraded) == 1


@pytest.mark.parametrize("layer", [layers.Dense(2), layers.TextVectorization(), layers.LSTM(2)])
def test_the_config_of_a_lone_layer_has_its_marks(layer):
    marks.put(layer, ["old"])
    assert "old" in marks.of(type(layer).from_config(layer.get_config()))
