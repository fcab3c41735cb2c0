"""Language models that release 0.1.0 wrote. Never write these files again."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from tests.applications.tiny import logits

FOLDER = Path(__file__).with_name("released")
RESULTS = json.loads((FOLDER / "results.json").read_text())
IDS = np.arange(14).reshape(2, 7) * 5 % 11


@pytest.mark.parametrize("name", ["gpt2.keras", "llama.h5"])
def test_opens_and_trains_on_with_its_moments_and_dropout(name):
    model, expected = mila.models.load_model(FOLDER / name), RESULTS[Path(name).stem]
    assert_allclose(logits(model, IDS)[0, -1], expected["logits"], atol=1e-5)
    assert model.generate("b c", 4, temperature=0) == expected["text"]
    model.train_on_batch(IDS[:, :-1], IDS[:, 1:])
    assert_allclose(logits(model, IDS)[0, -1], expected["logits_after_a_step"], atol=1e-5)


def test_weights_load_into_a_new_model():
    scaling = {"rope_type": "linear", "factor": 2.0}
    model = mila.applications.Llama(
        11, 8, 8, 2, 2, num_key_value_heads=1, mlp_width=6, tie_embeddings=False, rope_scaling=scaling
    )
    model.load_weights(FOLDER / "llama.weights.h5")
    assert_allclose(logits(model, IDS)[0, -1], RESULTS["llama"]["logits"], atol=1e-5)
    assert model.generate("b c", 4, temperature=0) == RESULTS["llama"]["text"]
