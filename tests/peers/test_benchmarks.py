"""The race is fair only while each family's two models are the same size, and both train."""

import importlib
import math
import re
from dataclasses import replace
from pathlib import Path

import pytest

import mila

TRANSFORMER = {"depth": 1, "width": 16, "heads": 2}
TEXT = {"vocab": 20, "length": 8}
IMAGE = {"shape": (16, 16, 3)}
TINY = {
    "mlp": {},
    "recommender": {"users": 50, "items": 20},
    "cnn": {},
    "resnet18": IMAGE,
    "resnet50": IMAGE,
    "efficientnet": IMAGE,
    "unet": IMAGE | {"widths": (8, 16)},
    "tcn": {"shape": (16, 3), "dilations": (1, 2)},
    "lstm": TEXT,
    "gru": TEXT,
    "cell": TEXT,
    "gpt2": TRANSFORMER | TEXT | {"vocab": 64},
    "llama": TRANSFORMER | TEXT | {"groups": 1, "hidden": 24},
    "bert": TRANSFORMER | TEXT,
    "vit": TRANSFORMER | IMAGE | {"patch": 4},
    "dit": TRANSFORMER | IMAGE,
    "gmlp": IMAGE | {"depth": 1, "width": 16, "hidden": 24},
    "mmdit": TRANSFORMER | IMAGE,
    "conformer": TRANSFORMER | {"shape": (16, 3)},
    "meshnet": {"nodes": 20, "depth": 2, "width": 16},
}
SECOND_BIASES = {"lstm": 4 * 128}
"""PyTorch's LSTM has two biases, which it adds up."""


@pytest.fixture
def race(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    with mila.device("cpu"):
        yield importlib.import_module("race")


@pytest.mark.parametrize("name", TINY)
def test_a_model_and_its_twin_are_one_size_and_train(race, name):
    work = race.WORKLOADS[name]
    work = replace(work, batch=4, steps=1, sizes=work.sizes | TINY[name], bfloat16=False)
    ours, theirs = (race.measure(runner, work, epochs=1) for runner in ("mila", "torch"))
    assert ours["parameters"] + SECOND_BIASES.get(name, 0) == theirs["parameters"]
    for row in (ours, theirs):
        assert math.isfinite(row["last_loss"]) and row["last_loss"] != row["first_loss"]


def test_every_family_is_tried(race):
    assert {race.WORKLOADS[name].family for name in TINY} == {work.family for work in race.WORKLOADS.values()}


def test_the_published_tables_and_chart_are_of_the_stored_results(race, tmp_path):
    publish = importlib.import_module("publish")
    assert publish.PAGE.read_text(encoding="utf-8") == publish.page(), "Run benchmarks/publish.py."
    publish.draw(tmp_path / "chart.svg")
    drawn, stored = (
        re.findall(r">([^<]+)</text>", x.read_text("utf-8")) for x in (tmp_path / "chart.svg", publish.CHART)
    )
    assert drawn == stored
    for machine in publish.MACHINES:
        assert publish.mean_of(publish.races_on(machine)) in (publish.ROOT / "README.md").read_text(encoding="utf-8")
