import sys
from itertools import combinations
from xml.etree import ElementTree

import pytest

import mila
from mila import layers, utils
from mila.utils import diagram

NAME = r"<b>$\x$ & co"


def residual_model():
    inner = mila.Sequential([layers.Dense(3, "relu", name="first"), layers.Dropout(0.1)], name="inner")
    x, y = mila.Input((3,), name="x"), mila.Input((3,), name="y")
    return mila.Model([x, y], layers.Dense(1, name=NAME, trainable=False)(layers.Add()([x, inner(x * 2), y])))


def texts(model, path, **options):
    picture = utils.plot_model(model, path / "model.svg", **options)
    assert picture._repr_png_().startswith(b"\x89PNG")
    return [element.text for element in ElementTree.parse(path / "model.svg").findall(".//{*}text")]


def test_a_box_for_each_call(tmp_path):
    assert texts(residual_model(), tmp_path) == ["InputLayer", "InputLayer", "multiply", "Sequential", "Add", "Dense"]


def test_details_and_names_stay_text(tmp_path):
    options = ("shapes", "dtype", "layer_names", "layer_activations", "trainable")
    lines = texts(residual_model(), tmp_path, expand_nested=True, **{f"show_{option}": True for option in options})
    assert "inner/first (Dense)" in lines
    assert lines[-6:] == [
        f"{NAME} (Dense)",
        "Activation: linear",
        "Input shape: (None, 3)",
        "Output shape: (None, 1)",
        "Output dtype: float32",
        "Trainable: False",
    ]


@pytest.mark.parametrize("flow", [1, -1, 1j, -1j])
def test_boxes_do_not_overlap(flow):
    root = diagram.Box(["root"])
    middle = [diagram.Box(["wide " * n] * n, [root]) for n in (1, 5, 2)]
    figure = diagram.draw([root, *middle, diagram.Box(["end"], [root, *middle])], flow)
    frames = [patch.get_bbox() for patch in figure.axes[0].patches if hasattr(patch, "get_bbox")]
    assert len(frames) == 5
    assert not any(a.overlaps(b) for a, b in combinations(frames, 2))


def test_refusals(monkeypatch):
    with pytest.raises(ValueError, match="not built"):
        utils.plot_model(mila.Sequential([layers.Dense(1)]), None)
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(ImportError, match=r"\[plots\]"):
        utils.plot_model(residual_model(), None)
