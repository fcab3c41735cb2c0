"""Quantized layers against Keras, and in ONNX Runtime."""

from contextlib import nullcontext

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila.compiler import passes
from tests.models.quantized import X, functional, modes, predicted, quantized, subclassed, with_adapters

pytestmark = pytest.mark.filterwarnings("ignore:`model.quantize")
LAYERS = [
    ("Dense", (37,), (3, 2, 70)),
    ("EinsumDense", ("abc,cde->abde", (2, 3, 5), None, "de"), (3, 2, 70)),
    ("EinsumDense", ("...cd,cde->...e", 5), (3, 2, 3, 21)),
    ("EinsumDense", ("abc,dce->abed", (2, 5, 3)), (3, 2, 70)),
    ("EinsumDense", ("abc,bcd->ad", 5), (3, 2, 35)),
    ("EinsumDense", ("ab...,bc->ac...", 5), (3, 35, 2)),
    ("Embedding", (37, 69), (3, 2)),
]
CONFIGS = {
    "int8": lambda q: q.Int8QuantizationConfig(activation_quantizer=None),
    "int8 with inputs": lambda q: q.Int8QuantizationConfig(),
    "int4": lambda q: q.Int4QuantizationConfig(block_size=32),
    "int4 by column": lambda q: q.Int4QuantizationConfig(block_size=None),
}


@pytest.fixture
def exactly(config):
    """A kernel's 16-bit inputs can tip a code in a later layer that rounds its own, so such models run the bodies."""
    made = config(mila.quantizers) if callable(config) else config
    with passes.without("kernels") if getattr(made, "activation_quantizer", None) else nullcontext():
        yield


def assert_close(ours, theirs):
    assert_allclose(ours, theirs, atol=2e-4 * np.abs(np.asarray(theirs)).max())


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
@pytest.mark.parametrize(("name", "arguments", "shape"), LAYERS)
def test_a_layer_has_the_weights_config_and_outputs_of_keras(keras, name, arguments, shape, config):
    random = np.random.default_rng(0)
    x = random.integers(37, size=shape) if name == "Embedding" else random.normal(size=shape).astype("float32")
    ours, theirs = (getattr(k.layers, name)(*arguments) for k in (mila, keras))
    ours(x), theirs(x)
    theirs.set_weights(ours.get_weights())

    def described(layer, k):
        layer.quantize(config=config(k.quantizers))
        stated = {key: layer.get_config()[key]["config"] for key in ("dtype", "quantization_config")}
        rounds = stated["quantization_config"].pop("activation_quantizer") is not None
        return stated, rounds, [(w.name, tuple(w.shape), w.dtype, w.trainable) for w in layer.weights]

    assert described(ours, mila) == described(theirs, keras)
    for mine, other in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        assert_array_equal(mine, other)
    assert_close(ours(x), theirs(x))


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
@pytest.mark.parametrize("tied", [True, False])
def test_a_reversible_embedding_has_the_files_and_logits_of_keras(keras, tied, config, exactly, tmp_path):
    ids, path = np.arange(6).reshape(3, 2), tmp_path / "model.keras"
    for writer, reader in [(mila, keras), (keras, mila)]:
        layer, inputs = writer.layers.ReversibleEmbedding(37, 69, tied), writer.Input((2,), dtype="int32")
        model = writer.Model(inputs, layer(layer(inputs), reverse=True))
        model.quantize(config=config(writer.quantizers))
        model.save(path)
        assert_close(reader.models.load_model(path)(ids), model(ids))


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
def test_each_opens_the_files_of_the_other(keras, config, exactly, suffix, tmp_path):
    path = tmp_path / f"model{suffix}"
    for writer, reader in [(mila, keras), (keras, mila)]:
        model = functional(writer, attends=False)
        model.quantize(config=config(writer.quantizers))
        model.save(path)
        assert_close(predicted(reader.saving.load_model(path)), predicted(model))


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
def test_each_takes_the_weights_of_the_other(keras, config, exactly, tmp_path):
    ours, theirs, path = functional(), functional(keras), tmp_path / "model.weights.h5"
    ours.quantize(config=config(mila.quantizers))
    theirs.quantize(config=config(keras.quantizers), verbose=False)
    wanted = predicted(theirs)
    theirs.save_weights(tmp_path / "theirs.weights.h5")
    ours.save_weights(path)
    theirs.load_weights(path)
    assert_close(predicted(theirs), predicted(ours))
    ours.load_weights(tmp_path / "theirs.weights.h5")
    assert_close(predicted(ours), wanted)


@pytest.mark.parametrize("config", list(CONFIGS.values())[1:], ids=list(CONFIGS)[1:])
def test_attention_layers_open_though_no_config_lists_their_projections(keras, config, exactly, tmp_path):
    for writer, reader, suffix in [(mila, keras, ".keras"), (mila, keras, ".h5"), (keras, mila, ".keras")]:
        model = functional(writer)
        model.quantize(config=config(writer.quantizers))
        model.save(path := tmp_path / f"model{suffix}")
        opened = reader.saving.load_model(path)
        assert_close(predicted(opened), predicted(model))
    assert len(set(modes(opened))) == 1


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_keras_opens_adapters_merged(keras, suffix, tmp_path):
    model = quantized(lambda: functional(attends=False), "int8")
    base = predicted(model)
    with_adapters(model, 0.1).save(tmp_path / f"model{suffix}")
    opened = keras.saving.load_model(tmp_path / f"model{suffix}")
    assert np.std(predicted(opened) - predicted(model)) < np.std(base - predicted(model)) / 5


def test_a_mode_that_mila_lacks_is_named(keras, tmp_path):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    model.quantize("ternary")
    model.save(tmp_path / "model.keras")
    with pytest.raises(ValueError, match=r"ternary|Ternary"):
        mila.saving.load_model(tmp_path / "model.keras")


@pytest.mark.parametrize("config", ["int8", "int4", mila.quantizers.Int8QuantizationConfig()])
@pytest.mark.parametrize("make", [functional, subclassed])
def test_onnx(make, config, exactly, tmp_path):
    model = with_adapters(quantized(make, config))
    model.export(tmp_path / "model.onnx", input_signature=[mila.InputSpec("int32", (None, 5))])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_close(session.run(None, {session.get_inputs()[0].name: X})[0], predicted(model))
