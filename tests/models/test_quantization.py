import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers, ops
from mila.layers.lora.adapter import Adapter
from tests.models.quantized import (
    X,
    Y,
    functional,
    in_floats,
    matrices,
    modes,
    predicted,
    quantized,
    subclassed,
    with_adapters,
)


def trained(model, epochs=1, optimizer="adam", **options):
    model.compile(optimizer, "mse", **options)
    return model.fit(X, Y, epochs=epochs, verbose=0).history["loss"]


@pytest.mark.parametrize("mode", ["int8", "int4"])
@pytest.mark.parametrize("make", [functional, subclassed])
def test_it_predicts_as_the_floats_that_it_stands_for(make, mode, device, without_tf32):
    model = make()
    before, count = predicted(model), model.count_params()
    model.quantize(mode)
    assert {layer.quantization_mode for layer in matrices(model)} == {mode}
    assert_allclose(predicted(model), predicted(in_floats(model, make)), atol=1e-3)
    assert 0 < np.std(predicted(model) - before) / np.std(before) < (0.02 if mode == "int8" else 0.25)
    lines = []
    model.summary(print_fn=lines.append)
    assert model.count_params() == count and f"Total params: {count:,} " in "".join(lines)


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16", "bfloat16"])
@pytest.mark.parametrize("make", [functional, subclassed])
def test_nothing_keeps_the_floats(make, policy, device, tmp_path):
    mila.config.set_dtype_policy(policy)
    model = make()
    trained(model, optimizer=mila.optimizers.Adam(use_ema=True))
    function = mila.jit(model)
    for _ in range(6):
        model(X), function(X), predicted(model)
    bases = [Adapter(layer).base for layer in matrices(model)]
    held = [each for base in bases for each in (base, base.narrow, base.master) if each is not None]
    gone = [weakref.ref(x) for each in held for x in (each, each.buffer_on(each.context))]
    del bases, held
    model.quantize("int8")
    gc.collect()
    assert [reference() for reference in gone if reference() is not None] == []
    assert max(slot.ndim for slot in model.optimizer.variables) <= (2 if make is functional else 1)
    assert sum(slot.size for slot in model.optimizer.variables) < 2000
    loss = model.evaluate(X, Y, verbose=0)
    model.save(tmp_path / "model.keras")
    assert mila.saving.load_model(tmp_path / "model.keras").evaluate(X, Y, verbose=0) == loss


@pytest.mark.parametrize("filters", ["^(up|head)$", ["up", "head"], lambda layer: layer.name in ("up", "head")])
def test_filters(filters):
    model = functional()
    model.quantize("int8", filters=filters)
    model.quantize("int4")
    assert modes(model) == ["int4/32_from_float32"] * 5 + ["int8_from_float32"] * 2
    model.quantize("int4")
    with pytest.raises(ValueError, match="already quantized"):
        model.quantize("int8")


def test_it_is_all_or_nothing():
    model = functional()
    head = model.get_layer("head")
    head.kernel.assign(np.full(head.kernel.shape, np.nan))
    for options, message in [({}, "not finite"), ({"filters": "("}, "regular"), ({"filters": "no"}, "'table'")]:
        with pytest.raises(ValueError, match=message):
            model.quantize("int8", **options)
    with pytest.raises(ValueError, match="Call its `quantize`"):
        model.dtype_policy = "int8_from_float32"
    assert set(modes(model)) == {"float32"}
    with pytest.raises(ValueError, match="isn't yet built"):
        mila.Sequential([layers.Dense(2)]).quantize("int8")
    with pytest.raises(NotImplementedError, match="no kernel"):
        layers.ReLU().quantize("int8")


def test_a_shared_weight_and_a_subclass_stay_floats():
    class Head(layers.Layer):
        def __init__(self, weight):
            super().__init__()
            self.weight = weight

        def call(self, x):
            return x @ ops.transpose(self.weight)

    class Own(layers.Dense): ...

    table = layers.Embedding(41, 8)
    table.build()
    model = mila.Sequential([mila.Input((5,)), table, Own(8), layers.Dense(8), Head(table.embeddings)])
    with pytest.warns(UserWarning, match="shares its `embeddings`.*type_check=False"):
        model.quantize("int8")
    assert modes(model) == ["float32", "float32", "int8_from_float32"]


class OwnStep(mila.Model):
    """It learns from a teacher, which gets no gradients."""

    def __init__(self, student, teacher):
        super().__init__()
        self.student, self.teacher = student, teacher

    def call(self, x):
        return self.student(x)

    def train_step(self, data):
        wanted = self.teacher(data[0])
        with mila.GradientTape() as tape:
            loss = ops.mean(ops.square(self(data[0]) - wanted))
        self.optimizer.apply(tape.gradient(loss, self.student.trainable_weights), self.student.trainable_weights)
        return {"loss": loss}


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_fit_says_what_to_do(run_eagerly):
    model = quantized()
    before = predicted(model)
    for each in (model, OwnStep(model, functional())):
        with pytest.raises(ValueError, match=r"'table' is quantized.*enable_lora.*trainable = False"):
            trained(each, run_eagerly=run_eagerly)
    assert_array_equal(predicted(model), before)
    trained(OwnStep(functional(), model), run_eagerly=run_eagerly)
    for layer in matrices(model):
        layer.trainable = False
    first, last = trained(model, 2, run_eagerly=run_eagerly)
    assert last < first
    model.trainable = True
    with pytest.raises(ValueError, match="is quantized"):
        model.fit(X, Y, verbose=0)


@pytest.mark.parametrize("quantizes_first", [True, False])
@pytest.mark.parametrize("make", [functional, subclassed])
def test_adapters_train_as_on_the_floats_that_it_stands_for(make, quantizes_first, device, without_tf32):
    model = with_adapters(quantized(make)) if quantizes_first else with_adapters(make())
    model.quantize("int4")
    twin, frozen = with_adapters(in_floats(quantized(make), make)), [w.numpy() for w in model.non_trainable_weights]
    assert_allclose(trained(model, 4, "sgd"), trained(twin, 4, "sgd"), rtol=1e-4)
    for ours, theirs in zip(model.trainable_weights, twin.trainable_weights, strict=True):
        assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-5)
    for weight, value in zip(model.non_trainable_weights, frozen, strict=True):
        assert_array_equal(weight.numpy(), value)


@pytest.mark.parametrize("mode", ["int8", "int4"])
@pytest.mark.parametrize("change", [1e-4, 0.05])
def test_a_merge_keeps_a_change_that_is_far_below_a_step(mode, change):
    mila.utils.set_random_seed(0)
    model, x = mila.Sequential([mila.Input((512,)), layers.Dense(512, kernel_initializer="normal")]), np.ones((1, 512))
    model.quantize(mode)
    base = model(x).numpy()
    model.enable_lora(1)
    model.trainable_weights[0].assign(np.ones((512, 1)))
    model.trainable_weights[1].assign(np.full((1, 512), change))
    model.merge_lora()
    assert modes(model) == ["int8_from_float32"] and len(model.weights) == 3
    assert np.mean(model(x) - base) == pytest.approx(512 * change, rel=0.05)


def test_merging_an_adapter_that_adds_nothing_changes_nothing():
    model = quantized()
    before = predicted(model)
    model.enable_lora(2)
    model.merge_lora()
    assert_array_equal(predicted(model), before)
    assert set(modes(model)) == {"int4/32_from_float32"}
    with pytest.raises(ValueError, match="is quantized"):
        trained(model)
