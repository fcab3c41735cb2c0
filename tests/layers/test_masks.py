"""Padding changes no result: a mask passes through whatever keeps steps apart, and its loss is refused."""

import json

import numpy as np
import pytest

import mila
from mila import layers, ops
from mila.saving import legacy

IDS = np.array([[3, 1, 0, 0, 0, 0], [2, 4, 1, 3, 0, 0]], "int32")
KEPT = IDS > 0


class Own(layers.Layer):
    def __init__(self, function, **kwargs):
        super().__init__(**kwargs)
        self.function = function

    def call(self, x):
        return self.function(x)


class Chain(mila.Model):
    def __init__(self, parts):
        super().__init__()
        self.parts = parts

    def call(self, x, training=None, mask=None):
        for part in self.parts:
            x = part(x)
        return x


class Mean(layers.Layer):
    def call(self, x, mask=None):
        if mask is None:
            return ops.mean(x, 1)
        kept = ops.cast(mask, x.dtype)[..., None]
        return ops.sum(x * kept, 1) / ops.sum(kept, 1)


class Block(layers.Layer):
    def __init__(self):
        super().__init__()
        self.attention, self.norm = layers.MultiHeadAttention(2, 3), layers.LayerNormalization()

    def call(self, x):
        x = self.norm(x + self.attention(x, x))
        return x + ops.gelu(x)


def functional(parts):
    x = ids = mila.Input((None,), dtype="int32")
    for part in parts:
        x = part(x)
    return mila.Model(ids, x)


def embedding():
    return layers.Embedding(5, 4, "random_normal", mask_zero=True)


def positions(x):
    return ops.sin(ops.arange(x.shape[1], dtype="float32"))[:, None]


def assert_ignores_padding(run):
    alone = [np.asarray(run(row[row > 0][None]))[0] for row in IDS]
    np.testing.assert_allclose(run(IDS), alone, rtol=1e-4, atol=1e-6)


APART = {
    "operators": lambda: Own(lambda x: 2 * x + positions(x)),
    "Lambda": lambda: layers.Lambda(ops.tanh),
    "Conv1D": lambda: layers.Conv1D(3, 1, activation="relu"),
    "causal Conv1D": lambda: layers.Conv1D(3, 2, padding="causal", dilation_rate=2),
    "EinsumDense": lambda: layers.EinsumDense("abc,cd->abd", (None, 3)),
    "features": lambda: Own(lambda x: ops.concatenate([x[..., :1], ops.softmax(x), ops.sum(x, -1)[..., None]], -1)),
    "rows": lambda: Own(lambda x: ops.reshape(ops.reshape(x, (-1, 4)) @ ops.ones((4, 2)), (*x.shape[:2], 2))),
    "there and back": lambda: Own(lambda x: ops.transpose(ops.sigmoid(ops.transpose(x, (1, 2, 0))), (2, 0, 1))),
    "einsum": lambda: Own(lambda x: ops.einsum("btc,btd->btc", x, x)),
    "take": lambda: Own(lambda x: ops.take(x, [2, 0], axis=-1)),
    "cond": lambda: Own(lambda x, on=mila.Variable(True): ops.cond(on, lambda: ops.tanh(x), lambda: x)),  # noqa: B008
    "custom_gradient": lambda: Own(ops.custom_gradient(lambda x: (ops.round(9 * x), lambda dy: dy))),
    "cumsum": lambda: Own(lambda x: ops.cumsum(x, 1)),
    "Add": lambda: Own(lambda x: layers.Add()([x, positions(x)[None]])),
    "Concatenate": lambda: Own(lambda x: layers.Concatenate()([x, ops.ones(x.shape)])),
    "transformer": Block,
    "CausalSelfAttention": lambda: layers.CausalSelfAttention(2, 2, rotary=layers.RotaryEmbedding()),
    "go_backwards": lambda: layers.LSTM(3, return_sequences=True, go_backwards=True),
    "backwards both ways": lambda: layers.Bidirectional(layers.GRU(3, return_sequences=True, go_backwards=True)),
    "TimeDistributed": lambda: mila.Sequential([Own(ops.tanh), layers.TimeDistributed(layers.Dense(2))]),
    "GroupNormalization": lambda: layers.GroupNormalization(2),
}
MIXING = {
    "Conv1D": lambda: layers.Conv1D(3, 3, padding="same", name="culprit"),
    "MaxPooling1D": lambda: layers.MaxPooling1D(name="culprit"),
    "Reshape": lambda: layers.Reshape((-1, 8), name="culprit"),
    "LayerNormalization": lambda: layers.LayerNormalization((1, 2), center=False, scale=False, name="culprit"),
    "flip": lambda: Own(lambda x: ops.flip(x, 1), name="culprit"),
    "rows": lambda: Own(lambda x: x[::-1], name="culprit"),
    "centre": lambda: Own(lambda x: x - ops.mean(x, 1, keepdims=True), name="culprit"),
    "softmax": lambda: Own(lambda x: ops.softmax(x, 1), name="culprit"),
    "attention": lambda: Own(lambda x: ops.softmax(x @ ops.swapaxes(x, 1, 2)) @ x, name="culprit"),
    "loop": lambda: Own(lambda x: ops.stack(ops.unstack(x, axis=1)[::-1], 1), name="culprit"),
}
READERS = {
    "average": layers.GlobalAveragePooling1D,
    "LSTM": lambda: layers.LSTM(2),
    "Bidirectional": lambda: layers.Bidirectional(layers.SimpleRNN(2)),
    "attention": lambda: mila.Sequential([Block(), Mean()]),
    "own": Mean,
}


@pytest.mark.parametrize("assemble", [mila.Sequential, functional, Chain])
@pytest.mark.parametrize("step", APART)
def test_a_mask_passes_where_steps_stay_apart(step, assemble):
    model = assemble([embedding(), APART[step](), layers.Dense(2), layers.GlobalAveragePooling1D()])
    assert_ignores_padding(model)
    np.testing.assert_allclose(model.predict(IDS, verbose=0), model(IDS), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("make", [*READERS.values(), layers.GlobalMaxPooling1D], ids=[*READERS, "max"])
def test_readers_get_a_mask_that_came_through_operators(make):
    assert_ignores_padding(functional([embedding(), lambda x: x * 2 - 1, make()]))


@pytest.mark.parametrize("step", MIXING)
def test_a_lost_mask_is_refused_only_where_it_is_wanted(step):
    parts = [embedding(), MIXING[step](), layers.Dense(2)]
    for run in (Chain([*parts, Mean()]), lambda x: functional([*parts, layers.LSTM(2)]).predict(x, verbose=0)):
        with pytest.raises(ValueError, match=r"needs a mask.*'culprit'.*supports_masking"):
            run(IDS)
    head = [layers.GlobalMaxPooling1D(), layers.BatchNormalization(), layers.RepeatVector(6), layers.LSTM(2)]
    assert Chain([*parts, *head])(IDS, training=True).shape == (2, 2)


@pytest.mark.parametrize("make", [*READERS.values(), layers.BatchNormalization], ids=[*READERS, "batch"])
def test_every_reader_refuses_a_lost_mask(make):
    with pytest.raises(ValueError, match="Conv1D 'culprit'"):
        Chain([embedding(), MIXING["Conv1D"](), make()])(IDS, training=True)


def test_the_fixes_that_the_error_names_work():
    x, conv, pool = embedding()(IDS), layers.Conv1D(3, 3, padding="same"), layers.GlobalAveragePooling1D()
    expected = [np.asarray(y)[kept].mean(0) for y, kept in zip(conv(x), KEPT, strict=True)]
    np.testing.assert_allclose(pool(conv(x), mask=KEPT), expected, atol=1e-6)
    assert layers.MultiHeadAttention(1, 2)(x, conv(x), attention_mask=KEPT[:, None]).shape == x.shape
    conv.supports_masking = True
    np.testing.assert_allclose(pool(conv(x)), expected, atol=1e-6)


def test_a_layer_that_never_looks_at_its_mask_does_not_want_one():
    class Careless(layers.Layer):
        def call(self, x, mask=None):
            return x + 1

    assert Chain([embedding(), MIXING["Conv1D"](), Careless()])(IDS).shape == (2, 6, 3)


def test_a_summary_by_a_layer_that_took_the_mask_may_rejoin_the_steps():
    gate = Own(lambda x: x * Mean()(x)[:, None])
    assert_ignores_padding(Chain([embedding(), gate, layers.LSTM(2)]))


def test_a_mask_can_be_ended_on_purpose():
    class End(layers.Layer):
        def call(self, x):
            return x * 1

        def compute_mask(self, inputs, mask=None):
            return None

    x = embedding()(IDS)
    deleted = x * 1
    del deleted._keras_mask
    for y in (End()(x), deleted):
        np.testing.assert_allclose(Mean()(y), np.mean(x, 1), atol=1e-7)


@pytest.mark.parametrize("between", [layers.Identity, lambda: layers.TimeDistributed(layers.Dense(2))])
def test_a_causal_layer_passes_a_mask_only_for_padding_at_the_end(between):
    model = functional([embedding(), layers.Conv1D(2, 2, padding="causal", name="causal"), between(), Mean()])
    for run in (model, lambda x: model.predict(x, verbose=0)):
        with pytest.raises(ValueError, match=r"'causal'.*Pad at the end"):
            run(IDS[:, ::-1])


def test_a_step_of_a_sum_counts_if_it_does_in_any_term():
    other = np.roll(IDS, 1, 1)
    total = embedding()(IDS) + embedding()(other)
    np.testing.assert_array_equal(total._keras_mask, KEPT | (other > 0))


def test_keys_of_the_same_length_do_not_mask_the_queries():
    queries, keys = ops.ones((2, 6, 4)), embedding()(IDS)
    for y in (layers.MultiHeadAttention(1, 2)(queries, keys), layers.Attention()([queries, keys])):
        np.testing.assert_allclose(Mean()(y), np.mean(y, 1), atol=1e-7)


def test_following_a_mask_adds_no_node():
    def count(mask_zero):
        model = mila.Sequential([layers.Embedding(5, 4, mask_zero=mask_zero), APART["features"]()])
        return len(mila.jit(model).prepare(IDS)[0].program.graph.nodes)

    assert count(True) == count(False)


def attending(layer, **options):
    return lambda x: layer(x, x, **options)


SHIELDED = {
    "LSTM": lambda: layers.LSTM(2, return_sequences=True),
    "GRU": lambda: layers.Bidirectional(layers.GRU(2)),
    "SimpleRNN": lambda: layers.SimpleRNN(2),
    "MultiHeadAttention": lambda: attending(layers.MultiHeadAttention(2, 2)),
    "GroupQueryAttention": lambda: attending(layers.GroupQueryAttention(2, 2, 1)),
    "Attention": lambda: lambda x: layers.Attention()([x, x]),
    "average": layers.GlobalAveragePooling1D,
    "max": layers.GlobalMaxPooling1D,
    "BatchNormalization": lambda: lambda x: layers.BatchNormalization()(x, training=True),
    "GroupNormalization": lambda: layers.GroupNormalization(2),
}


@pytest.mark.parametrize("filler", [np.nan, np.inf, 3e38])
@pytest.mark.parametrize("kind", SHIELDED)
def test_what_masked_steps_hold_reaches_neither_results_nor_gradients(kind, filler):
    layer, values = SHIELDED[kind](), np.random.default_rng(0).normal(size=(2, 6, 4)).astype("float32")

    def run(filler):
        x = ops.convert_to_tensor(np.where(KEPT[..., None], values, np.float32(filler)))
        x._keras_mask = ops.convert_to_tensor(KEPT)
        with mila.GradientTape() as tape:
            y = layer(x)
            y = ops.where(KEPT[..., None], y, 0) if y.ndim == 3 else y
            total = ops.sum(y * y)
        return y, tape.gradient(total, x)

    for found, expected in zip(run(filler), run(0), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("filler", [np.nan, np.inf, 3e38, 1e14])
def test_steps_that_an_attention_mask_hides_reach_no_others_and_are_still_queries(filler):
    layer, values = layers.MultiHeadAttention(2, 2), np.random.default_rng(0).normal(size=(2, 6, 4)).astype("float32")
    expected = layer(values, values, attention_mask=KEPT[:, None].repeat(6, 1)).numpy()
    x = ops.convert_to_tensor(values)
    np.testing.assert_allclose(layer(x, x, attention_mask=KEPT[:, None]), expected, atol=1e-6)
    x = ops.where(KEPT[..., None], values, filler)
    np.testing.assert_allclose(layer(x, x, attention_mask=KEPT[:, None]).numpy()[KEPT], expected[KEPT], atol=1e-6)


def test_nan_can_be_the_mask_value():
    x = np.array([[[1.0], [3.0], [np.nan]]])
    assert layers.GlobalAveragePooling1D()(layers.Masking(np.nan)(x)).tolist() == [[2.0]]


def test_a_model_of_an_old_file_keeps_treating_padding_as_data(tmp_path):
    ids = mila.Input((6,), dtype="int32")
    parts = [embedding(), layers.GRU(3, return_sequences=True, go_backwards=True), layers.Conv1D(2, 3)]
    vectors = parts[0](ids)
    pooled = [layers.GlobalAveragePooling1D()(x) for x in (vectors * 2, parts[1](vectors), parts[2](vectors))]
    model = mila.Model(ids, [*pooled, layers.GlobalMaxPooling1D()(vectors)])
    config = json.loads(model.to_json())
    legacy.defaults.mark_masks_and_casts(config)
    old = mila.saving.deserialize_keras_object(config)
    old.set_weights(model.get_weights())
    old.save(tmp_path / "again.keras")

    x, backwards, windows = (np.asarray(y) for y in [parts[0](IDS), *(part(parts[0](IDS)) for part in parts[1:])])
    unreversed = [row[kept].mean(0) for row, kept in zip(backwards, KEPT, strict=True)]
    for each in (old, mila.models.load_model(tmp_path / "again.keras")):
        found = each.predict(IDS, verbose=0)
        for y, expected in zip(found, [2 * x.mean(1), unreversed, windows.mean(1), x.max(1)], strict=True):
            np.testing.assert_allclose(y, expected, atol=1e-6)


def test_build_gets_the_shape_of_a_mask_that_it_names():
    class Told(layers.Layer):
        def build(self, x_shape, attention_mask_shape=None):
            self.told = attention_mask_shape

        def call(self, x, attention_mask=None):
            return x

    layer = Told()
    layer(IDS, attention_mask=KEPT)
    assert layer.told == KEPT.shape
