import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers, ops

pytestmark = pytest.mark.usefixtures("device", "without_tf32")


def floats(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


class OwnBuild(layers.Dense):
    def build(self, input_shape):
        self.kernel, self.bias = self.add_weight((input_shape[-1], self.units), name="kernel"), None


class OwnCall(layers.Dense):
    def call(self, x):
        return ops.matmul(x, self.kernel) + ops.sum(self.kernel.value) * self.kernel.shape[0]


def einsum(equation, shape, bias_axes):
    return lambda **options: layers.EinsumDense(equation, shape, bias_axes=bias_axes, **options)


CASES = {
    "dense": (lambda **options: layers.Dense(5, "tanh", **options), floats(3, 2, 7)),
    "to heads": (einsum("abc,cde->abde", (2, 3, 5), "de"), floats(3, 2, 7)),
    "from heads": (einsum("abcd,cde->abe", (2, 5), "e"), floats(3, 2, 3, 7)),
    "no plain product": (einsum("abc,dce->abde", (2, 3, 5), "e"), floats(3, 2, 7)),
    "no new axis": (einsum("abc,c->ab", (2,), None), floats(3, 2, 7)),
    "embedding": (lambda **options: layers.Embedding(9, 5, **options), np.array([[1, 8, 1], [0, 2, 3]])),
    "one id": (lambda **options: layers.Embedding(9, 5, **options), np.array(4)),
    "convolution": (lambda **options: layers.Conv2D(4, 2, groups=2, **options), floats(2, 4, 3, 6)),
    "own build": (lambda **options: OwnBuild(5, **options), floats(3, 7)),
    "own call": (lambda **options: OwnCall(5, **options), floats(3, 7)),
}
every_kind = pytest.mark.parametrize(("make", "x"), CASES.values(), ids=CASES)


def adapted(make=CASES["dense"][0], x=CASES["dense"][1]):
    layer = make()
    layer(x)
    layer.enable_lora(2, lora_alpha=3, b_initializer="random_normal")
    return layer


def gradients(layer, x, weights):
    with mila.GradientTape() as tape:
        y = layer(x)
        loss = ops.sum(y * floats(*y.shape))
    return y, tape.gradient(loss, weights)


@every_kind
def test_outputs_and_gradients_are_those_of_the_merged_weight(make, x, run):
    layer, plain = adapted(make, x), make()
    plain(x)
    base, *others, a, b = layer.get_weights()
    plain.set_weights([base + 1.5 * a @ b, *others])
    wanted, (whole,) = gradients(plain, x, plain.weights[:1])
    y, (da, db) = run(lambda x: gradients(layer, x, layer.weights[-2:]))(x)
    assert_allclose(y, wanted, rtol=1e-5, atol=1e-5)
    whole = 1.5 * whole.numpy()
    assert_allclose(da, whole @ b.T, rtol=1e-4, atol=1e-5)
    assert_allclose(db, a.reshape(-1, 2).T @ whole.reshape(-1, b.shape[1]), rtol=1e-4, atol=1e-5)


@every_kind
def test_merging_keeps_the_outputs_and_leaves_a_plain_layer(make, x):
    layer = adapted(make, x)
    before, kept = [layer(x).numpy() for _ in range(6)][-1], layer.weights[:-2]
    layer.merge_lora()
    assert_allclose(layer(x), before, rtol=1e-5, atol=1e-5)
    assert list(map(id, layer.trainable_weights)) == list(map(id, layer.weights)) == list(map(id, kept))
    assert (layer.lora_enabled, layer.lora_rank) == (False, None) and "lora_rank" not in layer.get_config()


@every_kind
def test_lora_rank_adapts_at_build_and_changes_no_output(make, x):
    layer, plain = make(lora_rank=2), make()
    y, _ = layer(x), plain(x)
    plain.set_weights(layer.get_weights()[:-2])
    assert_allclose(y, plain(x), atol=1e-6)
    assert [weight.trainable for weight in layer.weights] == [False] + [True] * (len(layer.weights) - 1)
    assert type(layer).from_config(layer.get_config()).lora_alpha == 2


@every_kind
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_copy_has_its_own_adapter(make, x, duplicate):
    layer = adapted(make, x)
    other = duplicate(layer)
    assert_array_equal(other(x), layer(x))
    other.merge_lora()
    assert other.weights[0].trainable and layer.lora_enabled and not layer.weights[0].trainable


def test_a_tied_head_follows_the_adapter(run):
    table, x = layers.Embedding(9, 5), floats(2, 3, 5)
    table.build()
    project = run(table.project)
    assert_allclose(project(x), x @ table.embeddings.numpy().T, atol=1e-6)
    table.enable_lora(2, 6, b_initializer="ones")
    merged = table.weights[0].numpy() + 3 * table.lora_embeddings_a.numpy() @ table.lora_embeddings_b.numpy()
    assert_allclose(table.embeddings.numpy(), merged, atol=1e-6)
    assert_allclose(project(x), x @ merged.T, atol=1e-5)


def test_a_given_table_is_the_base():
    table = layers.Embedding(9, 5, weights=[floats(9, 5)], lora_rank=2)
    assert table.lora_enabled
    assert_array_equal(table.embeddings.numpy(), floats(9, 5))


def test_an_adapted_kernel_stays_frozen_until_it_is_merged():
    layer = adapted()
    for trainable in (False, True):
        layer.trainable = trainable
        assert [weight.trainable for weight in layer.weights] == [False, trainable, trainable, trainable]
    layer.trainable = False
    layer.merge_lora()
    assert not layer.kernel.trainable


def test_settings_that_are_assigned_later_take_effect(run):
    layer, x = adapted(), CASES["dense"][1]
    call = run(layer)
    call(x)
    layer.lora_alpha, layer.kernel_regularizer = 0, "l2"
    base, bias, a, b = layer.get_weights()
    assert_allclose(call(x), np.tanh(x @ base + bias), atol=1e-6)
    assert_allclose(sum(layer.losses), 0.01 * ((a**2).sum() + (b**2).sum()), rtol=1e-5)


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "bfloat16", "mixed_float16"])
def test_factors_are_float32_under_any_policy(policy):
    layer = layers.Dense(5, dtype=policy, lora_rank=2)
    assert layer(floats(3, 7)).dtype == layer.compute_dtype
    assert layer.lora_kernel_a.dtype == layer.lora_kernel_b.dtype == "float32"
    assert layer.kernel.dtype == layer.variable_dtype


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda layer: layer.kernel.assign(floats(7, 5)), "cannot be assigned"),
        (lambda layer: layer.kernel.assign_add(floats(7, 5)), "cannot be assigned"),
        (lambda layer: setattr(layer, "kernel", mila.Variable(floats(7, 5))), "cannot be assigned"),
        (lambda layer: setattr(layer, "lora_rank", 4), "only by `enable_lora`"),
        (lambda layer: setattr(layer, "lora_enabled", False), "only by `enable_lora`"),
        (lambda layer: setattr(layer, "kernel_constraint", "non_neg"), "incompatible"),
        (lambda layer: layer.enable_lora(2), "already enabled"),
    ],
)
def test_a_change_that_would_be_lost_is_refused(change, message):
    layer = adapted()
    before = layer.kernel.numpy()
    with pytest.raises(ValueError, match=message):
        change(layer)
    assert_array_equal(layer.kernel.numpy(), before)
    assert len(layer.weights) == 4


@pytest.mark.parametrize(
    ("options", "attempt", "message"),
    [
        ({}, lambda layer: layer.enable_lora(0), "`rank`"),
        ({}, lambda layer: layer.enable_lora(2, float("nan")), "`lora_alpha`"),
        ({}, lambda layer: layer.enable_lora(2, b_initializer="nonsense"), "nonsense"),
        ({}, lambda layer: layer.merge_lora(), "no adapter"),
        ({"kernel_constraint": "non_neg"}, lambda layer: layer.enable_lora(2), "incompatible"),
    ],
)
def test_a_refusal_leaves_the_layer_plain(options, attempt, message):
    layer = layers.Dense(5, **options)
    layer.build((None, 7))
    with pytest.raises(ValueError, match=message):
        attempt(layer)
    assert len(layer.weights) == len(layer.trainable_weights) == 2


def test_only_a_built_layer_of_these_kinds_takes_an_adapter():
    with pytest.raises(ValueError, match="isn't yet built"):
        layers.Dense(5).enable_lora(2)
    with pytest.raises(ValueError, match="lora_rank"):
        layers.LSTM(5, lora_rank=2)


def test_a_subclass_may_compute_its_kernel():
    class Doubled(layers.Dense):
        kernel = property(lambda self: 2 * self.half)

        def build(self, input_shape):
            self.half, self.bias = self.add_weight((input_shape[-1], self.units)), None

    layer = Doubled(5)
    assert_allclose(layer(floats(3, 7)), floats(3, 7) @ layer.half.numpy() * 2, atol=1e-6)
    with pytest.raises(ValueError, match="no weight of its own"):
        layer.enable_lora(2)


def test_an_adapted_layer_keeps_its_operations():
    layer = layers.Dense(5)
    layer.build((3, 7))
    before = layer.operations
    layer.enable_lora(2)
    assert len(before) == 1 and layer.operations == before
