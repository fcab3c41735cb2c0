"""Models in float8 against Keras, and in ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import mila
from tests.layers.quantization.test_float8 import distance
from tests.models.quantized import X, Y, functional, predicted, quantized, subclassed

pytestmark = pytest.mark.filterwarnings("ignore:`model.quantize", "ignore:Layer table")


def trained(k, **options):
    model = functional(k, **options)
    model.quantize("float8")
    model.compile(k.optimizers.Adam(1e-3), "mse")
    model.fit(X, Y, epochs=4, verbose=0)
    return model


@pytest.mark.parametrize(("name", "arguments"), [("Dense", (37,)), ("EinsumDense", ("abc,cde->abde", (2, 3, 5)))])
def test_a_layer_has_the_weights_config_and_outputs_of_keras(keras, name, arguments):
    x = np.random.default_rng(0).normal(size=(3, 2, 70)).astype("float32")
    ours, theirs = (getattr(k.layers, name)(*arguments) for k in (mila, keras))
    ours(x), theirs(x)

    def described(layer):
        layer.quantize("float8")
        entries = (layer.get_config()[key] for key in ("dtype", "quantization_config"))
        return [(x["class_name"], x["config"]) for x in entries], [(w.name, tuple(w.shape)) for w in layer.weights]

    assert described(ours) == described(theirs)
    ours.inputs_scale.assign(0.0123), ours.kernel_scale.assign(0.000987)
    theirs.set_weights(ours.get_weights())
    assert_allclose(ours(x), theirs(x), atol=1e-4)


def test_gradients_and_peaks_are_those_of_keras_where_its_scales_fit(keras):
    x, y = np.random.default_rng(0).normal(size=(2, 32, 16)).astype("float32")
    ours, theirs = (k.Sequential([k.Input((16,)), k.layers.Dense(16, use_bias=False)]) for k in (mila, keras))
    for k, model in [(mila, ours), (keras, theirs)]:
        model.quantize("float8")
        model.compile(k.optimizers.SGD(1.0), "mse")
    for scale, value in zip(ours.weights[1::2], (2.0**-6, 2.0**-9, 2.0**-20), strict=True):
        scale.assign(value)
    theirs.set_weights(ours.get_weights())
    assert_allclose(ours.train_on_batch(x, y), theirs.train_on_batch(x, y), rtol=1e-5)
    for mine, other in zip(ours.get_weights()[::2], theirs.get_weights()[::2], strict=True):
        assert_allclose(mine, other, atol=1e-5)


@pytest.mark.parametrize(("suffix", "attends"), [(".keras", True), (".h5", False), (".weights.h5", True)])
def test_each_opens_the_files_of_the_other(keras, suffix, attends, tmp_path):
    path = tmp_path / f"model{suffix}"
    for writer, reader in [(mila, keras), (keras, mila)]:
        model = trained(writer, attends=attends)
        if suffix == ".weights.h5":
            model.save_weights(path)
            (opened := trained(reader)).load_weights(path)
        else:
            model.save(path)
            opened = reader.saving.load_model(path, compile=suffix == ".keras")
        np.testing.assert_equal(opened.get_weights(), model.get_weights())
        assert distance(predicted(opened), predicted(model)) < 0.02


@pytest.mark.parametrize("make", [functional, subclassed])
def test_onnx_has_the_floats(make, tmp_path):
    quantized(make, "float8").export(tmp_path / "a.onnx", input_signature=[mila.InputSpec("int32", (None, 5))])
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    assert_allclose(session.run(None, {session.get_inputs()[0].name: X})[0], predicted(make()), atol=1e-4)
