"""What holds for every image layer."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers, ops, tree
from mila.layers.images.image_layer import ImageLayer
from tests.layers.images.cases import ALL, RANDOM, arrays, make, photos, scene, scene_for

XYXY = {"bounding_box_format": "xyxy"}


def assert_same(actual, expected, atol=0):
    def compare(a, e):
        assert a.dtype == e.dtype
        assert_allclose(a, e, atol=atol if a.dtype.kind == "f" else 0, rtol=0)

    tree.map_structure(compare, arrays(actual), arrays(expected))


def inputs_like(data):
    return tree.map_structure(lambda x: mila.Input(x.shape[1:], dtype=x.dtype.name), data)


def test_every_layer_has_a_case():
    offered = [getattr(layers, name) for name in layers.__all__]
    assert {cls.__name__ for cls in offered if isinstance(cls, type) and issubclass(cls, ImageLayer)} == set(ALL)


@pytest.mark.parametrize("name", RANDOM)
def test_each_replay_draws_anew_and_a_seed_repeats(name, device):
    data = scene_for(name) | {"images": photos(8, 32, 48)}
    eager, replay = make(name, **XYXY), mila.jit(make(name, **XYXY))
    first, second = replay(data), replay(data)
    assert not np.allclose(first["images"], second["images"])
    assert_same(first, eager(data), atol=0.01)
    assert_same(second, eager(data), atol=0.01)


@pytest.mark.parametrize("name", sorted({*RANDOM, "Equalization"} - {"RandomCrop"}))
def test_nothing_changes_outside_training(name, device):
    data = scene() | {"images": photos(8), "labels": np.arange(8)}
    assert_same(make(name)(data, training=False), data)


@pytest.mark.parametrize("name", ALL)
def test_one_image_is_a_batch_of_one(name, device):
    batch = scene_for(name, 1)
    single = tree.map_structure(lambda x: x[0], batch)
    expected = tree.map_structure(lambda x: x[0], make(name, **XYXY)(batch))
    assert_same(make(name, **XYXY)(single), expected)
    assert_same(make(name)(single["images"]), expected["images"])


@pytest.mark.parametrize("name", ALL)
def test_channels_first_only_moves_an_axis(name, device):
    def moved(data):
        return data | {key: np.moveaxis(data[key], -1, 1) for key in ("images", "segmentation_masks")}

    data = scene_for(name) | {"images": photos(8, 32, 48)}
    last, stated = make(name, **XYXY), make(name, data_format="channels_first", **XYXY)
    mila.config.set_image_data_format("channels_first")
    expected = moved(arrays(last(data)))
    assert_same(make(name, **XYXY)(moved(data)), expected)
    mila.config.set_image_data_format("channels_last")
    assert_same(stated(moved(data)), expected)


def test_one_image_with_its_channels_first_has_a_mask_without_any():
    image, mask = photos()[0].transpose(2, 0, 1), np.arange(99, dtype="int32").reshape(9, 11)
    cropped = layers.CenterCrop(3, 5, "channels_first")({"images": image, "segmentation_masks": mask})
    assert_same(cropped, {"images": image[:, 3:6, 3:8], "segmentation_masks": mask[3:6, 3:8]})


def test_boxes_are_cut_or_filled_up_to_a_number(device):
    boxes = {"boxes": [[[1, 2, 30, 4]], [[5, 6, 7, 8]] * 3], "labels": [[3], [4, 5, 6]]}
    few, many = (layers.MaxNumBoundingBoxes(n, -2)({"images": photos(2), "bounding_boxes": boxes}) for n in (1, 4))
    assert_array_equal(few["bounding_boxes"]["boxes"], [[[1, 2, 30, 4]], [[5, 6, 7, 8]]])
    assert_array_equal(many["bounding_boxes"]["labels"], [[3, -1, -1, -2], [4, 5, 6, -2]])
    assert_array_equal(many["bounding_boxes"]["boxes"][:, 3], np.full((2, 4), -2))


def test_the_shares_of_augmix_come_to_one(device):
    assert_allclose(layers.AugMix(chain_depth=0, alpha=0.01)(photos()), photos(), rtol=1e-5)


def test_resizing_may_get_its_size_later():
    layer = layers.Resizing(None, None)
    with pytest.raises(ValueError, match="height"):
        layer(photos())
    layer.height, layer.width = 2, 5
    assert layer(photos()).shape == (4, 2, 5, 3)


@pytest.mark.parametrize("name", ALL)
def test_other_keys_pass_and_the_given_dict_stays(name):
    data = scene_for(name) | {"paths": ["a.png"] * 8, "weights": np.full(8, 1 + 1e-12)}
    result = make(name, **XYXY)(data)
    assert list(result) == list(data)
    assert result["paths"] == data["paths"]
    assert result["weights"] is data["weights"]
    assert_same({key: data[key] for key in scene_for(name)}, scene_for(name))


@pytest.mark.parametrize("name", ALL)
def test_a_model_under_mixed_precision_rounds_only_the_images(name, device):
    data = scene_for(name) | {"weights": np.full(8, 1.001, "float32")}
    expected = arrays(make(name, **XYXY)(data))
    mila.config.set_dtype_policy("mixed_bfloat16")
    inputs = inputs_like(data)
    outputs = make(name, **XYXY)(inputs)
    actual = arrays(mila.Model(inputs, outputs)(data, training=True))
    for symbol, value in zip(tree.flatten(outputs), tree.flatten(actual), strict=True):
        assert (symbol.shape, symbol.dtype) == ((None, *value.shape[1:]), value.dtype.name)
    assert actual["images"].dtype.name == "bfloat16"
    assert_allclose(actual.pop("images").astype("float32"), expected.pop("images"), atol=2)
    assert_same(actual, expected)


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_predict_keeps_ids_and_boxes_that_come_as_float64(policy, device):
    mila.config.set_dtype_policy(policy)
    boxes = {"boxes": np.array([[[1.001, 2.001, 3.001, 4.001]]]), "labels": np.array([[4097.0]])}
    data = {"images": photos(1), "segmentation_masks": np.full((1, 9, 11), 4097.0), "bounding_boxes": boxes}
    inputs = tree.map_structure(lambda x: mila.Input(x.shape[1:]), data)
    model = mila.Model(inputs, layers.Resizing(9, 11, **XYXY)(inputs))
    for result in (model(data), model.predict(data, verbose=0)):
        for key in ("segmentation_masks", "bounding_boxes"):
            assert_same(result[key], tree.map_structure(np.float32, data[key]))


@pytest.mark.parametrize("name", ALL)
def test_a_copy_draws_alike(name):
    layer, images = make(name, **XYXY), photos(4, 32, 48)
    twins = [layers.deserialize(json.loads(json.dumps(layers.serialize(layer)))), pickle.loads(pickle.dumps(layer))]
    expected = layer(images)
    for twin in twins:
        assert json.dumps(twin.get_config()) == json.dumps(layer.get_config())
        assert_same(twin(images), expected)


@pytest.mark.parametrize("name", ALL)
def test_height_and_width_may_be_unknown(name):
    size = ALL[name].get("height"), ALL[name].get("width")
    assert make(name)(mila.Input((None, None, 3))).shape == (None, *size, 3)


@pytest.mark.parametrize("name", ["RandomRotation", "RandAugment", "CutMix"])
def test_many_eager_calls_are_those_of_a_program(name, device):
    """After a few, a call is replayed as a habit."""
    layer, program, data = make(name, **XYXY), mila.jit(make(name, **XYXY)), scene(2)
    for _ in range(8):
        assert_allclose(layer(data)["images"], program(data)["images"], atol=0.05)


def test_fit_augments_and_a_saved_model_goes_on_drawing(device, tmp_path):
    steps = [make(name) for name in ("RandomFlip", "RandAugment", "RandomErasing", "RandomColorJitter")]
    body = [layers.Pipeline(steps), layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(1)]
    model, images, targets = mila.Sequential([mila.Input((9, 11, 3)), *body]), photos(), np.zeros((4, 1))
    model.compile(mila.optimizers.SGD(0.0), "mse")
    assert len(set(model.fit(images, targets, epochs=3, shuffle=False, verbose=0).history["loss"])) == 3
    model.save(tmp_path / "model.keras")
    loaded = mila.models.load_model(tmp_path / "model.keras")
    assert_allclose(loaded.predict(images, verbose=0), body[-1](images.reshape(4, -1) / 255), atol=1e-2)
    assert_same(loaded(images, training=True), model(images, training=True))


def test_a_model_of_dicts_is_saved(tmp_path):
    data, inputs = scene(), inputs_like(scene())
    model = mila.Model(inputs, layers.Pipeline([make("Resizing", **XYXY), make("CutMix", **XYXY)])(inputs))
    model.save(tmp_path / "model.keras")
    assert_same(mila.models.load_model(tmp_path / "model.keras")(data, training=True), model(data, training=True))


def test_a_factor_that_is_assigned_later_counts():
    for layer, name in ((layers.RandomShear(), "x_factor"), (layers.RandomColorJitter(), "brightness_factor")):
        assert_array_equal(layer(photos()), photos())
        setattr(layer, name, (0.3, 0.3))
        assert not np.allclose(layer(photos()), photos())


def test_a_subclass_gives_draw_and_apply():
    class Darken(layers.RandomBrightness):
        def draw(self, images):
            return ops.arange(len(images))[:, None, None, None]

        def apply(self, images, drawn):
            return images - drawn

    assert_array_equal(Darken(0.1)(photos())[3], photos()[3] - 3)


def with_boxes(**entries):
    return scene() | {"bounding_boxes": scene()["bounding_boxes"] | entries}


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: layers.RandomRotation(30), "factor"),
        (lambda: layers.RandomPosterization(9), "factor"),
        (lambda: layers.RandomGaussianBlur(kernel_size=4), "odd"),
        (lambda: layers.RandomInvert(value_range=(1, 1)), "value_range"),
        (lambda: layers.RandAugment(interpolation="cubic"), "interpolation"),
        (lambda: layers.RandomFlip(bounding_box_format="corners"), "bounding_box_format"),
        (lambda: layers.Pipeline([abs]), "takes layers"),
        (lambda: layers.RandomFlip()(np.ones((4, 4))), "channel axis"),
        (lambda: layers.RandomFlip()({"image": photos()}), "'images'"),
        (lambda: layers.RandomFlip()(scene()), "needs a `bounding_box_format`"),
        (lambda: layers.RandomFlip(**XYXY)(scene() | {"bounding_boxes": np.ones((8, 1, 4))}), "a dict"),
        (lambda: layers.RandomFlip(**XYXY)(with_boxes(labels=np.ones((8, 3)))), "N labels"),
        (lambda: layers.RandomFlip(**XYXY)(scene() | {"images": photos(3)}), "segmentation_masks of shape"),
        (lambda: layers.RandomZoom(0.1, **XYXY)(scene() | {"images": photos(8)}), "one size"),
        (lambda: layers.RandomElasticTransform(**XYXY)(scene()), "cannot follow"),
        (lambda: layers.MixUp(**XYXY)(with_boxes(scores=np.ones((8, 2)))), "scores"),
        (lambda: layers.RandomErasing(fill_value=(1, 2))(photos()), "3 channels"),
        (lambda: layers.RandomHue(0.1)(photos()[..., :1]), "3 channels"),
    ],
)
def test_refusals(action, message):
    with pytest.raises(ValueError, match=message):
        action()
