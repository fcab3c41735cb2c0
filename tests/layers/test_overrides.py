"""An override or a setting assigned later has its effect, or is refused."""

from functools import partial

import numpy as np
import pytest

import mila
from mila import layers, ops

X = np.random.default_rng(0).normal(size=(2, 4, 3)).astype("float32")


def test_convolution_op_can_be_overridden():
    class Doubled(layers.Conv1D):
        def convolution_op(self, inputs, kernel):
            return super().convolution_op(inputs, 2 * kernel)

    ours, plain = (kind(2, 3, padding="causal", bias_initializer="ones") for kind in (Doubled, layers.Conv1D))
    found, _ = ours(X), plain(X)
    plain.set_weights([2 * ours.kernel.numpy(), np.ones(2)])
    np.testing.assert_allclose(found, plain(X), atol=1e-6)


def test_compute_attention_can_be_overridden():
    class Flat(layers.MultiHeadAttention):
        def _compute_attention(self, query, key, value, attention_mask=None, training=None):
            return super()._compute_attention(0 * query, key, value, attention_mask, training)

    layer = Flat(2, 2)
    y, scores = layer(X, X, use_causal_mask=True, return_attention_scores=True)
    np.testing.assert_allclose(scores[0, 0], np.tri(4) / np.arange(1, 5)[:, None], atol=1e-6)
    np.testing.assert_allclose(layer(X, X, use_causal_mask=True), y)


def test_calculate_scores_can_be_overridden():
    class Flat(layers.Attention):
        def _calculate_scores(self, query, key):
            return 0 * super()._calculate_scores(query, key)

    np.testing.assert_allclose(Flat()([X, X])[:, 0], X.mean(1), atol=1e-6)


def test_the_mask_and_the_use_of_scores_can_be_overridden():
    class Causal(layers.Attention):
        def _calculate_score_mask(self, scores, v_mask, use_causal_mask):
            return super()._calculate_score_mask(scores, v_mask, True)

        def _apply_scores(self, scores, value, scores_mask=None, training=False):
            return super()._apply_scores(scores, 2 * value, scores_mask, training)

    np.testing.assert_allclose(Causal()([X, X]), 2 * layers.Attention()([X, X], use_causal_mask=True), atol=1e-6)


@pytest.mark.parametrize("base", [layers.Add, layers.Multiply, layers.Maximum, layers.Concatenate])
def test_merge_function_can_be_overridden(base):
    class Negated(base):
        def _merge_function(self, inputs):
            return -super()._merge_function(inputs)

    inputs = [layers.Masking()(X * (np.arange(4) < 2)[:, None]), X]
    np.testing.assert_allclose(Negated()(inputs), -base()(inputs))


def test_inner_loop_can_be_overridden():
    class Backwards(layers.GRU):
        def inner_loop(self, sequences, initial_state, mask, training=False):
            return super().inner_loop(ops.flip(sequences, 1), initial_state, mask, training)

    ours, plain = Backwards(2), layers.GRU(2, go_backwards=True)
    found, _ = ours(X), plain(X)
    plain.set_weights(ours.get_weights())
    np.testing.assert_allclose(found, plain(X), atol=1e-6)


def test_a_cells_dropout_masks_can_be_overridden():
    class Blind(layers.LSTMCell):
        def get_dropout_mask(self, step_input):
            return ops.zeros_like(step_input)

    layer = layers.RNN(Blind(2, dropout=0.1))
    np.testing.assert_allclose(layer(X, training=True), layer(0 * X))


@pytest.mark.parametrize(
    ("base", "arguments", "hook"),
    [
        (layers.LSTM, (2,), "_create_state_variables"),
        (layers.GRUCell, (2,), "reset_dropout_mask"),
        (layers.Add, (), "_apply_merge_op_and_or_mask"),
        (layers.MultiHeadAttention, (1, 2), "_make_output_dense"),
        (layers.RandomFlip, (), "transform_images"),
        (mila.Model, (), "make_train_function"),
    ],
)
def test_a_hook_that_nothing_would_call_is_refused(base, arguments, hook):
    with pytest.raises(ValueError, match=f"Mine replaces `{hook}`"):
        type("Mine", (base,), {hook: lambda self: None, "__module__": __name__})(*arguments)
    with pytest.raises(ValueError, match=f"replaces `{hook}`"):
        setattr(base(*arguments), hook, lambda: None)


def test_a_subclass_may_call_a_method_of_such_a_name_itself():
    class Mine(layers.Add):
        def _apply_merge_op_and_or_mask(self, inputs):
            return inputs[0] - inputs[1]

        def call(self, inputs):
            return self._apply_merge_op_and_or_mask(inputs)

    assert not np.any(Mine()([X, X]))


@pytest.mark.parametrize(
    ("make", "setting", "weight"),
    [
        (lambda: layers.Dense(2), "kernel", "kernel"),
        (lambda: layers.DepthwiseConv1D(2), "depthwise", "kernel"),
        (lambda: layers.SeparableConv1D(2, 2), "pointwise", "pointwise_kernel"),
        (lambda: layers.LSTM(2), "recurrent", "recurrent_kernel"),
        (lambda: layers.MultiHeadAttention(1, 2), "kernel", "kernel"),
        (layers.LayerNormalization, "gamma", "gamma"),
    ],
)
def test_a_regularizer_or_constraint_assigned_after_build_counts(make, setting, weight):
    layer = make()
    layer(*[X] * (2 if isinstance(layer, layers.MultiHeadAttention) else 1))
    setattr(layer, f"{setting}_regularizer", mila.regularizers.L2(1.0))
    setattr(layer, f"{setting}_constraint", "non_neg")
    meant = [w for w in layer.weights if w.name == weight]
    assert float(sum(layer.losses)) == pytest.approx(sum(np.sum(w.numpy() ** 2) for w in meant), rel=1e-5)
    assert [isinstance(w.constraint, mila.constraints.NonNeg) for w in layer.weights] == [
        w.name == weight for w in layer.weights
    ]


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (lambda **k: layers.GRU(2, **k), "activation", mila.activations.relu),
        (lambda **k: layers.ZeroPadding1D(**k), "padding", (0, 3)),
        (lambda **k: layers.Cropping1D(**k), "cropping", (0, 1)),
        (lambda **k: layers.Lambda(**{"function": ops.abs} | k), "function", lambda x, training: x + (not training)),
    ],
)
def test_a_setting_assigned_later_acts_like_the_argument(make, name, value):
    changed, expected = make(), make(**{name: value})
    changed(X), expected(X)
    changed.set_weights(expected.get_weights())
    setattr(changed, name, value)
    np.testing.assert_allclose(changed(X), expected(X))


@pytest.mark.parametrize(
    ("make", "x", "name", "value"),
    [
        (layers.RotaryEmbedding, X[..., :2], "scaling_factor", 4.0),
        (layers.RotaryEmbedding, X.reshape(2, 3, 4), "max_wavelength", 5.0),
        (partial(layers.TextVectorization, vocabulary=["a", "a a"]), ["a a"], "ngrams", 2),
    ],
)
def test_what_follows_from_a_setting_follows_it_in_a_program(make, x, name, value):
    model = mila.Sequential([make()])
    model.predict(np.array(x), verbose=0)
    setattr(model.layers[0], name, value)
    np.testing.assert_allclose(model.predict(np.array(x), verbose=0), make(**{name: value})(x), atol=1e-6)


def test_both_directions_give_zeros_for_padding_when_sequences_are_switched_on():
    layer = layers.Bidirectional(layers.GRU(2))
    layer.return_sequences = True
    y = layer(X, mask=np.tile([True, True, False, False], (2, 1))).numpy()
    assert y[:, :2].all() and not y[:, 2:].any()


def test_mask_zero_can_be_switched_on():
    layer = layers.Embedding(3, 2)
    layer.mask_zero = True
    assert layer(np.array([[1, 0]]))._keras_mask.tolist() == [[True, False]]


@pytest.mark.parametrize(
    "make", [lambda: layers.Bidirectional(layers.LSTM(2)), lambda: layers.CausalSelfAttention(1, 2)]
)
def test_a_new_dtype_policy_reaches_the_parts_of_a_layer(make):
    layer = make()
    expected = layer(X)
    for policy, dtype in [("mixed_bfloat16", "bfloat16"), ("mixed_float16", "float16"), ("float32", "float32")]:
        layer.dtype_policy = policy
        y = mila.jit(layer)(X)
        assert y.dtype == dtype
        np.testing.assert_allclose(ops.cast(y, "float32"), expected, atol=0.05)


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (lambda: layers.Dense(2), "use_bias", False),
        (lambda: layers.LSTM(2), "units", 3),
        (lambda: layers.GRU(2), "stateful", True),
        (layers.MaxPooling1D, "data_format", "channels_first"),
        (layers.RMSNormalization, "axis", 1),
        (lambda: layers.Normalization(mean=0, variance=1), "axis", 1),
        (layers.ActivityRegularization, "l1", 0.1),
        (lambda: layers.STFTSpectrogram(frame_length=4), "fft_length", 8),
    ],
)
def test_a_setting_that_cannot_change_any_more_is_refused(make, name, value):
    layer = make()
    layer(X)
    setattr(layer, name, before := getattr(layer, name))
    with pytest.raises(ValueError, match=f"was made for {name}="):
        setattr(layer, name, value)
    assert getattr(layer, name) == before


@pytest.mark.parametrize(
    ("name", "value"), [("num_oov_indices", 2), ("mask_token", ""), ("oov_token", "?"), ("output_mode", "count")]
)
def test_a_setting_that_a_vocabularys_ids_follow_from_is_refused(name, value):
    with pytest.raises(ValueError, match=f"was made for {name}="):
        setattr(layers.StringLookup(vocabulary=["a"]), name, value)
