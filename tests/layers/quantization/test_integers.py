import copy
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers, ops
from mila.layers.lora.adapter import Adapter
from mila.quantizers import AbsMaxQuantizer, Int4QuantizationConfig, Int8QuantizationConfig

RANDOM = np.random.default_rng(0)
LAYERS = [
    (layers.Dense, (37,), (3, 2, 70)),
    (layers.Dense, (1,), (3, 1)),
    (layers.EinsumDense, ("abc,cde->abde", (2, 3, 5), None, "de"), (3, 2, 70)),
    (layers.EinsumDense, ("...cd,cde->...e", 5, None, "e"), (3, 2, 3, 21)),
    (layers.EinsumDense, ("abc,dce->abed", (2, 5, 3)), (3, 2, 70)),
    (layers.EinsumDense, ("abc,bcd->abd", (2, 5), None, "bd"), (3, 2, 70)),
    (layers.Embedding, (37, 70), (3, 2)),
]
CONFIGS = [
    ("int8", 1 / 254),
    ("int4", 1 / 15),
    (Int4QuantizationConfig(block_size=7), 1 / 15),
    (Int4QuantizationConfig(block_size=None), 1 / 14),
]


def built(cls=layers.Dense, arguments=(37,), shape=(3, 70), **options):
    layer = cls(*arguments, **options)
    x = RANDOM.integers(37, size=shape) if cls is layers.Embedding else RANDOM.normal(size=shape).astype("float32")
    layer(x)
    layer.set_weights([RANDOM.normal(size=weight.shape) for weight in layer.weights])
    return layer, x


@pytest.mark.parametrize(("config", "step"), CONFIGS)
@pytest.mark.parametrize(("cls", "arguments", "shape"), LAYERS)
def test_it_computes_with_the_nearest_codes(cls, arguments, shape, config, step, device, without_tf32):
    layer, x = built(cls, arguments, shape)
    twin, (floats, *others) = cls(*arguments), layer.get_weights()
    layer.quantize(config=config)
    decoded = Adapter(layer).merged()
    assert Adapter(layer).base.dtype == "int8" and decoded.shape == floats.shape
    assert np.abs(decoded - floats).max() <= 1.001 * step * np.abs(floats).max()
    twin(x)
    twin.set_weights([decoded, *others])
    assert_allclose(layer(x), twin(x), atol=2e-3)
    assert layer.count_params() == twin.count_params()

    weights, before = layer.get_weights(), layer(x).numpy()
    again = cls.from_config(layer.get_config())
    again(x)
    again.set_weights(weights)
    assert_array_equal(again(x), before)


@pytest.mark.parametrize("mode", ["int8", "int4"])
@pytest.mark.parametrize(("cls", "arguments"), [(layers.Dense, (101,)), (layers.Embedding, (101, 70))])
def test_runs_of_columns_give_what_the_whole_does(cls, arguments, mode, monkeypatch):
    whole, x = built(cls, arguments)
    in_runs = copy.deepcopy(whole)
    whole.quantize(mode)
    wanted = whole.get_weights()
    monkeypatch.setattr("mila.quantizers.integers._WEIGHTS_AT_ONCE", 1)
    in_runs.quantize(mode)
    for ours, theirs in zip(in_runs.get_weights(), wanted, strict=True):
        assert_array_equal(ours, theirs)
    in_runs.set_weights(wanted)
    assert_array_equal(in_runs(x), whole(x))


def test_its_programs_give_up_the_floats(device):
    layer, x = built()
    function = mila.jit(layer)
    for _ in range(6):
        layer(x), function(x)
    floats = weakref.ref(layer.kernel.buffer_on(layer.kernel.context))
    layer.quantize("int8")
    assert floats() is None
    assert_allclose(function(x), layer(x), atol=1e-5)


@pytest.mark.parametrize("config", ["int8", "int4", Int8QuantizationConfig()])
def test_gradients_pass_through_it(config, run, without_tf32):
    layer, x = built()
    layer.quantize(config=config)
    upstream = RANDOM.normal(size=(3, 37)).astype("float32")

    def gradients(x):
        with mila.GradientTape() as tape:
            tape.watch(x)
            total = ops.sum(layer(x) * upstream)
        return tape.gradient(total, [x, layer.bias])

    dx, dbias = run(gradients)(ops.convert_to_tensor(x))
    assert_allclose(dx, upstream @ Adapter(layer).merged().T, atol=2e-3)
    assert_allclose(dbias, upstream.sum(0), atol=1e-5)


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_a_tied_head_has_the_values_of_the_rows(mode, device, without_tf32):
    table, _ = built(layers.Embedding, (37, 70))
    table.quantize(mode)
    x = RANDOM.normal(size=(2, 70)).astype("float32")
    assert_allclose(table.project(x), x @ table(np.arange(37)).numpy().T, atol=2e-3)
    with pytest.raises(ValueError, match="37"):
        table(np.array([37])).numpy()


@pytest.mark.parametrize("policy", ["float16", "mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("config", ["int8", "int4", Int8QuantizationConfig(), Int4QuantizationConfig(block_size=-1)])
def test_small_and_zero_columns_stay_finite_in_16_bits(config, policy, device):
    layer, x = built(dtype=policy, use_bias=False)
    kernel = RANDOM.normal(size=(70, 37)) * np.array([0, 1e-4, 100, *[1] * 34])
    layer.kernel.assign(kernel)
    x[0] = 0
    layer.quantize(config=config)
    y = layer(x)
    assert (y.dtype, layer.kernel_scale.dtype) == (layer.compute_dtype, "float32")
    assert (np.abs(y.numpy().astype("float32") - x @ kernel) <= 5 * np.abs(kernel).max(0)).all()


def test_keras_attributes():
    layer, _ = built()
    assert (layer.quantization_mode, layer.quantization_config) == (None, None)
    assert "quantization_config" not in layer.get_config()
    layer.quantize("int4")
    assert (layer.quantization_mode, layer.dtype_policy.name) == ("int4", "int4/32_from_float32")
    assert (layer.kernel.shape, layer.kernel.dtype, layer.kernel_scale.shape) == ((70, 37), "int8", (3, 37))
    groups = layer.g_idx.numpy().astype(int)
    decoded = (layer.kernel.numpy() - layer.kernel_zero.numpy()[groups]) * layer.kernel_scale.numpy()[groups]
    assert_allclose(decoded, Adapter(layer).merged(), rtol=1e-6)
    layer.trainable = layer.weights[1].trainable = True
    assert [weight.name for weight in layer.trainable_weights] == ["bias"]


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_computing_with_the_kernel_gives_floats_and_with_its_parts_raises(mode, device, without_tf32):
    layer, x = built(use_bias=False)
    layer.quantize(mode)
    assert_allclose(mila.jit(lambda x: x @ layer.kernel)(x), layer(x), atol=2e-3)
    assert_allclose(layers.Lambda(lambda x: x @ layer.kernel)(x), layer(x), atol=2e-3)
    codes = layer.kernel
    with pytest.raises(ValueError, match="part of a quantized weight"):
        mila.jit(lambda x: x @ codes)(x)


def test_a_policy_quantizes():
    made = layers.Dense(4, dtype="int8_from_mixed_bfloat16")
    assert made(np.ones((1, 3))).numpy().any() and made.kernel.dtype == "int8"
    assert made.quantization_config.activation_quantizer is not None
    layer, _ = built()
    layer.dtype_policy = "int4/16_from_float32"
    assert layer.kernel_scale.shape == (5, 37)
    layer.dtype_policy = "mixed_bfloat16"
    assert layer.dtype_policy.name == "int4/16_from_mixed_bfloat16"
    with pytest.raises(ValueError, match="already quantized"):
        layer.dtype_policy = "int8_from_float32"
    with pytest.raises(ValueError, match=r"model\.quantize"):
        mila.config.set_dtype_policy("int8_from_float32")


def test_a_subclass_needs_to_be_asked_for():
    class Doubled(layers.Dense):
        def call(self, x):
            return 2 * x @ self.kernel

    layer, x = built(Doubled)
    before = layer(x).numpy()
    with pytest.raises(NotImplementedError, match="type_check=False"):
        layer.quantize("int8")
    layer.quantize("int8", type_check=False)
    assert 0 < np.abs(layer(x) - before).max() < 0.02 * np.abs(before).max()


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda layer: layer.quantize("awq"), "'int8' or 'int4' or 'float8'"),
        (lambda layer: layer.quantize(), "'int8' or 'int4'"),
        (lambda layer: layer.quantize("int8", config=Int4QuantizationConfig()), "only one of them"),
        (lambda layer: layer.quantize(config=Int4QuantizationConfig(block_size=0)), "block_size"),
        (lambda layer: layer.quantize(config=Int8QuantizationConfig(AbsMaxQuantizer(axis=1))), "Leave `axis` out"),
        (lambda layer: layer.quantize(config=Int8QuantizationConfig(abs)), "AbsMaxQuantizer"),
        (lambda layer: setattr(layer, "dtype_policy", "gptq/4/128_from_float32"), "gptq"),
        (lambda layer: layers.Embedding(1, 1, weights=[[[0]]], dtype="int8_from_float32"), "then call `quantize`"),
        (lambda layer: layers.Dense(3).quantize("int8"), "isn't yet built"),
    ],
)
def test_bad_arguments_change_nothing(act, message):
    layer, _ = built()
    with pytest.raises(ValueError, match=message):
        act(layer)
    assert (layer.quantization_mode, layer.kernel.dtype) == (None, "float32")


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_weights_that_are_not_finite_are_refused(mode, bad):
    layer, _ = built()
    layer.kernel.assign(np.where(np.eye(70, 37), bad, 1))
    with pytest.raises(ValueError, match=r"dense.*/kernel.*not finite"):
        layer.quantize(mode)


@pytest.mark.parametrize(
    ("index", "change", "message"),
    [
        (1, lambda x: x / 2, "only integers"),
        (2, lambda x: x * np.nan, "finite"),
        (3, lambda x: x + 16, r"\[-8, 8\)"),
        (4, lambda x: x[::-1], "block size"),
    ],
)
def test_set_weights_refuses_what_codes_cannot_hold(index, change, message):
    layer, x = built()
    layer.quantize("int4")
    before, weights = layer(x).numpy(), layer.get_weights()
    weights[0], weights[index] = weights[0] + 1, change(weights[index])
    with pytest.raises(ValueError, match=message):
        layer.set_weights(weights)
    assert_array_equal(layer(x), before)
