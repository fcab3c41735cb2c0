"""`tf.data` pipelines as data, and layers inside them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mila
from mila import layers

X = np.random.default_rng(0).normal(size=(20, 4)).astype("float32")
Y = X.sum(axis=1)
KEPT, WEIGHTS = Y > 0, np.abs(X[:, 0])


@pytest.fixture
def slices():
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices


def trained(x, **options):
    mila.utils.set_random_seed(0)
    model = mila.Sequential([mila.Input((4,), name="x"), layers.Dense(1)])
    model.compile("adam", "mse")
    return model.fit(x, epochs=2, shuffle=False, verbose=0, **options).history, model.predict(x, steps=1)


@pytest.mark.parametrize(
    "pipeline, options, arrays",
    [
        (lambda data: data.batch(8), {}, {"x": X, "y": Y}),
        (lambda data: data.repeat().batch(8), {"steps_per_epoch": 5}, {"x": np.tile(X, (2, 1)), "y": np.tile(Y, 2)}),
        (lambda data: data.filter(lambda x, y: y > 0).batch(8), {}, {"x": X[KEPT], "y": Y[KEPT]}),
        (
            lambda data: data.batch(8).map(lambda x, y: ({"x": x}, y, abs(x[:, 0]))),
            {},
            {"x": X, "y": Y, "sample_weight": WEIGHTS},
        ),
        (
            lambda data: data.batch(8).map(lambda x, y: (layers.Rescaling(0.5)(x), y), num_parallel_calls=2),
            {},
            {"x": X / 2, "y": Y},
        ),
    ],
    ids=["plain", "endless", "of unknown length", "dicts and weights", "through a layer"],
)
def test_a_dataset_trains_like_the_arrays_that_it_gives(pipeline, options, arrays, slices):
    history, predictions = trained(pipeline(slices((X, Y))), **options)
    expected_history, expected = trained(**arrays, batch_size=8)
    assert history["loss"] == pytest.approx(expected_history["loss"], rel=1e-6)
    np.testing.assert_allclose(predictions, expected[:8], atol=1e-6)


def test_a_dataset_of_single_samples_is_explained(slices):
    with pytest.raises(ValueError, match="whole batches"):
        trained(slices((X, Y)))


def test_text_is_adapted_to_and_vectorized_in_a_pipeline(slices):
    texts = ["a b", "b é c", "b"]
    vectorize = layers.TextVectorization(output_sequence_length=3)
    vectorize.adapt(slices(texts).batch(2))
    for dataset in (slices(texts).batch(3).map(vectorize), slices(texts).map(lambda text: vectorize(text)).batch(3)):
        assert_array_equal(next(iter(dataset)), vectorize(texts))


def test_augmentation_draws_anew_for_each_image(slices):
    augment = mila.Sequential([layers.RandomFlip("horizontal", seed=1), layers.Resizing(1, 2)])
    images = slices(np.tile(np.float32([[[0], [1]]]), (32, 1, 1, 1))).map(lambda x: augment(x, training=True))
    assert images.element_spec.shape == (1, 2, 1)
    assert {tuple(image.ravel()) for image in images.as_numpy_iterator()} == {(0, 1), (1, 0)}


def test_a_dict_of_images_and_labels_is_mixed(slices):
    data = {"images": np.float32(np.arange(8)).reshape(8, 1, 1, 1), "labels": np.eye(8, dtype="float32")}
    mixed = next(slices(data).batch(8).map(layers.MixUp(alpha=4, seed=1)).as_numpy_iterator())
    assert mixed["labels"].max(1).min() < 0.9
    np.testing.assert_allclose(mixed["labels"] @ np.arange(8), mixed["images"].ravel(), atol=1e-5)


def test_integers_are_looked_up_inside_map(slices):
    dataset = slices(np.arange(4)).batch(4).map(layers.IntegerLookup(vocabulary=[2, 1]))
    assert next(dataset.as_numpy_iterator()).tolist() == [0, 2, 1, 0]
