import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers, ops, tree
from tests.layers.assorted import ROWS
from tests.layers.checks import CHECKS, Case

IMAGES = np.tile(np.arange(20, dtype="float32").reshape(4, 5, 1), (64, 1, 1, 1))


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_a_model_gives_what_the_layer_does(device, row):
    arrays, layer = row.inputs(), getattr(layers, row.name)(**row.arguments)
    symbols = [mila.Input(x.shape[1:]) if x.ndim != 3 else mila.Input(batch_shape=x.shape) for x in arrays]
    model = mila.Model(symbols, row.apply(layers, layer, symbols))
    twin = mila.Model.from_config(model.get_config())
    twin.set_weights(model.get_weights())
    eager, compiled = row.apply(layers, layer, arrays), mila.jit(lambda inputs: twin(inputs))(arrays)
    for symbol, actual, expected in zip(*map(tree.flatten, (model.outputs, compiled, eager)), strict=True):
        assert (symbol.shape[1:], symbol.dtype) == (expected.shape[1:], expected.dtype)
        assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("row", {row.name: row for row in ROWS}.values(), ids=lambda row: row.name)
def test_layer(device, row, check):
    shapes = [x.shape[1:] for x in row.inputs()]
    arguments = [shapes] if isinstance(row.shapes, list) and not row.spread else shapes
    check(Case(lambda: getattr(layers, row.name)(**row.arguments), arguments, row.call))


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "add": [5, 7],
        "subtract": [-3, 3],
        "average": [2.5, 3.5],
        "multiply": [4, 10],
        "maximum": [4, 5],
        "minimum": [1, 2],
        "concatenate": [1, 5, 4, 2],
        "dot": [14],
    }.items(),
)
def test_merging_functions(name, expected):
    assert_array_equal(getattr(layers, name)([np.array([[1.0, 5]]), np.array([[4.0, 2]])]), [expected])


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.GaussianNoise(1, seed=1),
        lambda: layers.GaussianDropout(0.5, seed=1),
        lambda: layers.AlphaDropout(0.5, seed=1),
        lambda: layers.SpatialDropout2D(0.5, seed=1),
    ],
    ids=lambda make: type(make()).__name__,
)
def test_each_replay_draws_anew_and_a_seed_repeats(device, make):
    eager, traced = make(), make()
    replay = mila.jit(lambda x: traced(x, training=True))
    first, second = np.asarray(replay(IMAGES)), np.asarray(replay(IMAGES))
    assert not np.allclose(first, second)
    assert not np.allclose(first, first[0])
    assert_allclose(eager(IMAGES, training=True), first, atol=1e-4)
    assert_array_equal(eager(IMAGES, training=False), IMAGES)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_spatial_dropout_drops_whole_channels(rank):
    y = getattr(layers, f"SpatialDropout{rank}D")(0.5, seed=0)(np.ones((8, *[3] * rank, 8)), training=True)
    channels = np.reshape(np.asarray(y), (8, -1, 8))
    assert (channels == channels[:, :1]).all()
    assert set(channels[:, 0, 0]) == set(channels[0, 0]) == {0, 2}


def test_attention_drops_weights_only_in_training():
    x = np.random.default_rng(0).normal(size=(2, 5, 4)).astype("float32")
    single, grouped = layers.Attention(dropout=0.5), layers.GroupQueryAttention(2, 2, 1, dropout=0.5)
    for call in (lambda **options: single([x, x], **options), lambda **options: grouped(x, x, **options)):
        assert_allclose(call(), call(return_attention_scores=True)[0], atol=1e-5)
        assert not np.allclose(call(), call(training=True))


@pytest.mark.parametrize(
    ("layer", "shape", "expected"),
    [
        (lambda: layers.Reshape((-1, 2)), (None, 4), (None, 2)),
        (lambda: layers.UpSampling2D(interpolation="bilinear"), (None, 3, 1), (None, 6, 1)),
        (lambda: layers.Cropping1D(5), (None, 2), (None, 2)),
        (lambda: layers.Resizing(4, 5), (None, None, 3), (4, 5, 3)),
        (lambda: layers.RandomCrop(4, 5), (None, None, 3), (4, 5, 3)),
        (lambda: layers.GroupNormalization(2), (None, None, 4), (None, None, 4)),
    ],
)
def test_unknown_axes(layer, shape, expected):
    assert layer()(mila.Input(shape)).shape == (None, *expected)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: layers.Add()(ops.ones((2, 3))), "takes a list"),
        (lambda: layers.Add(name="sum")([ops.ones((2, 3)), ops.ones((2, 4))]), r"Add 'sum'.*\(2, 4\)"),
        (lambda: layers.Subtract()([ops.ones((2, 3))] * 3), "list of 2"),
        (lambda: layers.Dot(1)([ops.ones((2, 3)), ops.ones((2, 4))]), "equal length"),
        (lambda: layers.Reshape((5,))(ops.ones((5, 2))), "keep the size"),
        (lambda: layers.Reshape(24), r"write `\(24,\)`"),
        (lambda: layers.Dense(1, input_shape=784), r"`input_shape` to be a tuple"),
        (lambda: layers.Lambda(ops.abs, output_shape=3), r"`output_shape` to be a tuple"),
        (lambda: layers.GroupNormalization(2, axis=5)(ops.ones((1, 4))), "has no axis 5"),
        (lambda: layers.Permute((0, 1)), "each of 1 to 2"),
        (lambda: layers.Cropping1D(2)(ops.ones((1, 4, 1))), "leave nothing"),
        (lambda: layers.Dropout(0.5, 3), "to be a tuple"),
        (lambda: layers.AlphaDropout(0.5, (None, 0)), "noise_shape=0"),
        (lambda: layers.AlphaDropout(0.5, (2, 3))(ops.ones((1, 3)), training=True), "must broadcast to the input"),
        (lambda: layers.Flatten("first"), "channels_last"),
        (lambda: layers.GroupNormalization(3)(ops.ones((1, 4))), "divisor"),
        (lambda: layers.GroupQueryAttention(2, 3, 2), "multiple"),
        (lambda: layers.Attention()(ops.ones((2, 3, 4))), r"\[query, value\]"),
    ],
)
def test_refusals(action, message):
    with pytest.raises(ValueError, match=message):
        action()
