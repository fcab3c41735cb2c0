"""KerasTuner, SciKeras and KerasHub, as the programs in `libraries/` use them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

from tests.test_docs import ROOT

PROGRAMS = Path(__file__).with_name("libraries")
ON_MILA = ["-m", "mila", "run"]
ON_KERAS = [
    "-c",
    # KerasHub 0.32 looks for these two functions where Keras 3.15 had them.
    """
import runpy, sys
from keras.src import backend
from keras.src.backend.common import masking
backend.get_keras_mask, backend.set_keras_mask = masking.get_keras_mask, masking.set_keras_mask
del sys.argv[0]
runpy.run_path(sys.argv[0])
""",
]


def run(runner, program, *arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, *runner, PROGRAMS / program, *arguments]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


def printed_by(program, *arguments):
    return json.loads(run(ON_MILA, program, *arguments).splitlines()[-1])


def test_each_search_of_keras_tuner_finds_the_rate_that_learns(tmp_path):
    found = printed_by("tuning.py", tmp_path)
    assert len(found) == 4
    for best in found.values():
        assert best["rate"] == 3e-2 and best["score"] > 0.85 and best["accuracy"] >= best["score"] - 1e-6


def test_scikeras_searches_in_workers_and_pickles_whole():
    results = printed_by("estimators.py")
    assert results["rate"] == 3e-2 and results["accuracy"] > 0.85 and results["r2"] > 0.9 and results["repeats"]
    labels, unpickled = results["labels"]
    assert labels == unpickled and set(labels) == {"ash", "elm", "oak"}
    original, *copies = results["continued"]
    assert copies == [original, original]


def test_keras_hub_trains_on_text_and_generates_it(tmp_path):
    results = printed_by("texts.py", tmp_path)
    assert "outside of the model archive" in results.pop("refusal")
    ways = "greedy", "beam", "preset", "adapted", "int8", "compiled"
    assert results == {way: ["the cat sat", "a dog ran"] for way in ways}


def test_keras_hub_gives_the_numbers_of_keras_and_trades_presets_with_it(tmp_path):
    run(ON_MILA, "presets.py", tmp_path / "first")
    run(ON_KERAS, "presets.py", tmp_path / "keras", tmp_path / "first")
    run(ON_MILA, "presets.py", tmp_path / "again", tmp_path / "keras")
    families = [folder.name for folder in (tmp_path / "keras").iterdir()]
    assert len(families) == 6
    for family in families:
        expected, *ours = (np.load(tmp_path / run / family / "results.npz") for run in ("keras", "first", "again"))
        for results in ours:
            for name in expected:
                assert_allclose(results[name], expected[name], rtol=1e-4, atol=1e-4, err_msg=f"{name} of {family}")
