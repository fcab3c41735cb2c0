"""Subclasses of the attention layers that are written against Keras's private members."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila import layers, ops

RANDOM = np.random.default_rng(0)
X, IMAGES = RANDOM.normal(size=(2, 4, 3)).astype("float32"), RANDOM.normal(size=(2, 3, 4, 5)).astype("float32")
KINDS = [(layers.MultiHeadAttention, (2, 3)), (layers.GroupQueryAttention, (3, 4, 2))]


def twins(base, arguments, x=X, settings=None, **members):
    """A subclass with these members, and the plain layer with its weights."""
    mine, plain = (cls(*arguments, **settings or {}) for cls in (type("Mine", (base,), members), base))
    for layer in (mine, plain):
        layer.build(x.shape, x.shape)
    mine.set_weights(plain.get_weights())
    return mine, plain


def test_a_subclass_with_its_own_call_keeps_the_kernel(device, capsys):
    def call(self, query, value, attention_mask=None):
        q, k, v = self._query_dense(query), self._key_dense(value), self._value_dense(value)
        return self._output_dense(self._compute_attention(query=q, key=k, value=v, attention_mask=attention_mask)[0])

    mine, plain = twins(*KINDS[0], call=call)
    mask = np.tri(4, dtype="int32")[None]
    assert_allclose(mine(X, X, attention_mask=mask), plain(X, X, use_causal_mask=True), atol=1e-6)
    inputs = mila.Input(X.shape[1:])
    model = mila.Model(inputs, mine(inputs, inputs, attention_mask=mask))
    model.compile("sgd", "mse")
    model.explain(X, X)
    assert "multi_head_attention.backward +mask" in capsys.readouterr().out


@pytest.mark.parametrize(("x", "axes"), [(X, None), (IMAGES, None), (IMAGES, 1), (IMAGES, -2)])
def test_scores_can_be_spelled_with_the_equations(x, axes, device):
    def attend(self, query, key, value, attention_mask=None, training=None):
        scores = ops.einsum(self._dot_product_equation, key, query * self._inverse_sqrt_key_dim)
        scores = self._dropout_layer(self._masked_softmax(scores, attention_mask), training=training)
        return ops.einsum(self._combine_equation, scores, value), scores

    mine, plain = twins(*KINDS[0], x, {"attention_axes": axes}, _compute_attention=attend)
    masks = {"use_causal_mask": True, "value_mask": x[..., 0] > -1, "query_mask": x[..., 1] > -1}
    assert_allclose(mine(x, x, **masks), plain(x, x, **masks), atol=1e-5)
    assert_allclose(*(layer(x, x, **masks, return_attention_scores=True)[1] for layer in (mine, plain)), atol=1e-5)


@pytest.mark.parametrize(("base", "arguments"), KINDS)
@pytest.mark.parametrize("hook", ["_compute_attention_mask", "_masked_softmax", "_softmax"])
def test_a_hook_can_hide_later_keys(base, arguments, hook, device):
    def with_mask(self, scores, attention_mask=None, mask=None):
        return getattr(base, hook)(self, scores, ops.tri(4))

    def causal(self, query, value, **masks):
        return self._compute_causal_mask(query, value)

    mine, plain = twins(base, arguments, **{hook: causal if hook == "_compute_attention_mask" else with_mask})
    assert_allclose(mine(X, X), plain(X, X, use_causal_mask=True), atol=1e-6)


def test_a_private_name_is_the_public_attribute(device):
    layer = layers.MultiHeadAttention(2, 3)
    layer._use_bias, layer._inverse_sqrt_key_dim = False, 0.0
    y = layer(X, X)
    assert (layer.use_bias, len(layer.weights), layer._query_dense) == (False, 4, layer.query_dense)
    assert_allclose(y[:, 0], y[:, 1], atol=1e-6)
