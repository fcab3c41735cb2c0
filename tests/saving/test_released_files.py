"""Files that released versions wrote must open for good. Add files for a new format; never write these again."""

import hashlib
import json
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import mila
from mila import layers
from mila.saving import checkpoints
from tests.saving.samples import SUFFIXES, load

FOLDER = Path(__file__).parent / "released"
EXPECTED = json.loads((FOLDER / "v1.json").read_text())
IDS = np.array([[1, 4, 2], [3, 0, 0]], "int32")


def version_1_model():
    """Uses every part of the format that a built-in model can."""
    inner = mila.Sequential([layers.Conv1D(2, 1, trainable=False), layers.BatchNormalization(), layers.Dropout(0.5)])
    ids = mila.Input((3,), dtype="int32")
    x = layers.TokenAndPositionEmbedding(5, 3, 4)(ids)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(1, 2)(x, x, use_causal_mask=True))
    model = mila.Model(ids, layers.Dense(2, dtype="bfloat16")(layers.LSTM(2)(inner(x))))
    optimizer = mila.optimizers.AdamW(mila.optimizers.schedules.CosineDecay(0.02, 10))
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    model.compile(optimizer, "mse", metrics=["mae"])
    return model


def digest(model):
    masters = [weight.master for weight in model.weights if weight.master is not None]
    variables = [*model.variables, *model.optimizer.variables, *masters]
    return hashlib.sha256(b"".join(variable.numpy().tobytes() for variable in variables)).hexdigest()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_version_1_opens_whole(suffix, device):
    model = load(FOLDER / f"v1{suffix}", version_1_model)
    assert digest(model) == EXPECTED["digest"]
    assert len(model.trainable_weights) == len(version_1_model().trainable_weights)
    np.testing.assert_allclose(model.predict_on_batch(IDS).astype("float32"), EXPECTED["outputs"], atol=0.004)


def test_a_version_1_backup_opens_whole():
    model = version_1_model()
    progress = checkpoints.read(model, FOLDER / "v1.weights.h5")
    assert (digest(model), progress["epoch"], progress["order"].tolist()) == (EXPECTED["digest"], 3, [1, 0])


class Scattered(mila.Model):
    """Version 1 did not find the layers that start from ones."""

    def __init__(self, **options):
        super().__init__(**options)
        self.spare = SimpleNamespace(layer=layers.Dense(2, kernel_initializer="ones"))
        self.stack = stack = []
        stack.append(layers.Dense(2, kernel_initializer="ones"))
        self.groups = defaultdict(list)
        self.groups["first"].append(layers.Dense(2, kernel_initializer="ones"))
        self.unique = {layers.Dense(2)}
        self.top = layers.Dense(2)

    def call(self, x):
        for layer in [self.spare.layer, *self.stack, *self.groups["first"], *self.unique, self.top]:
            x = layer(x)
        return x


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_version_1_opens_without_the_layers_that_it_did_not_find(suffix):
    x = np.array([[1, 2]], "float32")

    def template():
        model = Scattered()
        model(x)
        model.compile("adam", "mse")
        return model

    with pytest.warns(UserWarning, match="did not save .*kernel"):
        model = load(FOLDER / f"v1-scattered{suffix}", template, custom_objects={"Scattered": Scattered})
    np.testing.assert_allclose(model.predict_on_batch(x), [[-2.10138083, -8.63797379]], rtol=1e-6)
    assert int(model.optimizer.iterations) == 1
    model.fit(x, x, verbose=0)
    assert (model.spare.layer.kernel.numpy() != 1).all()


def test_version_1_pads_two_channels_with_a_value_each(tmp_path):
    model = mila.models.load_model(FOLDER / "v1-pad.h5")
    model.save(tmp_path / "again.keras")
    for loaded in (model, mila.models.load_model(tmp_path / "again.keras")):
        assert loaded.predict(np.array([[[1, 2]]]), verbose=0).tolist() == [[[3, 4], [1, 2], [3, 4]]]
