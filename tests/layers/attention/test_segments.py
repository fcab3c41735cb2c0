"""Attention on packed rows gives what it gives on each sequence alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila import layers, ops
from mila.utils import pack_sequences

SEQUENCES = [np.random.default_rng(length).standard_normal((length, 8), "float32") for length in (70, 3, 3, 52, 70)]
PACKED = pack_sequences(SEQUENCES, 131)


def by_op(x, **options):
    heads = ops.reshape(x, (-1, x.shape[1], 4, 2))
    return ops.reshape(
        ops.dot_product_attention(heads, heads[:, :, :2], heads[:, :, 2:], **options), (-1, *x.shape[1:])
    )


KINDS = {
    "op": (None, lambda _, x, positions, segments: by_op(x, segments=segments, is_causal=True)),
    "op with bias": (None, lambda _, x, positions, segments: by_op(x, segments=segments, bias=x[:, None, None, :, 0])),
    "heads": (
        lambda: layers.MultiHeadAttention(2, 4),
        lambda layer, x, positions, segments: layer(x, x, key_mask=x[..., 0] > -1, segments=segments),
    ),
    "heads with scores": (
        lambda: layers.MultiHeadAttention(2, 4),
        lambda layer, x, positions, segments: layer(x, x, return_attention_scores=True, segments=segments)[0],
    ),
    "groups": (
        lambda: layers.GroupedQueryAttention(4, 4, 2),
        lambda layer, x, positions, segments: layer(x, x, use_causal_mask=True, segments=segments),
    ),
    "rotary": (
        lambda: layers.CausalSelfAttention(4, 4, 2, layers.RotaryEmbedding()),
        lambda layer, x, positions, segments: layer(x, positions=positions, segments=segments),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.usefixtures("without_tf32")
def test_values_and_gradients(kind, run):
    make, attend = KINDS[kind]
    layer = make and make()

    @run
    def step(x, positions=None, segments=None):
        with mila.GradientTape() as tape:
            tape.watch(x)
            y = attend(layer, x, positions, segments)
        return y, tape.gradient(y, x, x)

    together = [result.numpy() for result in step(*map(ops.convert_to_tensor, PACKED))]
    for sequence, place in zip(SEQUENCES, PACKED.places, strict=True):
        for got, want in zip(together, step(ops.convert_to_tensor(sequence[None])), strict=True):
            assert_allclose(got[place], want[0], atol=1e-4)


def test_no_array_has_steps_by_steps(device):
    layer = layers.MultiHeadAttention(2, 4, dropout=0.1)

    def step(x, segments):
        with mila.GradientTape() as tape:
            y = layer(x, x, use_causal_mask=True, training=True, segments=segments)
        return tape.gradient(y, layer.weights)

    nodes = mila.jit(step).prepare(PACKED.tokens, PACKED.segments)[0].program.graph.nodes
    assert max(result.size for node in nodes for result in node.results) < 131 * 131


def test_a_saved_model_keeps_its_segments(tmp_path):
    x, segments = mila.Input((131, 8)), mila.Input((131,))
    y = by_op(layers.MultiHeadAttention(2, 4)(x, x, segments=segments), segments=segments)
    model, inputs = mila.Model([x, segments], y), [PACKED.tokens, PACKED.segments]
    model.save(tmp_path / "model.keras")
    found = mila.models.load_model(tmp_path / "model.keras").predict(inputs)
    assert_allclose(found, model.predict(inputs), atol=1e-6)
    assert not np.allclose(found, model.predict([PACKED.tokens, 0 * PACKED.segments]), atol=1e-2)


@pytest.mark.parametrize(
    ("keys", "segments", "message"),
    [
        (131, PACKED.segments[0], "an id for each step"),
        (9, PACKED.segments, "two different sequences"),
        (131, PACKED.segments / 2, "whole numbers"),
    ],
)
def test_mistakes(keys, segments, message):
    with pytest.raises(ValueError, match=message):
        layers.MultiHeadAttention(2, 4)(PACKED.tokens, PACKED.tokens[:, :keys], segments=segments)
