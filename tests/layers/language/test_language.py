import numpy as np
import pytest
from numpy.testing import assert_allclose

from mila import layers
from mila.layers import CausalSelfAttention, RotaryEmbedding
from tests.layers.checks import CHECKS, Case

CASES = [
    Case(RotaryEmbedding, [(5, 3, 4)]),
    Case(lambda: RotaryEmbedding(50, [1, 2, 4]), [(5, 6)], id="scaled rotary"),
    Case(lambda: CausalSelfAttention(2, 3, dropout=0.1), [(5, 7)]),
    Case(lambda: CausalSelfAttention(6, 4, 2, RotaryEmbedding(), use_bias=False), [(5, 7)], id="grouped and rotary"),
]


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_layer(case, check, device):
    check(case)


@pytest.mark.parametrize("positions", [None, np.array([7, 0, 900]), np.array([[1, 2, 3], [40, 5, 6]])])
def test_rotary_multiplies_pairs_as_complex_numbers(positions, device):
    x = np.random.default_rng(0).standard_normal((2, 3, 5, 6), "float32")
    places = np.arange(3) if positions is None else positions
    angles = places[..., None, None] / 100 ** (np.arange(3) / 3) / [1, 2, 4]
    turned = (x[..., :3] + 1j * x[..., 3:]) * np.exp(1j * angles)
    expected = np.concatenate([turned.real, turned.imag], -1)
    assert_allclose(RotaryEmbedding(100, [1, 2, 4])(x, positions), expected, atol=1e-4)


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_attention_is_grouped_query_attention_with_packed_kernels(groups, device):
    x = np.random.default_rng(0).standard_normal((2, 5, 7), "float32")
    plain, packed = layers.GroupedQueryAttention(3, 4, groups, use_bias=False), CausalSelfAttention(4, 3, groups)
    expected = plain(x, x, use_causal_mask=True)
    packed.build(x.shape)
    *inward, outward = plain.get_weights()
    packed.input_dense.kernel.assign(np.concatenate(inward, 1).reshape(7, -1))
    packed.output_dense.kernel.assign(outward.reshape(-1, 7))
    assert_allclose(packed(x), expected, atol=1e-5)


def test_attention_drops_only_in_training(device):
    layer, x = CausalSelfAttention(2, 3, dropout=0.5), np.random.default_rng(0).standard_normal((2, 5, 7), "float32")
    assert np.array_equal(layer(x), layer(x))
    assert not np.array_equal(layer(x, training=True), layer(x, training=True))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: RotaryEmbedding()(np.ones((1, 2, 3))), "even number of features"),
        (lambda: RotaryEmbedding(10, [1, 2, 3])(np.ones((1, 2, 4))), "3 factors"),
        (lambda: RotaryEmbedding(scaling_factor=0), "scaling_factor=0"),
        (lambda: CausalSelfAttention(4, 2, 3), "multiple of num_key_value_heads=3"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
