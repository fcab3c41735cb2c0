import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers, ops
from tests.layers.checks import CHECKS, Case
from tests.layers.core.cases import CASES

OWN_CASES = [
    Case(lambda: layers.TokenAndPositionEmbedding(9, 6, 5), [(4,)], ids=9),
    Case(lambda: layers.Lambda(ops.square), [(5,)]),
    Case(lambda: layers.Lambda(ops.mean, arguments={"axis": 1}), [(4, 5)]),
    Case(lambda: layers.Lambda(mila.activations.softsign), [(5,)]),
]
X = np.random.default_rng(0).standard_normal((2, 5, 4), "float32")


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("case", CASES + OWN_CASES, ids=str)
def test_layer(case, check, device):
    check(case)


def test_every_core_layer_has_a_case():
    core = [name for name in layers.__all__ if getattr(layers, name).__module__.startswith("mila.layers.core.")]
    expected = {*core, "Dropout", "LayerNormalization", "MultiHeadAttention"} - {"Input", "InputLayer", "Wrapper"}
    assert {type(case.make()).__name__ for case in CASES + OWN_CASES} == expected


@pytest.mark.parametrize(
    "action, message",
    [
        (lambda: layers.Dense(0), "units=0"),
        (lambda: layers.Dense(2, lora_rank=-4), "lora_rank"),
        (lambda: layers.Dense(2, unit=4), "no argument named 'unit'"),
        (lambda: layers.Dense(2)(np.ones(3)), r"Dense 'dense'.*at least 2 axes.*\(3,\)"),
        (lambda: layers.Dense(2)(mila.Input((None,))), "size is unknown"),
        (lambda: layers.Dense(2)(np.array([["a"]])), "expected numbers, but got text"),
        (lambda: layers.Dropout(1), "rate=1"),
        (lambda: layers.Embedding(4, 2)(np.array([[1, 4]])), r"Embedding 'embedding'.*\[0, 4\), but got 4"),
        (lambda: layers.TokenAndPositionEmbedding(4, 2, 2)(np.array([[1, -1]])), "but got -1"),
        (lambda: layers.TokenAndPositionEmbedding(4, 2, 2)(np.ones((1, 3), int)), "at most 2 tokens, but got 3"),
        (lambda: layers.LayerNormalization(axis=3)(X), "axis=3"),
        (lambda: layers.EinsumDense("ab->b", 2), "equation"),
        (lambda: layers.EinsumDense("abc,cd->abd", (6, 2))(X), "one size"),
        (lambda: layers.MultiHeadAttention(2, 2, sliding_window=0), "sliding_window=0"),
        (lambda: layers.MultiHeadAttention(2, 2)(X, X, X[:, :3]), r"\(2, 5, 4\), \(2, 3, 4\) and \(2, 5, 4\)"),
        (lambda: layers.MultiHeadAttention(2, 2)(X, X, attention_mask=np.ones((2, 5, 4))), "mask that broadcasts"),
        (lambda: layers.LSTM(2)(mila.Input((4,))), "return_sequences=True"),
        (lambda: layers.Conv2D(2, 1)(X), r"x\[\.\.\., None\]"),
        (lambda: mila.Input(3), "tuple"),
        (lambda: mila.Input(tensor=X), "KerasTensor"),
        (lambda: mila.Input((4,), tensor=mila.Input((3,))), r"shape=\(4,\), but a tensor with \(3,\)"),
        (lambda: layers.Wrapper("dense"), "wraps a layer"),
        (lambda: mila.Input((3,), sparse=True), "sparse"),
    ],
)
def test_mistakes(action, message, device):
    with pytest.raises(ValueError, match=message):
        action()


def test_softmax_of_one_unit_is_refused():
    with pytest.raises(ValueError, match="softmax of one unit"):
        layers.Dense(1, "softmax")


def test_embedding_takes_a_table_and_float_ids_beyond_16_bits(device):
    table = np.arange(3000.0)[:, None] % 7
    layer = layers.Embedding(3000, 1, weights=[table], dtype="mixed_bfloat16")
    assert np.asarray(layer(np.array([2999.0, 2998.0]))).tolist() == [[3], [2]]


def test_token_and_position_embedding_adds_both_tables(device):
    layer, ids = layers.TokenAndPositionEmbedding(9, 6, 5, mask_zero=True), np.array([[8, 0, 8]])
    y = layer(ids)
    tokens, positions = layer.get_weights()
    assert_allclose(y, tokens[ids] + positions[:3])
    assert_array_equal(y._keras_mask, [[True, False, True]])


def test_dropout_scales_what_it_keeps_and_draws_anew(device):
    layer, x = layers.Dropout(0.25), np.ones((100, 100), "float32")
    first, second = (np.asarray(layer(x, training=True)) for _ in range(2))
    assert_allclose(np.unique(first), [0, 4 / 3])
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.03)
    assert (first != second).any()


def test_attention_to_itself_is_attention_to_a_copy(device):
    layer = layers.MultiHeadAttention(2, 3)
    layer.build(X.shape, X.shape)
    layer.set_weights([np.random.default_rng(i).normal(size=w.shape) for i, w in enumerate(layer.weights)])
    assert_allclose(layer(X, X), layer(X, X.copy()), rtol=1e-4, atol=1e-5)


def test_attention_kernels_start_with_the_glorot_limit_of_their_matrices():
    layer = layers.MultiHeadAttention(4, 8)
    layer.build((None, 3, 64), (None, 3, 64))
    assert_allclose([np.abs(kernel).max() for kernel in layer.get_weights()[::2]], (6 / (64 + 32)) ** 0.5, rtol=0.02)


def test_attention_is_the_same_with_and_without_scores(device):
    layer = layers.MultiHeadAttention(2, 3, value_dim=5)
    assert_allclose(layer(X, X), layer(X, X, return_attention_scores=True)[0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("scores", [False, True])
def test_attention_ignores_padding(scores, device):
    embedding, attention = layers.Embedding(9, 4, "normal", mask_zero=True), layers.MultiHeadAttention(2, 3)

    def attend(ids):
        x = embedding(np.array([ids]))
        return mila.tree.flatten(attention(x, x, return_attention_scores=scores))[0]

    padded = attend([3, 5, 0, 0])
    assert_allclose(padded[:, :2], attend([3, 5]), atol=1e-6)
    assert_array_equal(padded[:, 2:], np.zeros((1, 2, 4)))
    assert_array_equal(padded._keras_mask, [[True, True, False, False]])


@pytest.mark.parametrize("scores", [False, True])
def test_attention_drops_out_only_in_training(scores, device):
    layer = layers.MultiHeadAttention(2, 3, dropout=0.5)
    runs = [mila.tree.flatten(layer(X, X, training=t, return_attention_scores=scores))[0] for t in (False, False, True)]
    assert_array_equal(runs[0], runs[1])
    assert not np.allclose(runs[0], runs[2])


def test_lambda_gets_training_and_its_stated_shape():
    layer = layers.Lambda(lambda x, training: x * 2 if training else x)
    assert_array_equal(layer(X, training=True), X * 2)
    assert layers.Lambda(lambda x: x[:, ::2], output_shape=(3,))(mila.Input((None,))).shape == (None, 3)


def test_an_input_can_be_made_from_a_symbolic_tensor():
    tensor = mila.KerasTensor((None, 5, 4))
    assert mila.Input((5, 4), dtype="float32", tensor=tensor) is tensor
    assert_array_equal(mila.Model(tensor, tensor * 2)(X), X * 2)


def test_a_wrapper_builds_and_stores_its_layer():
    class Doubled(layers.Wrapper):
        def call(self, inputs):
            return 2 * self.layer(inputs)

    class Mine(layers.Dense):
        pass

    layer = Doubled.from_config(Doubled(Mine(3)).get_config(), custom_objects={"Mine": Mine})
    layer.build(X.shape)
    assert isinstance(layer.layer, Mine)
    assert_allclose(layer(X), 2 * X @ layer.get_weights()[0], atol=1e-5)


@pytest.mark.parametrize("mode", [None, "int8"])
@pytest.mark.parametrize(("make", "shape"), [(lambda: layers.Dense(3), (2, 4)), (lambda: layers.Embedding(9, 3), None)])
def test_a_built_layer_is_loaded_in_a_stack_that_was_never_called(make, shape, mode, tmp_path):
    layer, x = make(), np.arange(8).reshape(2, 4)
    layer.build(shape)
    if mode:
        layer.quantize(mode)
    mila.Sequential([layer]).save(tmp_path / "model.keras")
    assert_array_equal(mila.models.load_model(tmp_path / "model.keras")(x), layer(x))


def test_the_private_kernel_is_the_variable_also_with_an_adapter():
    layer = layers.Dense(4, use_bias=False, lora_rank=2)
    layer.build(X.shape)
    layer._kernel.assign(np.eye(4))
    assert_allclose(layer(X), X, atol=1e-6)


@pytest.mark.parametrize(("mode", "taken"), [("int4", "int4/128"), ("int4/16", "int4/16"), ("int4/None", "int4/-1")])
def test_a_policy_for_a_built_layer_has_the_block_size_of_keras(mode, taken):
    layer = layers.Dense(3)
    layer.build(X.shape)
    layer.dtype_policy = layer.dtype_policy = f"{mode}_from_float32"
    assert layer.dtype_policy.name == f"{taken}_from_float32"
