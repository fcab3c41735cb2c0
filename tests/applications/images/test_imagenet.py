import hashlib
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from mila.applications.imagenet_utils import decode_predictions, preprocess_input
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila.applications.images import published
from tests.utils.server import serving

PIXEL = [255, 0, 51]
SCALED = {"caffe": [-52.939, -116.779, 131.32], "tf": [1, -1, -0.6], "torch": [2.248908, -2.035714, -0.915556]}


def in_a_model(x, mode):
    images = mila.Input((None, None, 3), dtype=x.dtype)
    return mila.Model(images, preprocess_input(images, mode=mode)).predict_on_batch(x)


WAYS = {
    "array": lambda x, mode: preprocess_input(x, mode=mode),
    "list": lambda x, mode: preprocess_input(x.astype(int).tolist(), mode=mode),
    "tensor": lambda x, mode: preprocess_input(mila.ops.convert_to_tensor(x), mode=mode).numpy(),
    "symbol": in_a_model,
    "first": lambda x, mode: np.moveaxis(preprocess_input(np.moveaxis(x, 3, 1), "channels_first", mode), 1, 3),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("mode", SCALED)
def test_it_scales_a_copy(mode, dtype, way):
    x = np.full((2, 4, 5, 3), PIXEL, dtype)
    found = WAYS[way](x, mode)
    assert found.dtype == "float32"
    assert_allclose(found, np.full(x.shape, SCALED[mode]), rtol=1e-5)
    assert (x == PIXEL).all()


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 4, 4, 1), {}, "3 channels"),
        ((2, 4, 4, 3), {"data_format": "channels_first"}, "3 channels on axis 1"),
        ((2, 4, 4, 3), {"data_format": "last"}, "data_format"),
        ((2, 4, 4, 3), {"mode": "pytorch"}, "mode"),
    ],
)
def test_it_refuses_what_it_cannot_scale(shape, options, message):
    with pytest.raises(ValueError, match=message):
        preprocess_input(np.zeros(shape), **options)


@pytest.mark.parametrize(("module", "mode"), [("densenet", "torch"), ("vgg16", "caffe"), ("xception", "tf")])
def test_a_lambda_of_it_loads_without_custom_objects(tmp_path, module, mode):
    preprocess = getattr(mila.applications, module).preprocess_input
    mila.Sequential([mila.Input((None, None, 3)), mila.layers.Lambda(preprocess)]).save(tmp_path / "model.keras")
    found = mila.saving.load_model(tmp_path / "model.keras").predict_on_batch(np.full((1, 1, 1, 3), PIXEL, "float32"))
    assert_allclose(found.ravel(), SCALED[mode], rtol=1e-5)


def test_the_modules_can_be_the_first_import():
    script = "from mila.applications.resnet50 import *; import mila.applications.vgg16 as v; print(ResNet50, v.VGG16)"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "function ResNet50" in printed and "function VGG16" in printed


def test_workers_can_be_sent_the_functions():
    module = mila.applications.xception
    make, preprocess = pickle.loads(pickle.dumps((module.Xception, module.preprocess_input)))
    assert make is mila.applications.Xception
    assert_array_equal(preprocess([0, 255]), [-1, 1])


def test_it_names_the_best_classes(monkeypatch, tmp_path):
    names = json.dumps({index: [f"n{index}", f"class {index}"] for index in range(1000)}).encode()
    scores = np.zeros((2, 1000), "float32")
    scores[0, [3, 999]], scores[1, [0, 7]] = [0.25, 0.75], [0.5, 0.125]
    with serving(monkeypatch, tmp_path) as server:
        server.files["names.json"] = names
        monkeypatch.setattr(published, "HOST", server.url)
        monkeypatch.setattr(published, "CLASS_NAMES", published.File("names.json", hashlib.md5(names).hexdigest()))
        found = decode_predictions(mila.ops.convert_to_tensor(scores), top=2)
        assert found == [
            [("n999", "class 999", 0.75), ("n3", "class 3", 0.25)],
            [("n0", "class 0", 0.5), ("n7", "class 7", 0.125)],
        ]
        with pytest.raises(ValueError, match=r"\(N, 1000\)"):
            decode_predictions(scores[0])
