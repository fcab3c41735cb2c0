"""LoRA against Keras, and in ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import mila
from tests.models.adapted import X, Y, functional, predicted, trained, tuned

LAYERS = [
    ("Dense", (5,), (3, 2, 7)),
    ("EinsumDense", ("abc,cde->abde", (2, 3, 5), None, "de"), (3, 2, 7)),
    ("EinsumDense", ("abcd,cde->abe", (2, 5)), (3, 2, 3, 7)),
    ("EinsumDense", ("abc,dce->abde", (2, 3, 5)), (3, 2, 7)),
    ("Embedding", (9, 5), (3, 2)),
    ("Conv1D", (4, 2), (3, 5, 2)),
    ("Conv2D", (4, 2), (3, 5, 3, 2)),
]


@pytest.mark.parametrize(("name", "arguments", "shape"), LAYERS)
def test_a_layer_has_the_weights_config_and_steps_of_keras(keras, name, arguments, shape):
    random = np.random.default_rng(0)
    x = random.integers(0, 9, shape).astype("float32") / (1 if name == "Embedding" else 9)
    regularizer = {"embeddings_regularizer" if name == "Embedding" else "kernel_regularizer": "l2"}
    ours, theirs = (
        k.Sequential(
            [k.Input(shape[1:]), getattr(k.layers, name)(*arguments, lora_rank=2, lora_alpha=3, **regularizer)]
        )
        for k in (mila, keras)
    )

    def described(model):
        config = {key: value for key, value in model.layers[0].get_config().items() if "lora" in key}
        return config, [(weight.name, tuple(weight.shape), weight.trainable) for weight in model.weights]

    assert described(ours) == described(theirs)
    start, y = [random.normal(size=w.shape) for w in ours.weights], random.normal(size=ours(x).shape)
    for k, model in ((mila, ours), (keras, theirs)):
        model.set_weights(start)
        model.compile(k.optimizers.SGD(0.01), "mse")
        model.fit(x, y, epochs=2, shuffle=False, verbose=0)
    for mine, other in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        assert_allclose(mine, other, rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("ignore:Skipping variable loading for optimizer")
@pytest.mark.parametrize("suffix", [".keras", ".h5", ".weights.h5"])
def test_keras_opens_the_merged_model(keras, suffix, tmp_path):
    model, path, plain = tuned(functional, ["query", "up", "table", "conv"]), tmp_path / f"m{suffix}", functional(keras)
    (model.save_weights if suffix == ".weights.h5" else model.save)(path)
    plain.load_weights(path)
    for opened in [plain] if suffix == ".weights.h5" else [plain, keras.saving.load_model(path, compile=False)]:
        assert_allclose(predicted(opened), predicted(model), atol=1e-5)


@pytest.mark.parametrize("suffix", [".keras", ".h5", ".weights.h5"])
def test_files_of_keras_open_and_their_adapters_learn(keras, suffix, tmp_path):
    def adapted(k):
        model = functional(k)
        for layer in (model.get_layer("table"), model.get_layer("conv"), model.get_layer("block").get_layer("up")):
            layer.enable_lora(2, 3)
        return model

    theirs, path, ours = adapted(keras), tmp_path / f"m{suffix}", adapted(mila)
    theirs.compile(keras.optimizers.Adam(0.03), "mse")
    theirs.fit(X, Y, epochs=2, verbose=0)
    (theirs.save_weights if suffix == ".weights.h5" else theirs.save)(path)
    ours.load_weights(path)
    for opened in [ours] if suffix == ".weights.h5" else [ours, mila.saving.load_model(path)]:
        assert_allclose(predicted(opened), predicted(theirs), atol=1e-5)
        assert trained(opened).get_layer("conv").lora_kernel_b.numpy().any()


def test_an_exported_model_has_its_adapters(tmp_path):
    model = tuned(functional, "*")
    model.export(path := tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(path)
    (outputs,) = session.run(None, {session.get_inputs()[0].name: X})
    assert_allclose(outputs, predicted(model), atol=1e-5)
